"""Keeps text from becoming a control token when SGLang tokenizes a prompt with images again."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from pathlib import Path

from tokenizers import Tokenizer

from thinkrelay.engines.protocol import rejected
from thinkrelay.vocabulary import read_tokenizer

ZERO_WIDTH_SPACE = "\u200b"


def defuse(folder: Path, prompt: Sequence[int]) -> list[int]:
    """Return the prompt with a zero-width space inside each control token that ordinary tokens spell.

    Raises `EngineError` if tokenizing it again would still change its control tokens.
    """
    tokenizer, control, spelling_start = _load(folder)

    def decode(ids: list[int]) -> str:
        return str(tokenizer.decode_batch([ids], skip_special_tokens=False)[0])  # Batches release the GIL.

    def encode(text: str) -> list[int]:
        return list(tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids)

    defused: list[int] = []
    for is_control, group in groupby(prompt, control.__contains__):
        ids = list(group)
        if not is_control:
            text, spelled = spelling_start.subn(rf"\g<0>{ZERO_WIDTH_SPACE}", decode(ids))
            ids = encode(text) if spelled else ids
        defused += ids
    if [id for id in encode(decode(defused)) if id in control] != [id for id in prompt if id in control]:
        raise rejected(
            "SGLang tokenizes a prompt with images again, and some of this one's text would become a "
            "special token: remove that text, or the images"
        )
    return defused


@cache
def _load(folder: Path) -> tuple[Tokenizer, frozenset[int], re.Pattern[str]]:
    """Return the tokenizer, its control tokens, and a pattern for the first character of any of them."""
    tokenizer = read_tokenizer(folder)
    added = {id: token.content.strip(" \n\t▁") for id, token in tokenizer.get_added_tokens_decoder().items()}
    control = {id: text for id, text in added.items() if len(text) > 1}  # Runs of whitespace are text.
    rests: dict[str, list[str]] = {}
    for text in control.values():
        rests.setdefault(re.escape(text[0]), []).append(re.escape(text[1:]))
    pattern = "|".join(f"{first}(?={'|'.join(rest)})" for first, rest in rests.items())
    return tokenizer, frozenset(control), re.compile(pattern or "(?!)")

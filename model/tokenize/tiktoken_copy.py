"""A byte-level BPE tokenizer, copied into tiktoken, which is several times as fast as `tokenizers`.

The two libraries agree on the usual vocabularies, but not on every one. So a copy is used only if it gives
the same ids for a text that holds the whole vocabulary.
"""

import json
import random
from array import array
from typing import Any

import tiktoken
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from thinkrelay.parsers.vocabulary import byte_level

_BYTE_LEVEL_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_FUSED_TOKENS, _SLICE_TOKENS = 3000, 10_000


class TiktokenCopy:
    def __init__(self, tokenizer: Tokenizer, splits: list[Any], pattern: str, ids: dict[bytes, int]) -> None:
        """The text is cut by the tokenizer's own `splits`, and then into the matches of `pattern`."""
        self.works_alone = not splits
        self._normalizer = tokenizer.normalizer
        self._keeps_ascii = isinstance(tokenizer.normalizer, normalizers.NFC)
        self._splitter = pre_tokenizers.Sequence(splits) if splits else None
        # With no special token, its search for one would stop at every character. This one is never allowed.
        unused = {"<|unused|>": tokenizer.get_vocab_size()}
        self._encoding = tiktoken.Encoding(
            "copy", pat_str=pattern, mergeable_ranks=ids, special_tokens=unused
        )

    def encode(self, text: str) -> bytes | None:
        """Return packed ids, or None for a text that overflows the pattern, such as a million spaces."""
        if self._normalizer and not (self._keeps_ascii and text.isascii()):
            text = self._normalizer.normalize_str(text)
        pieces = [piece for piece, _ in self._splitter.pre_tokenize_str(text)] if self._splitter else [text]
        ids = array("I")
        try:
            for piece in pieces:
                ids.fromlist(self._encoding.encode(piece, disallowed_special=()))
        except ValueError:
            return None
        return ids.tobytes()


def faithful_copy(tokenizer: Tokenizer) -> TiktokenCopy | None:
    """`tokenizer` must have no added tokens."""
    splitting, alphabet = _splitting(tokenizer), set(pre_tokenizers.ByteLevel.alphabet())
    if not (isinstance(tokenizer.model, models.BPE) and splitting):
        return None
    if None in map(tokenizer.token_to_id, alphabet):  # tiktoken aborts on a byte that has no token.
        return None
    spelled = {token: id for token, id in tokenizer.get_vocab().items() if alphabet.issuperset(token)}
    ids = {byte_level(token): id for token, id in spelled.items()}
    try:
        copy = TiktokenCopy(tokenizer, *splitting, ids)
    except ValueError:  # Its patterns have another dialect.
        return None
    # Tokens that stand apart show what each library can reach, and fused ones show the order of merges.
    tokens = sorted(ids)
    texts = [b"\n".join(tokens[at : at + _SLICE_TOKENS]) for at in range(0, len(tokens), _SLICE_TOKENS)]
    texts.append(b"".join(random.Random(0).choices(tokens, k=_FUSED_TOKENS)))
    for text in (text.decode(errors="ignore") for text in texts):
        if copy.encode(text) != array("I", tokenizer.encode_batch_fast([text])[0].ids).tobytes():
            return None
    return copy


def _grouped(pattern: str) -> str:
    """tiktoken tries a pattern's choices one by one, but a group with no look-ahead runs as one automaton."""
    plain, look_ahead, rest = pattern.partition(r"|\s+(?!\S)")
    return f"(?:{plain}){look_ahead}{rest}"


def _with_gaps(pattern: str) -> str:
    """Also match the text between two matches, which tiktoken would drop."""
    return rf"{_grouped(pattern)}|(?:(?!{pattern})[\s\S])+"


def _splitting(tokenizer: Tokenizer) -> tuple[list[Any], str] | None:
    """The last pattern that cuts the text before it becomes bytes, and the steps before that."""
    given: Any = tokenizer.pre_tokenizer
    several = isinstance(given, pre_tokenizers.Sequence)
    splits = list(given) if several else [given]
    last = splits.pop() if splits else None
    if not isinstance(last, pre_tokenizers.ByteLevel) or last.add_prefix_space:
        return None
    if last.use_regex:
        return splits, _with_gaps(_BYTE_LEVEL_PATTERN)
    match json.loads(splits[-1].__getstate__()) if splits else None:
        case {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Isolated", "invert": False}:
            return splits[:-1], _with_gaps(pattern)
        case {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Removed", "invert": True}:
            return splits[:-1], _grouped(pattern)
    return None

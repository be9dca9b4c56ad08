"""Tokenizes by remembering words. Every id still comes from the model's own tokenizer.

A byte-level BPE tokenizer first splits text with a pattern, and never merges across a split. All the usual
patterns split before a space, and where a run of ASCII letters ends, whatever stands further away. So text
can be cut there, and most of the words between the cuts have been seen before.
"""

import re
from collections.abc import Callable
from itertools import chain, product
from typing import Any

from tokenizers import Tokenizer, models, normalizers

from thinkrelay.model.cache import ENTRY_BYTES

PUNCTUATION = r"[!-/:-@\[-`{-~]"
NO_LETTER = r"(?=[\x00-&(-@\[-`{-\x7f])"  # ASCII follows, but no letter or apostrophe.
LAST_OF_WORD = "|".join(
    [
        f"[A-Za-z]{NO_LETTER}",
        r"[^\s\u180e](?= )",
        r"[0-9](?=[\x00-/:-\x7f])",
        r"[ \n](?= [!-/:-~])",  # The last space of an indentation belongs to the next word.
        f"(?<= ){PUNCTUATION}(?=[A-Za-z])",
    ]
)
CUT = re.compile(LAST_OF_WORD)
# The first branch is only a quicker way through the commonest case of the second.
WORD = re.compile(rf" ?[A-Za-z]++{NO_LETTER}|.*?(?:{LAST_OF_WORD})|.+", re.DOTALL)

BLOCK = 2**14  # Another thread gets a chance to run after so many characters.
CACHE_BYTES = 12 * 2**20
LONG_WORD = 16  # Words that average more characters, as in Chinese, do not come again.

EncodeAll = Callable[[list[str]], list[bytes]]


def can_cut_into_words(tokenizer: Tokenizer) -> bool:
    """Whether this tokenizer splits at every cut, and treats each side as it would treat it alone."""
    model, normalizer, splitter = tokenizer.model, tokenizer.normalizer, tokenizer.pre_tokenizer
    if not isinstance(model, models.BPE) or model.dropout or splitter is None:
        return False
    steps: Any = normalizer if isinstance(normalizer, normalizers.Sequence) else filter(None, [normalizer])
    if not all(isinstance(step, normalizers.NFC) for step in steps):
        return False

    def split(text: str) -> list[str]:
        return [piece for piece, _ in splitter.pre_tokenize_str(text)]

    # Try every run of four kinds of character, and every ASCII character on each side of a cut.
    runs = ("".join(run) for run in product("sA7 \n'.é中", repeat=4))
    neighbours = (f"a{c}b{c} {c}s7{c}\n  {c}{c}" for c in map(chr, range(128)))
    text = "".join(chain(runs, neighbours))
    words = WORD.findall(text)
    pieces = {word: split(word) for word in set(words)}
    return split(text) == [piece for word in words for piece in pieces[word]]


class WordCache:
    def __init__(self, encode_all: EncodeAll) -> None:
        self._encode_all = encode_all
        self._known: dict[str, bytes] = {}  # It only grows or is replaced, so threads need no lock.
        self._used = 0

    def encode(self, text: str) -> bytes:
        blocks, start = [], 0
        while start < len(text):
            cut = CUT.search(text, start + BLOCK, start + 2 * BLOCK)
            end = cut.end() if cut else len(text)
            blocks.append(self._encode_block(text[start:end]))
            start = end
        return b"".join(blocks)

    def _encode_block(self, text: str) -> bytes:
        words = WORD.findall(text) if len(text) <= 2 * BLOCK else []
        if len(words) * LONG_WORD < len(text):
            return self._encode_all([text])[0]
        if self._used > CACHE_BYTES:
            self._known, self._used = {}, 0
        known = self._known
        if new := list(set(words).difference(known)):
            encoded = self._encode_all(new)
            known.update(zip(new, encoded, strict=True))
            self._used += len(new) * ENTRY_BYTES + 2 * sum(map(len, encoded))
        return b"".join(map(known.__getitem__, words))

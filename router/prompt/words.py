"""Tokenizes by remembering words. Every id still comes from the model's own tokenizer.

A byte-level BPE tokenizer first splits text with a pattern, and never merges across a split. All the usual
patterns split before a space, and where a run of ASCII letters ends, whatever stands further away. So text
can be cut there, and most of the words between the cuts have been seen before.
"""

import re
from array import array
from collections.abc import Callable, Iterator
from itertools import chain, product

from tokenizers import Tokenizer, models, normalizers

AFTER_LETTER = r"(?=[\x00-&(-@\[-`{-\x7f])"  # any ASCII but a letter, or the apostrophe of "it's"
LAST_OF_WORD = rf"[A-Za-z]{AFTER_LETTER}|[^\s\u180e](?= )"
CUT = re.compile(LAST_OF_WORD)
# The first branch is only a quicker way through the commonest case of the second.
WORD = re.compile(rf"[^A-Za-z]?[A-Za-z]++{AFTER_LETTER}|.*?(?:{LAST_OF_WORD})|.+", re.DOTALL)

BLOCK = 2**14  # characters between two chances for another thread to run
WORDS_KEPT = 50_000
LONGEST_KEPT = 32

EncodeAll = Callable[[list[str]], list[list[int]]]


def can_cut_into_words(tokenizer: Tokenizer) -> bool:
    """Whether this tokenizer splits at every cut, and treats each side as it would treat it alone."""
    model, normalizer, splitter = tokenizer.model, tokenizer.normalizer, tokenizer.pre_tokenizer
    if not isinstance(model, models.BPE) or model.dropout or splitter is None:
        return False
    steps = normalizer if isinstance(normalizer, normalizers.Sequence) else filter(None, [normalizer])
    if not all(isinstance(step, normalizers.NFC) for step in steps):
        return False

    def split(text: str) -> list[str]:
        return [piece for piece, _ in splitter.pre_tokenize_str(text)]

    # Every run of four kinds of character, and every ASCII character on each side of a cut.
    runs = ("".join(run) for run in product("sA7 \n'.é中", repeat=4))
    neighbours = (f"a{c}b{c} B{c}{c}" for c in map(chr, range(128)))
    text = "".join(chain(runs, neighbours))
    words = WORD.findall(text)
    pieces = {word: split(word) for word in set(words)}
    return split(text) == [piece for word in words for piece in pieces[word]]


class WordCache:
    def __init__(self, encode_all: EncodeAll) -> None:
        self._encode_all = encode_all
        self._known: dict[str, bytes] = {}

    def encode(self, text: str) -> "array[int]":
        ids = array("I")
        for words in _blocks(text):
            try:
                ids.frombytes(b"".join(map(self._known.__getitem__, words)))
            except KeyError:
                ids.frombytes(b"".join(map(self._learn(words).__getitem__, words)))
        return ids

    def _learn(self, words: list[str]) -> dict[str, bytes]:
        """Ids for all of `words`, in a table that no other thread changes."""
        known = self._known
        table = dict(zip(words, map(known.get, words, [b""] * len(words)), strict=True))
        new = [word for word, ids in table.items() if not ids]
        if len(known) > WORDS_KEPT:
            known = self._known = {}
        for word, ids in zip(new, self._encode_all(new), strict=True):
            table[word] = packed = array("I", ids).tobytes()
            if len(word) <= LONGEST_KEPT:
                known[word] = packed
        return table


def _blocks(text: str) -> Iterator[list[str]]:
    start = 0
    while start < len(text):
        cut = CUT.search(text, start + BLOCK)
        end = cut.end() if cut else len(text)
        yield WORD.findall(text, start, end)
        start = end

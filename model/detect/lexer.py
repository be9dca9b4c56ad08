"""Compares renderings without ever cutting inside a marker."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from itertools import accumulate, takewhile

from thinkrelay.model.template.markup import TAG
from thinkrelay.model.tokenize.control_tokens import any_of


class Lexer:
    """A marker is one of the tokenizer's added tokens, or is spelled like a tag."""

    def __init__(self, added_tokens: Collection[str]) -> None:
        odd = (token for token in added_tokens if len(token.strip(" \n\t▁")) > 1 and not TAG.fullmatch(token))
        self.marker = re.compile(f"{any_of(odd)}|{TAG.pattern}")
        self._atom = re.compile(rf"{self.marker.pattern}|\w+|.", re.DOTALL)

    def atoms(self, text: str) -> list[str]:
        """Its markers, words and other characters."""
        return self._atom.findall(text)

    def shared(self, one: str, other: str) -> int:
        """The length of what both begin with."""
        ours, theirs = self.atoms(one), self.atoms(other)
        count = common_length(ours, theirs)
        # Markers such as <|open|>think<|sep|> differ in a word, and the token before it belongs to them.
        parting = [*ours[count : count + 1], *theirs[count : count + 1]]
        named = len(parting) == 2 and all(word.isalpha() and not word.startswith("Prob") for word in parting)
        if named and count and self.marker.fullmatch(ours[count - 1]) and self._marks(ours, count + 1):
            count -= 1
        return len("".join(ours[:count]))

    def split(self, between: str, before: str, after: str) -> tuple[str, str, str]:
        """What stands `between` two items, as the first one's closer, a separator and the next one's opener.

        `before` is all that precedes the first item, and `after` is all that follows the last.
        """
        latest = common_length(between, after)
        earliest = len(between) - common_length(between[::-1], before[::-1])
        seams = self._seams(between)
        if earliest <= latest:
            middle = (earliest + latest + 1) // 2
            start = next((seam for seam in seams if earliest <= seam <= latest), middle)
            if earliest == 0 and between.strip() == before.strip():
                start = 0
            end = start
        else:
            whole = len(between) - earliest == len(before)
            start = earliest if whole else next(seam for seam in [*seams, len(between)] if seam >= earliest)
            end = latest if latest == len(after) else max(seam for seam in [0, *seams] if seam <= latest)
        if "{" in between[end:start]:  # a placeholder belongs to the opener
            start = between.index("{", end)
        close, open = between[:end].rstrip(), between[start:].lstrip()
        return close, between[len(close) : len(between) - len(open)], open

    def _seams(self, text: str) -> list[int]:
        """The places at which one piece of markup may end and the next begin."""
        atoms = self.atoms(text)
        ends = accumulate(map(len, atoms))
        closing = (end for end, atom in zip(ends, atoms, strict=True) if _is_closing(atom[-1]))
        return [0, *closing]

    def _marks(self, atoms: list[str], index: int) -> bool:
        return index < len(atoms) and bool(self.marker.fullmatch(atoms[index]))


def common_length(one: Sequence[str], other: Sequence[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, one, other)))


def _is_closing(character: str) -> bool:
    return character in ">▷\n" or unicodedata.category(character) in ("Pe", "Pf")


def leading_space(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def trailing_space(text: str) -> str:
    return text[len(text.rstrip()) :]

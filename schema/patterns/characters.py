"""Sets of characters, and which characters a class in a pattern admits."""

import sys
import unicodedata
from bisect import bisect
from collections.abc import Iterable
from typing import NamedTuple

_CATEGORIES = {"Letter": "L", "Number": "N", "Mark": "M", "Punctuation": "P", "Symbol": "S"}
Ranges = tuple[tuple[int, int], ...]  # Each has its first and last code point. They rise and never touch.


class Characters(NamedTuple):
    ranges: Ranges
    properties: tuple[str, ...] = ()  # These are as written, such as \p{L}.
    negated: bool = False

    def lists(self, character: str) -> bool:
        """Whether the ranges or the properties have it, before any negation."""
        return holds(self.ranges, ord(character)) or any(
            _has_property(character, one) == (one[1] == "p") for one in self.properties
        )


def categories_of(written: str) -> tuple[str, ...]:
    """The general categories that a property names. A script names none."""
    name = written[3:-1].removeprefix("gc=").removeprefix("General_Category=")
    category = _CATEGORIES.get(name, name)
    return ("Lu", "Ll", "Lt") if category == "LC" else (category,) * (len(category) <= 2)


def _has_property(character: str, written: str) -> bool:
    """The standard library knows no scripts, but a character's name begins with that of its script."""
    if categories := categories_of(written):
        return unicodedata.category(character).startswith(categories)
    script = written[3:-1].rpartition("=")[2]
    return unicodedata.name(character, "").startswith("CJK" if script == "Han" else script.upper())


def holds(ranges: Ranges, code: int) -> bool:
    place = bisect(ranges, (code + 1,))
    return place > 0 and code <= ranges[place - 1][1]


def united(ranges: Iterable[tuple[int, int]]) -> Ranges:
    merged: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return tuple(merged)


def complement(ranges: Ranges) -> Ranges:
    firsts = [0, *(last + 1 for _, last in ranges)]
    lasts = [*(first - 1 for first, _ in ranges), sys.maxunicode]
    return tuple((first, last) for first, last in zip(firsts, lasts, strict=True) if first <= last)


def without(ranges: Ranges, removed: Ranges) -> Ranges:
    return complement(united(complement(ranges) + removed))


def ranges_of(characters: Iterable[str]) -> Ranges:
    return united((code, code) for code in map(ord, characters))


EVERYTHING = complement(())

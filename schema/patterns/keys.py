"""Matches a key against the patterns of `patternProperties`, exactly and without backtracking.

A set of positions in the key is an integer with a bit for each. A backreference matches any text.
"""

import re

from thinkrelay.schema.patterns.characters import Characters
from thinkrelay.schema.patterns.syntax import Anchor, Group, Node, Repeat, parse_pattern
from thinkrelay.schema.reading import SchemaError

_MOST_STEPS = 10_000  # This bounds the work on one key. It counts steps, not time, so a replay reads alike.
_LEADING_TEXT = re.compile(r"\^?([\w -]+)(?![*?{])")


class TooManySteps(Exception):
    pass


def needed_text(pattern: str) -> str:
    """Text that each key must hold to match, which rules most of many patterns out at once."""
    leading = "|" not in pattern and _LEADING_TEXT.match(pattern)
    return leading[1] if leading else ""


class KeyMatcher:
    def __init__(self, key: str) -> None:
        self._key, self._steps = key, 0
        self._everywhere = (2 << len(key)) - 1
        self._places: dict[tuple[Characters, bool], int] = {}

    def matches(self, pattern: str) -> bool:
        """A malformed pattern matches nothing. Raises TooManySteps once this key has had its share."""
        self._spend(2 * len(pattern) + 1)
        try:
            return bool(self._after(parse_pattern(pattern), self._everywhere, False, False))
        except (SchemaError, RecursionError):
            return False

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MOST_STEPS:
            raise TooManySteps

    def _after(self, node: Node, positions: int, backwards: bool, any_case: bool) -> int:
        """Where reading `node` from one of these positions can end."""
        self._spend(1)
        if not positions:
            return 0
        match node:
            case Characters():
                fitting = self._places_of(node, any_case)
                return (positions >> 1) & fitting if backwards else (positions & fitting) << 1
            case Anchor(at_start):
                return positions & (1 if at_start else 1 << len(self._key))
            case Group("(?=" | "(?!" | "(?<=" | "(?<!" as look, options):
                holding = self._after(Group("(?:", options), self._everywhere, "<" not in look, any_case)
                return positions & (~holding if "!" in look else holding)
            case Group(opener, options):
                ends, any_case = 0, opener == "(?i:" or (any_case and opener != "(?-i:")
                for option in options:
                    reached = positions
                    for part in reversed(option) if backwards else option:
                        reached = self._after(part, reached, backwards, any_case)
                    ends |= reached
                return ends
            case Repeat(part, least, most):
                for _ in range(min(least, len(self._key) + 1)):  # Any further ones are empty.
                    positions = self._after(part, positions, backwards, any_case)
                fresh, count = positions, least
                while fresh and count != most:
                    fresh = self._after(part, fresh, backwards, any_case) & ~positions
                    positions, count = positions | fresh, count + 1
                return positions
        return self._everywhere

    def _places_of(self, characters: Characters, any_case: bool) -> int:
        if (characters, any_case) not in self._places:
            self._spend(len(self._key) * (1 + len(characters.properties)) // 2)
            spellings = ({one, one.swapcase()[0]} if any_case else {one} for one in self._key)
            self._places[characters, any_case] = sum(
                (any(map(characters.lists, alike)) != characters.negated) << place
                for place, alike in enumerate(spellings)
            )
        return self._places[characters, any_case]

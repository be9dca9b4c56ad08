"""A `pattern` as a machine that reads a string once, and never fails one that holds a match.

It takes lookarounds to hold, and takes what it cannot read, such as a backreference, to match any text.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache

from thinkrelay.schema.patterns.characters import (
    EVERYTHING,
    Characters,
    Ranges,
    categories_of,
    complement,
    holds,
    ranges_of,
    united,
)
from thinkrelay.schema.patterns.syntax import Anchor, Group, Node, Reference, Repeat

_ANY_TEXT = Repeat(Characters(EVERYTHING), 0, None)
_START, _MATCHED = 0, 1


class Search:
    """A repetition is counted up to `most_counted`. `spend` is told of the work, and may raise to stop it."""

    def __init__(self, pattern: Group, most_counted: int, spend: Callable[[int], None]) -> None:
        self._most_counted, self._spend, self._size = most_counted, spend, 2
        self.lost_a_count = False
        self._reads: dict[int, tuple[Ranges, int]] = {}
        self._skips: dict[int, list[tuple[Anchor | None, int]]] = defaultdict(list)
        self._skip(self._add(pattern, _START), _MATCHED)
        self.first = self._closure([_START], at_start=True)

    def classes(self, states: frozenset[int]) -> list[Ranges]:
        return [self._reads[state][0] for state in states if state in self._reads]

    def after(self, states: frozenset[int], code: int) -> frozenset[int]:
        """This is empty if no match can follow."""
        reads = (self._reads[state] for state in states if state in self._reads)
        onward = [target for ranges, target in reads if holds(ranges, code)]
        self._spend(len(states))
        return self._closure([*onward, _START])  # A match may begin anywhere.

    def has_matched(self, states: frozenset[int]) -> bool:
        return _MATCHED in states

    def may_end(self, states: frozenset[int]) -> bool:
        return _MATCHED in self._closure(states, at_start=states == self.first, at_end=True)

    def _closure(self, states: Iterable[int], at_start: bool = False, at_end: bool = False) -> frozenset[int]:
        pending, seen, waiting = list(states), set(states), set()
        while pending:
            if (state := pending.pop()) in self._reads or state == _MATCHED:
                waiting.add(state)
            for anchor, target in self._skips.get(state, ()):
                if anchor is None or (at_start if anchor.at_start else at_end):
                    pending += [target] * (target not in seen)
                    seen.add(target)
                elif not anchor.at_start:
                    waiting.add(state)
        self._spend(len(seen))
        return frozenset(waiting)

    def _new(self) -> int:
        self._spend(1)
        self._size += 1
        return self._size

    def _skip(self, source: int, target: int, anchor: Anchor | None = None) -> int:
        self._skips[source].append((anchor, target))
        return target

    def _add(self, node: Node, source: int) -> int:
        """Add the states that read `node` after `source`, and return the last."""
        end = self._new()
        match node:
            case Characters(ranges, properties):
                self._spend(len(ranges) + 30 * len(properties))
                self._reads[self._skip(source, self._new())] = (_admitted(node), end)
            case Anchor():
                self._skip(self._skip(source, self._new()), end, node)
            case Group("(?=" | "(?!" | "(?<=" | "(?<!"):
                self._skip(source, end)
            case Reference() | Group("(?i:"):
                self._skip(self._add(_ANY_TEXT, source), end)
            case Group(_, options):
                for option in options:
                    last = source
                    for part in option:
                        last = self._add(part, last)
                    self._skip(last, end)
            case Repeat(part, least, most):
                self.lost_a_count |= max(least, most or 0) > self._most_counted
                for _ in range(min(least, self._most_counted)):
                    source = self._add(part, source)
                if most is None or most > self._most_counted:
                    source = self._skip(source, self._new())
                    self._skip(self._add(part, source), source)
                else:
                    for _ in range(most - least):
                        self._skip(source, end)
                        source = self._add(part, source)
                self._skip(source, end)
        return end


@lru_cache(maxsize=256)
def _admitted(characters: Characters) -> Ranges:
    """A Unicode property is followed only in ASCII: its tables are huge, and change with Unicode."""
    if not characters.properties:
        return complement(characters.ranges) if characters.negated else characters.ranges
    if not all(map(categories_of, characters.properties)):
        return EVERYTHING
    members = (one for one in map(chr, range(128)) if characters.lists(one) != characters.negated)
    return united([*ranges_of(members), (128, sys.maxunicode)])

"""The strings that meet several demands at once, as a finite automaton of bounded cost.

xgrammar tries the whole vocabulary in each state that admits words, so that is what a state costs.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from thinkrelay.parsers.ecma_regex import Ranges, parse_pattern, ranges_of, united
from thinkrelay.parsers.grammar.search import Search, holds
from thinkrelay.parsers.schema import SchemaError

_MOST_COST = 70  # One string may have this many states that admit any word, and more that admit less.
_MOST_STEPS = 40_000  # This bounds our own work on one string, in states of a pattern visited.
_STRINGS_A_REQUEST = 4  # A request may spend as much as this many of the costliest strings.
_MOST_COUNTED = 64  # A greater length has a grammar that is cheaper and less exact.
_MOST_COUNTED_BESIDE_MARKUP = 10  # Each count then comes once for each beginning of the markup.
_LONGEST_PATTERN = 4000


class Text(NamedTuple):
    """What is demanded of a string."""

    patterns: tuple[str, ...] = ()
    least: int = 0
    most: int | None = None
    other_than: frozenset[str] = frozenset()
    begun: str = ""  # It is the rest of a string that so far ends in this beginning of some markup.


class Spelling(NamedTuple):
    """What a string cannot hold as it is. Only `escapes` can write that."""

    characters: str = ""
    markup: tuple[str, ...] = ()
    escapes: bool = False
    by_character: bool = False  # xgrammar's free text goes by bytes, so a limit would end it mid-character.


class State(NamedTuple):
    """What is still demanded. Strings that come to equal states share the rest of their grammar."""

    searches: tuple[tuple[Search, frozenset[int]], ...] = ()
    least: int = 0
    most: int | None = None
    other_than: frozenset[str] = frozenset()
    begun: str = ""  # The text so far ends in this beginning of some markup.


class Moves(NamedTuple):
    may_end: bool
    plain: dict[State, Ranges]
    escaped: dict[State, Ranges]


class Automaton(NamedTuple):
    start: State
    moves: dict[State, Moves]  # Raw text that is free from there on needs none, so State() may be missing.
    is_whole: bool  # No demand was dropped.


class _TooCostly(Exception):
    pass


@dataclass
class _Effort:
    steps: int = _MOST_STEPS * _STRINGS_A_REQUEST
    cost: float = _MOST_COST * _STRINGS_A_REQUEST
    paid: set[tuple[Spelling, State]] = field(default_factory=set)
    built: dict[tuple[Text, Spelling], Automaton | None] = field(default_factory=dict)


_effort: ContextVar[_Effort | None] = ContextVar("effort", default=None)


@contextmanager
def shared_effort() -> Iterator[None]:
    """All automata that are built within this share one allowance."""
    token = _effort.set(_Effort())
    try:
        yield
    finally:
        _effort.reset(token)


def automaton(text: Text, spelling: Spelling) -> Automaton:
    """It admits every string that meets the demands, and drops demands until it is cheap enough."""
    effort = _effort.get() or _Effort()
    plainest = Text(least=min(text.least, 1), begun=text.begun)
    if text == plainest:
        return _plain(text, spelling)
    if effort.steps > 0 and (text, spelling) not in effort.built:
        effort.built[text, spelling] = _affordable(text, spelling, effort)
    if effort.steps <= 0 or (found := effort.built[text, spelling]) is None:
        return _plain(plainest, spelling)._replace(is_whole=False)
    effort.steps -= 5 * len(found.moves)  # Its rules may have to be written again for each use.
    return found


@lru_cache(maxsize=256)
def _plain(text: Text, spelling: Spelling) -> Automaton:
    return Automaton(*_Builder(spelling, _Effort()).build(text, 1), is_whole=True)


def _affordable(text: Text, spelling: Spelling, effort: _Effort) -> Automaton | None:
    attempts = []
    if text.patterns or text.other_than:
        short = Text(text.patterns, min(text.least, 1))
        attempts = [(text, 256), (text._replace(most=None), 256), (short, 256), (short, 16), (short, 1)]
    elif max(text.least, text.most or 0) <= (
        _MOST_COUNTED_BESIDE_MARKUP if spelling.markup else _MOST_COUNTED
    ):
        attempts = [(text, 1)]
    for attempt, most_counted in dict.fromkeys(attempts):
        with suppress(_TooCostly):
            return Automaton(*_Builder(spelling, effort).build(attempt, most_counted), attempt == text)
    return None


class _Builder:
    def __init__(self, spelling: Spelling, effort: _Effort) -> None:
        self._spelling, self._effort, self._steps = spelling, effort, 0

    def build(self, text: Text, most_counted: int) -> tuple[State, dict[State, Moves]]:
        searches = []
        for pattern in text.patterns:
            self._spend(len(pattern) if len(pattern) <= _LONGEST_PATTERN else _MOST_STEPS + 1)
            search = Search(parse_pattern(pattern), most_counted, self._spend)
            searches += [] if search.has_matched(search.first) else [(search, search.first)]
        start = State(tuple(searches), text.least, text.most, text.other_than, text.begun)
        spelling, moves, pending = self._spelling, dict[State, Moves](), [start]
        cost = unpaid = 0.0
        while pending:
            state = pending.pop()
            if state in moves or (state == State() and spelling == Spelling(markup=spelling.markup)):
                continue
            moves[state] = found = self._moves(state)
            pending += [*found.plain, *found.escaped]
            cost += (own := _cost(found))
            unpaid += 0 if (spelling, state) in self._effort.paid else own
            if cost > _MOST_COST or unpaid > self._effort.cost:
                raise _TooCostly
        self._effort.cost -= unpaid
        self._effort.paid.update((spelling, state) for state in moves)
        return start, _without_dead_ends(start, moves)

    def _spend(self, steps: int) -> None:
        self._steps += steps
        self._effort.steps -= steps
        if self._steps > _MOST_STEPS or self._effort.steps < 0:
            raise _TooCostly

    def _moves(self, state: State) -> Moves:
        spelling = self._spelling
        singles = {word[0] for word in state.other_than if word}
        for markup in spelling.markup:
            singles |= {markup[at] for at in range(len(markup)) if state.begun.endswith(markup[:at])}
        classes = [ranges for search, states in state.searches for ranges in search.classes(states)]
        classes += [ranges_of(spelling.characters), *map(ranges_of, singles)]
        cuts = {cut for ranges in classes for first, last in ranges for cut in (first, last + 1)}
        self._spend(sum(map(len, classes)))
        plain, escaped = defaultdict(list), defaultdict(list)
        for first, following in pairwise(sorted({0, *cuts, sys.maxunicode + 1})):
            self._spend(3 + len(state.other_than))
            if (target := _after(state, chr(first))) is None:
                continue
            if spelling.escapes:
                escaped[target].append((first, following - 1))
            seen = state.begun + chr(first)
            if chr(first) not in spelling.characters and not seen.endswith(spelling.markup):
                plain[target._replace(begun=_begun(seen, spelling.markup))].append((first, following - 1))
        return Moves(
            not state.least
            and "" not in state.other_than
            and all(search.may_end(states) for search, states in state.searches),
            {target: united(spans) for target, spans in plain.items()},
            {target: united(spans) for target, spans in escaped.items()},
        )


def _after(state: State, character: str) -> State | None:
    if state.most == 0:
        return None
    searches = []
    for search, states in state.searches:
        if not (onward := search.after(states, ord(character))):
            return None
        searches += [] if search.has_matched(onward) else [(search, onward)]
    tails = frozenset(word[1:] for word in state.other_than if word[:1] == character)
    return State(tuple(searches), max(state.least - 1, 0), state.most and state.most - 1, tails)


def _begun(seen: str, markup: tuple[str, ...]) -> str:
    endings = (seen[at:] for at in range(len(seen)))
    return next((ending for ending in endings if any(text.startswith(ending) for text in markup)), "")


def _cost(moves: Moves) -> float:
    """Most tokens are words, and most of those begin with a space."""
    admitted = united(span for ranges in moves.plain.values() for span in ranges)
    if not all(holds(admitted, letter) for letter in b"est"):
        return 0.05
    return 1 if holds(admitted, ord(" ")) else 0.4


def _without_dead_ends(start: State, moves: dict[State, Moves]) -> dict[State, Moves]:
    """A model that wrote its way into one could never finish."""
    sources = defaultdict(list)
    for state, found in moves.items():
        for target in (*found.plain, *found.escaped):
            sources[target].append(state)
    pending = [State(), *(state for state, found in moves.items() if found.may_end)]
    alive = set(pending)
    while pending:
        fresh = set(sources[pending.pop()]) - alive
        alive |= fresh
        pending += fresh
    if start not in alive:
        raise SchemaError("no value can satisfy it")
    return {
        state: Moves(may_end, *({to: way[to] for to in way if to in alive} for way in (plain, escaped)))
        for state, (may_end, plain, escaped) in moves.items()
        if state in alive
    }

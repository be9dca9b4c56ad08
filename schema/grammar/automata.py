"""The strings that meet several demands at once, as a finite automaton of bounded cost.

xgrammar tries the whole vocabulary in each state that admits words, so that is what a state costs.
"""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, TypeVar

from thinkrelay.schema.patterns.characters import Characters, Ranges, complement, holds, ranges_of, united
from thinkrelay.schema.patterns.machine import Search
from thinkrelay.schema.patterns.syntax import Group, Node, Repeat, parse_pattern
from thinkrelay.schema.reading import SchemaError

_MOST_COST = 70  # One string may have this many states that admit any word, and more that admit less.
_MOST_STEPS = 40_000  # This bounds our own work on one string, in states of a pattern visited.
_STRINGS_A_REQUEST = 4  # A request may spend as much as this many of the costliest strings.
_MOST_COUNTED = 64  # A greater length has a grammar that is cheaper and less exact.
_MOST_COUNTED_BESIDE_MARKUP = 10  # Each count then comes once for each beginning of the markup.
_LONGEST_PATTERN = 4000
_MOST_REPEATED = 256  # A repetition in a pattern is counted up to this.
_STEPS_A_STATE = 300  # An ordinary pattern takes fewer.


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


class _PastItsEstimate(Exception):
    pass


_Demand = tuple[Text, Spelling]
_Written = TypeVar("_Written")


@dataclass
class _Effort:
    """What a request may still spend."""

    steps: int = _MOST_STEPS * _STRINGS_A_REQUEST
    cost: float = _MOST_COST * _STRINGS_A_REQUEST
    paid: set[tuple[Spelling, State]] = field(default_factory=set)


@dataclass
class _Allotment:
    """The automata of one request."""

    uses: Counter[_Demand] = field(default_factory=Counter)
    built: dict[_Demand, Automaton | SchemaError] = field(default_factory=dict)
    omitted: list[Text] = field(default_factory=list)

    def build_cheapest_first(self) -> None:
        effort, postponed = _Effort(), []
        sizes, unread = {}, effort.steps
        for demand in sorted(self.uses, key=lambda one: (_length(one[0]), one[0].patterns)):
            unread -= (length := _length(demand[0]))
            readable = unread >= 0 and length <= _LONGEST_PATTERN
            sizes[demand] = _size(demand[0]) if readable else _Size(math.inf, _MOST_STEPS)
        for demand in sorted(sizes, key=sizes.__getitem__):
            try:
                self._build(demand, effort, _STEPS_A_STATE * (sizes[demand].states + 10))
            except _PastItsEstimate:  # A short pattern can have very many states.
                postponed.append(demand)
        for demand in postponed:
            self._build(demand, effort, math.inf)

    def _build(self, demand: _Demand, effort: _Effort, estimate: float) -> None:
        text, spelling = demand
        attempts = _attempts(text, spelling)
        for attempt, most_counted in attempts if effort.steps > 0 else ():
            builder = _Builder(spelling, effort, estimate)
            try:
                found = Automaton(*builder.build(attempt, most_counted), attempt == text)
            except _TooCostly:
                continue
            except SchemaError as error:
                self.built[demand] = error
                return
            rewriting = 5 * len(found.moves) * self.uses[demand]  # Each use may need its rules again.
            if rewriting <= effort.steps:
                effort.steps -= rewriting
                self.built[demand] = found
                self.omitted += [text] * (builder.lost_a_count or not found.is_whole)
                return
        self.omitted += [text] * bool(attempts)


_allotment: ContextVar[_Allotment | None] = ContextVar("allotment", default=None)


def within_one_allowance(write: Callable[[], _Written]) -> tuple[_Written, list[Text]]:
    """What `write` makes when its automata share one allowance, and the demands that it does not fully hold.

    A first run only collects the demands, so that their order does not decide which of them are kept.
    """
    token = _allotment.set(allotment := _Allotment())
    try:
        written = write()
        if allotment.uses:
            allotment.build_cheapest_first()
        return write() if allotment.built else written, list(dict.fromkeys(allotment.omitted))
    finally:
        _allotment.reset(token)


def automaton(text: Text, spelling: Spelling) -> Automaton:
    """It admits every string that meets the demands, and drops demands until it is cheap enough."""
    plainest = Text(least=min(text.least, 1), begun=text.begun)
    if text == plainest:
        return _plain(text, spelling)
    if (allotment := _allotment.get()) is None:
        return within_one_allowance(lambda: automaton(text, spelling))[0]
    allotment.uses[text, spelling] += 1
    if isinstance(found := allotment.built.get((text, spelling)), SchemaError):
        raise found
    return found or _plain(plainest, spelling)._replace(is_whole=False)


@lru_cache(maxsize=256)
def _plain(text: Text, spelling: Spelling) -> Automaton:
    return Automaton(*_Builder(spelling, _Effort(), math.inf).build(text, 1), is_whole=True)


def _attempts(text: Text, spelling: Spelling) -> list[tuple[Text, int]]:
    """Ever weaker demands, each with the number up to which a repetition is counted."""
    if text.patterns or text.other_than:
        short = Text(text.patterns, min(text.least, 1))
        counted = [(one, _MOST_REPEATED) for one in (text, text._replace(most=None), short)]
        return list(dict.fromkeys([*counted, (short, 16), (short, 1)]))
    longest = _MOST_COUNTED_BESIDE_MARKUP if spelling.markup else _MOST_COUNTED
    return [(text, 1)] if max(text.least, text.most or 0) <= longest else []


class _Size(NamedTuple):
    cost: float
    states: int


def _length(text: Text) -> int:
    return sum(map(len, text.patterns))


def _size(text: Text) -> _Size:
    """An estimate of the automaton, from the demands as they are written."""
    length = min(max(text.least, text.most or 0), _MOST_COST)
    free = sum(map(len, text.other_than)) + (0 if text.patterns else length)
    try:
        sizes = [_pattern_size(parse_pattern(pattern)) for pattern in text.patterns]
    except (SchemaError, RecursionError):  # Building it first reports that, however little is left later.
        return _Size(0, _MOST_STEPS)
    return _Size(free + sum(one.cost for one in sizes), free + length + sum(one.states for one in sizes))


def _pattern_size(node: Node) -> _Size:
    match node:
        case Characters(ranges, properties, negated):
            return _Size(1 if properties else _cost(complement(ranges) if negated else ranges), 1)
        case Group(_, options):
            sizes = [_pattern_size(part) for option in options for part in option]
            return _Size(sum(one.cost for one in sizes), sum(one.states for one in sizes))
        case Repeat(part, least, most):
            count = most if most is not None and most <= _MOST_REPEATED else min(least, _MOST_REPEATED) + 1
            cost, states = _pattern_size(part)
            return _Size(count * cost, min(count * states, _MOST_STEPS))
    return _Size(0, 0)


class _Builder:
    def __init__(self, spelling: Spelling, effort: _Effort, estimate: float) -> None:
        self._spelling, self._effort, self._estimate, self._steps = spelling, effort, estimate, 0
        self.lost_a_count = False

    def build(self, text: Text, most_counted: int) -> tuple[State, dict[State, Moves]]:
        searches = []
        for pattern in text.patterns:
            self._spend(len(pattern) if len(pattern) <= _LONGEST_PATTERN else _MOST_STEPS + 1)
            search = Search(parse_pattern(pattern), most_counted, self._spend)
            self.lost_a_count |= search.lost_a_count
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
            cost += (own := _cost(united(span for ranges in found.plain.values() for span in ranges)))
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
        if self._steps > self._estimate:
            raise _PastItsEstimate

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


def _cost(admitted: Ranges) -> float:
    """What a state costs xgrammar. Most tokens are words, and most of those begin with a space."""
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

"""Finds the turn that each recorded turn extends. Only tokens decide, whichever routers served them."""

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter

from thinkrelay.router.rollouts.lines import Turn, names_of_prefixes
from thinkrelay.router.turns.turn import Cause

_TIME = attrgetter("turn.time")


@dataclass(eq=False, slots=True)
class Joined:
    turn: Turn
    source: "Joined | None"  # Its ids are the first `turn.kept` of the prompt.
    parent: "Joined | None" = None  # The prompt begins with all of this turn, of the same session.

    @property
    def skips_a_turn(self) -> bool:
        """Whether an answer that its router did not know stands between its parent and itself."""
        turn, parent = self.turn, self.parent
        return turn.departure == Cause.FORGOTTEN and parent is not None and parent.turn.end == turn.kept

    def ids(self) -> "array[int]":
        """Return its whole prompt and its output."""
        line, ids = [self], array("I")
        while source := line[-1].source:
            line.append(source)
        for one in reversed(line):
            ids.extend(one.turn.prompt_ids)
            ids.extend(one.turn.output_ids)
        return ids


class Twins:
    """Turns with the very same ids, as a group of episodes makes. Each was drawn anew, so each counts."""

    def __init__(self) -> None:
        self.unextended: list[Joined] = []  # The earliest comes first.
        self._extended: Joined | None = None

    def parent_for(self, child: Turn) -> Joined:
        """Take the latest that came before the child and has no child yet. Otherwise this is a branch."""
        before = bisect_right(self.unextended, child.time, key=_TIME)
        if before or not self._extended:  # Another router's clock may be ahead.
            self._extended = self.unextended.pop(max(before - 1, 0))
        return self._extended


class Joiner:
    def __init__(self, turns: Iterable[Turn]) -> None:
        self.joined: list[Joined] = []  # A parent comes before its children.
        self.orphans: list[Turn] = []  # Each of these extends a turn that is not there.
        self._by_name: dict[str, Joined] = {}
        self._twins: dict[tuple[object, ...], Twins] = {}
        self._lengths: defaultdict[tuple[str, ...], set[int]] = defaultdict(set)
        for turn in sorted(turns, key=attrgetter("start", "time")):
            self._add(turn)

    def _add(self, turn: Turn) -> None:
        source = self._by_name.get(turn.extends)
        if turn.kept != (source.turn.end if source else 0):
            self.orphans.append(turn)
            return
        one = Joined(turn, source)
        one.parent = self._parent(one)
        if source and not (one.parent and one.parent.turn.end >= turn.kept):
            self.orphans.append(turn)  # The ids are another session's, whose logprobs are not this one's.
            return
        self.joined.append(one)
        self._by_name[turn.name] = one
        self._lengths[_scope(turn)].add(turn.end)
        self._twins.setdefault((turn.name, *_scope(turn), *turn.images), Twins()).unextended.append(one)

    def _parent(self, one: Joined) -> Joined | None:
        """Find the longest turn that the prompt begins with, even if its router did not know that turn."""
        turn, names = one.turn, [one.turn.extends]
        if turn.departure or not turn.kept:
            lengths = sorted(one for one in self._lengths[_scope(turn)] if turn.kept < one <= turn.start)
            names += names_of_prefixes(one.ids(), lengths) if lengths else ()
        for name in filter(self._by_name.__contains__, reversed(names)):
            for shown in range(len(turn.images), -1, -1):  # All images have the same ids.
                if twins := self._twins.get((name, *_scope(turn), *turn.images[:shown])):
                    return twins.parent_for(turn)
        return None


def _scope(turn: Turn) -> tuple[str, ...]:
    return turn.tenant, turn.model, turn.session

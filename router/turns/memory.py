"""The turns that this router holds, within a size and for an hour after their last use."""

import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable

from thinkrelay.router.turns.turn import Question, Turn

MOST_AGE_SECONDS = 3600
MOST_ALIKE = 32  # Of the turns under one key, only so many of the latest are looked at.


class TurnMemory:
    """A turn's bases count as used after it, so none is dropped while a turn needs it."""

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes, self.size = most_bytes, 0
        self.on_crowded_out: Callable[[Turn], None] = lambda turn: None
        self._by_owner: dict[str, OrderedDict[bytes, Turn]] = {}  # The least recently used comes first.
        self._sizes: Counter[str] = Counter()
        self._by_key: dict[bytes, list[Turn]] = {}
        self._by_hint: dict[bytes, Turn] = {}

    def named(self, owner: str, name: bytes) -> Turn | None:
        return turns.get(name) if (turns := self._by_owner.get(owner)) else None

    def under(self, key: bytes) -> list[Turn]:
        return self._by_key.get(key, [])[-MOST_ALIKE:]

    def hinted(self, hint: bytes) -> Turn | None:
        return self._by_hint.get(hint)

    def find(self, question: Question) -> list[list[Turn]]:
        sent = question.thoughts.tobytes()
        agrees: dict[Turn, bool] = {}
        return [[one for one in self.under(key) if _agrees(one, sent, agrees)] for key in question.keys]

    def keep(self, turns: Iterable[Turn]) -> None:
        """Add or renew turns of one owner, and their bases. Then make room."""
        now = time.monotonic()
        for turn in _with_bases(turns):
            held = self._by_owner.setdefault(turn.owner, OrderedDict())
            if (same := held.get(turn.output.turn)) is turn:
                held.move_to_end(turn.output.turn)
            else:
                if same:
                    self._drop(same)
                self._add(turn)
            turn.used = now
        while self.size > self.most_bytes:
            [(owner, _)] = self._sizes.most_common(1)
            self._drop(oldest := next(iter(self._by_owner[owner].values())))
            self.on_crowded_out(oldest)

    def drop_hints(self, turn: Turn) -> None:
        for hint in turn.hints[:2] if turn.hints else ():
            if self._by_hint.get(hint) is turn:
                del self._by_hint[hint]
        turn.hints = None

    def expire(self) -> None:
        oldest_kept = time.monotonic() - MOST_AGE_SECONDS
        for held in list(self._by_owner.values()):
            while held and (turn := next(iter(held.values()))).used < oldest_kept:
                self._drop(turn)

    def _add(self, turn: Turn) -> None:
        self._by_owner.setdefault(turn.owner, OrderedDict())[turn.output.turn] = turn
        self._by_key.setdefault(turn.key, []).append(turn)
        if turn.hints:
            self._by_hint[turn.hints.by_place] = self._by_hint[turn.hints.by_copy] = turn
        self._sizes[turn.owner] += turn.size
        self.size += turn.size

    def _drop(self, turn: Turn) -> None:
        del self._by_owner[turn.owner][turn.output.turn]
        (alike := self._by_key[turn.key]).remove(turn)
        if not alike:
            del self._by_key[turn.key]
        self.drop_hints(turn)
        self._sizes[turn.owner] -= turn.size
        self.size -= turn.size
        if not self._by_owner[turn.owner]:
            del self._by_owner[turn.owner], self._sizes[turn.owner]


def _with_bases(turns: Iterable[Turn]) -> list[Turn]:
    """The turns and all their bases, each once, and each before its own base."""
    lines: list[list[Turn]] = []
    seen: set[Turn] = set()
    for turn in turns:
        lines.append(line := [])
        one: Turn | None = turn
        while one and one not in seen:
            line.append(one)
            one = one.base
        seen.update(line)
    return [turn for line in reversed(lines) for turn in line]


def _agrees(turn: Turn, sent: bytes, known: dict[Turn, bool]) -> bool:
    """Whether each thought that the client sent before the turn is the one that its prompt was made with."""
    line: list[Turn] = []
    agrees = True
    for one in turn.with_bases():
        if one in known:
            agrees = known[one]
            break
        line.append(one)
        if not one.first_thought:
            break
    for one in reversed(line):
        start = 4 * one.first_thought
        if agrees and (theirs := sent[start : start + len(one.thoughts)]) != one.thoughts and any(theirs):
            pairs = zip(memoryview(theirs).cast("I"), memoryview(one.thoughts).cast("I"), strict=False)
            agrees = all(given in (0, shown) for given, shown in pairs)
        known[one] = agrees
    return agrees

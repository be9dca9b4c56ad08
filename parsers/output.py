"""Where a choice's events and decisions gather, and where stop strings are matched."""

from thinkrelay.parsers.decisions import SUSPICIOUS, Decision
from thinkrelay.parsers.events import Arguments, CallEnd, CallStart, Content, Event, Reasoning
from thinkrelay.parsers.format import Format
from thinkrelay.parsers.scan.fast_path import TextKind
from thinkrelay.parsers.scan.reader import FastPath
from thinkrelay.parsers.spec import OutputSpec

_MOST_DECISIONS = 256
_LONGEST_DETAIL = 80


class Output:
    def __init__(self, format: Format, spec: OutputSpec, may_stop: bool = True) -> None:
        self._format, self._spec = format, spec
        self._stops = tuple(filter(None, spec.stop)) if may_stop else ()
        self._stop_starts = "".join([stop[0] for stop in self._stops])
        self._maybe_stop = ""
        self._events: list[Event] = []
        self._kind: TextKind = Content
        self._run: list[str] = []
        self._in_call = False
        self._ids: set[str] = set()
        self.rules: set[str] = set()  # These have been applied.
        self.position = 0  # This is the index of the token being read.
        self.state = "start"
        self.decisions: list[Decision] = []
        self.calls: list[str] = []
        self.complete_calls = 0
        self.has_unfinished_call = False
        self.stop_string: str | None = None

    def for_trial(self) -> "Output":
        """Make an output for text that is read on trial, in which no stop string matches."""
        return Output(self._format, self._spec, may_stop=False)

    @property
    def active_stops(self) -> tuple[str, ...]:
        """The stop strings that count at the token being read."""
        return self._stops if self.position >= self._spec.stop_after else ()

    def decide(self, rule: str, after: str | None = None, detail: str = "") -> None:
        """Record a decision. Past the cap, only a rule's first use is kept, so that the ending always is."""
        if self.stop_string is not None:
            return
        before, self.state = self.state, after or self.state
        room = _MOST_DECISIONS + 32 * (rule in SUSPICIOUS)
        if len(self.decisions) < room or rule not in self.rules:
            self.rules.add(rule)
            self.decisions.append(Decision(rule, self.position, before, self.state, detail[:_LONGEST_DETAIL]))

    def reasoning(self, text: str) -> None:
        self.release()
        self.write(Reasoning, text)

    def content(self, text: str) -> None:
        may_stop = self._stops and self.active_stops
        self.write(Content, self._before_stop(text) if may_stop else text)

    def arguments(self, text: str) -> None:
        self.write(Arguments, text)

    def start_call(self, name: str, written_id: str = "") -> None:
        if self.stop_string is not None:
            return
        self.release()
        self._close_run()
        id = written_id
        if id in self._ids or not self._format.accepts_call_id(id, name):
            id = self._format.call_id(name, self._spec.earlier_calls + len(self.calls))
        self._ids.add(id)
        self._events.append(CallStart(len(self.calls), id, name))
        self.calls.append(name)
        self._in_call = True

    def end_call(self, complete: bool) -> None:
        if self._in_call:
            self._in_call = False
            self._close_run()
            self._events.append(CallEnd(len(self.calls) - 1))
            self.complete_calls += complete

    def leave_call_unfinished(self) -> None:
        """Close the open call with no `CallEnd`."""
        self.has_unfinished_call |= self._in_call
        self._in_call = False

    def write(self, kind: TextKind, text: str) -> None:
        if text and self.stop_string is None:
            if kind is not self._kind:
                self._close_run()
                self._kind = kind
            self._run.append(text)

    def release(self) -> None:
        """Write what was held as the possible start of a stop string as content."""
        if self._maybe_stop:
            self.write(Content, self._maybe_stop)
            self._maybe_stop = ""

    def take(self) -> list[Event]:
        self._close_run()
        events, self._events = self._events, []
        return events

    def content_fast_path(self) -> FastPath | None:
        return None if self._maybe_stop else (Content, self._stop_starts)

    def reasoning_fast_path(self) -> FastPath | None:
        return None if self._maybe_stop else (Reasoning, "")

    def _close_run(self) -> None:
        if self._run:
            kind, text = self._kind, "".join(self._run)
            self._run.clear()
            self._events.append(
                kind(len(self.calls) - 1, text) if issubclass(kind, Arguments) else kind(text)
            )

    def _before_stop(self, text: str) -> str:
        text, self._maybe_stop = self._maybe_stop + text, ""
        if found := first_stop(text, self._stops):
            end, at, stop = found
            self.write(Content, text[: end if self._spec.keeps_stop else at])
            self.decide("stop_string", "end", stop)
            self.stop_string = self.stop_string or stop
            return ""
        keep = min(_start_of_prefix(text, stop) for stop in self._stops)
        self._maybe_stop = text[keep:]
        return text[:keep]


def first_stop(text: str, stops: tuple[str, ...]) -> tuple[int, int, str] | None:
    """Find the stop string that is complete first, and return its end, its start and itself."""
    return min(((at + len(stop), at, stop) for stop in stops if (at := text.find(stop)) >= 0), default=None)


def _start_of_prefix(text: str, stop: str) -> int:
    """Where the longest end of `text` that begins `stop` starts."""
    at = text.find(stop[0], max(len(text) - len(stop) + 1, 0))
    while at >= 0 and not stop.startswith(text[at:]):
        at = text.find(stop[0], at + 1)
    return at if at >= 0 else len(text)

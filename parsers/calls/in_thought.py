"""Call markup inside a thought: reasoning, unless the thought ends on it and no answer follows."""

from thinkrelay.parsers.calls.finder import CallFinder
from thinkrelay.parsers.events import Arguments, CallStart, Reasoning
from thinkrelay.parsers.format import Format
from thinkrelay.parsers.output import Output
from thinkrelay.parsers.scan.patterns import Hit
from thinkrelay.parsers.scan.reader import FastPath
from thinkrelay.parsers.spec import OutputSpec


class ThoughtCallFinder(CallFinder):
    """Reads a thought as if it were an answer, and keeps back only the calls at its very end."""

    in_thought = True

    def __init__(self, format: Format, spec: OutputSpec, thought: Output) -> None:
        super().__init__(format, spec, thought.for_trial())
        self.unconstrained = True
        self._thought = thought
        self._first_call = 0  # Only whitespace has followed the calls from this one on.
        self._given_back = 0  # The text before this position has become reasoning.
        self._line: str | None = ""  # This is the current line, while it may be a blockquote's margin.
        self._starts_quoted_line = False  # The first of the last calls does.
        self.open()

    @property
    def in_calls(self) -> bool:
        """Whether the thought so far ends in calls, whole or open, that the request allows."""
        if not (names := self.out.calls[self._first_call :]):
            return False
        allowed = {tool.name for tool in self._spec.callable_tools}
        only_one = self._spec.named_tool is not None or not self._spec.parallel_calls
        too_many = only_one and len(names) > 1
        return allowed.issuperset(names) and not (too_many or self._starts_quoted_line)

    def close(self) -> None:
        """Give back all of the thought as reasoning."""
        self._give_back(self.position + len(self.held))

    def ends_on_calls(self) -> bool:
        """End the thought, and tell whether it ends on calls that count. If not, give all of it back."""
        if not self.fast_path():  # Plain text, which most thoughts end in, has nothing to finish.
            self.finish(cut=False)
        if not self.in_calls:
            self.close()
            return False
        return True

    def make_calls(self, rule: str) -> None:
        self._thought.decide(rule, "content")
        for event in self.out.take():
            if isinstance(event, CallStart):
                self._thought.decide("call_started", "call", event.name)
                self._thought.start_call(event.name)
            elif isinstance(event, Arguments):
                self._thought.arguments(event.text)
            else:
                self._thought.end_call(complete=True)
                self._thought.decide("call_ended", "content")

    def end_call(self, *, complete: bool = True, closer_owed: bool = False) -> None:
        super().end_call(complete=complete, closer_owed=closer_owed)
        if not complete:
            self._give_back(self.position)

    def abandon_call(self) -> None:
        self._give_back(self.position)

    def arguments_fast_path(self) -> FastPath | None:
        return None

    def _take_as_framing(self, hit: Hit) -> bool:
        # Once text has followed a call, that call's closers are reasoning like the rest of it.
        is_late_closer = self._state.in_text and hit.name in ("close", "section_close")
        return not is_late_closer and super()._take_as_framing(hit)

    def _place_call(self, name: str, start: int, margin: str) -> None:
        """Note whether the call starts a blockquote's line. Any other quote puts text after the call."""
        if self._starts_quoted_line and "\n" in margin:
            self._give_back(start)
        self._follow_line(margin)
        if len(self.out.calls) == self._first_call:
            self._starts_quoted_line = ">" in (self._line or "")
        self._line = None

    def _follow_line(self, text: str) -> None:
        _, newline, rest = text.rpartition("\n")
        if newline or self._line is not None:
            marks = rest if newline else f"{self._line}{rest}"
            self._line = None if marks.replace(">", "").strip() else marks.strip()[:1]

    def _content(self, text: str, end: int) -> None:
        self._follow_line(text)
        self._give_back(end)

    def _text_fast_path(self) -> FastPath | None:
        return (Reasoning, "") if self._state.in_text and self._line is None else None

    def _give_back(self, position: int) -> None:
        if len(self.out.calls) > self._first_call:
            self._thought.decide("markup_in_thought", detail=self.out.calls[-1])
            self._first_call = len(self.out.calls)
            self.out.take()
        self._thought.reasoning(self._fed.between(self._given_back, position))
        self._given_back = max(self._given_back, position)

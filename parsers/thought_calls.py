"""Call markup inside a thought: reasoning, unless the thought ends on it and no answer follows."""

import dataclasses

from thinkrelay.parsers.call_finder import CallFinder
from thinkrelay.parsers.events import Arguments, CallStart, Reasoning
from thinkrelay.parsers.format import Format
from thinkrelay.parsers.output import Output
from thinkrelay.parsers.patterns import Hit
from thinkrelay.parsers.reader import FastPath
from thinkrelay.parsers.spec import OutputSpec


class ThoughtCallFinder(CallFinder):
    """Reads a thought as if it were an answer, and keeps back only the calls at its very end."""

    in_thought = True

    def __init__(self, format: Format, spec: OutputSpec, thought: Output) -> None:
        super().__init__(format, spec, Output(format, dataclasses.replace(spec, stop=())))
        self.unconstrained = True
        self._thought = thought
        self._first_call = 0  # Only whitespace has followed the calls from this one on.
        self.open()

    def close(self) -> None:
        """All of the thought was reasoning."""
        self._give_back(self.position + len(self.held))

    def ends_on_calls(self) -> bool:
        """The model has ended the thought. If not on calls that it may make, all of it is given back."""
        if not self.fast_path():  # Plain text, which most thoughts end in, has nothing to finish.
            self.finish(cut=False)
        names = self.out.calls[self._first_call :]
        allowed = {tool.name for tool in self._spec.callable_tools}
        only_one = self._spec.named_tool is not None or not self._spec.parallel_calls
        if not names or not allowed.issuperset(names) or (only_one and len(names) > 1):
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

    def _is_framing(self, hit: Hit) -> bool:
        # Once text has followed a call, that call's closers are reasoning like the rest of it.
        return not (self._in_text and hit.name in ("close", "section_close")) and super()._is_framing(hit)

    def _content(self, text: str) -> None:
        self._give_back(self.position)

    def _text_fast_path(self) -> FastPath | None:
        return (Reasoning, "") if self._in_text else None

    def _give_back(self, position: int) -> None:
        if len(self.out.calls) > self._first_call:
            self._thought.decide("markup_in_thought", detail=self.out.calls[-1])
            self._first_call = len(self.out.calls)
            self.out.take()
        self._thought.reasoning(self.take_raw(position))

"""Holds back each call that may be only quoted, or that the request rules out, until it is a call or text."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from thinkrelay.parsers.calls.quotes import SIGNIFICANT, Quotes
from thinkrelay.parsers.events import Content
from thinkrelay.parsers.format import Format
from thinkrelay.parsers.output import Output, first_stop
from thinkrelay.parsers.scan.fast_path import PlainText
from thinkrelay.parsers.scan.patterns import literals
from thinkrelay.parsers.scan.reader import FastPath, FedText
from thinkrelay.parsers.spec import OutputSpec


def _value_closers(format: Format) -> tuple[str, ...]:
    if format.arguments:
        return (literals(format.arguments.close)[0],)
    return (format.calls.quote,) if format.calls and format.calls.quote else ('"', "'")


class _Postponed(Output):
    """Notes what is written to it, so that the same can be written to `out` later."""

    def __init__(self, format: Format, spec: OutputSpec, out: Output) -> None:
        super().__init__(format, spec)
        self._target = out
        self.steps: list[partial[None]] = []
        self.guessed_a_value = False  # Some value did not plainly end at its own closer.

    def decide(self, rule: str, after: str | None = None, detail: str = "") -> None:
        self.steps.append(partial(self._target.decide, rule, after, detail))
        lacked_closer = rule == "closer_recovered" and detail.startswith(_value_closers(self._format))
        self.guessed_a_value |= lacked_closer or rule == "unescaped_quote"

    def content(self, text: str) -> None:
        self.steps.append(partial(self._target.content, text))

    def start_call(self, name: str, written_id: str = "") -> None:
        self.steps.append(partial(self._target.start_call, name, written_id))

    def arguments(self, text: str) -> None:
        self.steps.append(partial(self._target.arguments, text))

    def end_call(self, complete: bool) -> None:
        self.steps.append(partial(self._target.end_call, complete))

    def leave_call_unfinished(self) -> None:
        self.steps.append(partial(self._target.leave_call_unfinished))


@dataclass(frozen=True)
class _Held:
    """One call and the text up to the next, or the fence with which an answer begins."""

    start: int
    written: _Postponed
    name: str = ""
    number: int | None = None  # This is the call's place in `Quotes.quoted`.
    ruled_out: bool = False


class HeldCalls:
    """Stands between the call finder and the output. Positions are those of `fed`."""

    def __init__(self, format: Format, spec: OutputSpec, out: Output, fed: FedText) -> None:
        self.out = out  # The finder writes here. While anything is held, this is not the real output.
        self._format, self._spec, self._real, self._fed = format, spec, out, fed
        self._quotes: Quotes | None = None
        self._held: list[_Held] = []
        self._read_to = 0  # The text before this position has been given to `_quotes`.
        self._recent = ""  # A stop string may have begun in this end of the held text.

    def follow_quotes(self) -> None:
        """Read the text from here to `end` as prose that may quote a call."""
        self._quotes = self._quotes or Quotes()

    def fast_path(self) -> FastPath | None:
        fast_path = None if self._held else self._real.content_fast_path()
        if not (fast_path and self._quotes):
            return fast_path
        return None if self._quotes.only_fences else PlainText(Content, fast_path[1], markdown=SIGNIFICANT)

    def follow_markdown(self, text: str) -> bool:
        """Note content that took the fast path. Return True if the next text must come here in any case."""
        assert self._quotes
        self._quotes.read(text)
        return self._quotes.needs_all_text

    @property
    def holding(self) -> bool:
        return bool(self._held)

    @property
    def may_quote_last_call(self) -> bool:
        quotes = self._quotes
        return bool(quotes and quotes.quoted and (quotes.quoted[-1] or quotes.in_doubt))

    @property
    def in_blockquote(self) -> bool:
        return bool(self._quotes and self._quotes.in_blockquote)

    def text(self, text: str, end: int) -> bool:
        """Write content that ends at `end`. True if it shows that the last call was text."""
        quotes = self._quotes
        stop = self._end_of_stop_string(text) if self._held else None
        if quotes and end > self._read_to:
            quotes.read(text if stop is None else text[: stop - 1])
        if quotes and quotes.only_fences and not self._held:
            self._hold(end - len(text))
            self._recent = text
        self.out.content(text)
        if stop is not None:
            return self.end(end, cut=True)
        return bool(self._held) and not (quotes and quotes.in_doubt) and self._release(end)

    def begin_call(self, name: str, start: int, margin: str) -> None:
        """Hold the call that begins at `start` if it may be text. Its `margin` may be Markdown."""
        quotes, number = self._quotes, None
        if quotes:
            number = len(quotes.quoted)
            quotes.read_call(margin)
        in_doubt = bool(quotes and quotes.in_doubt)
        if not in_doubt:
            self._release(start)
        ruled_out = self._rules_out(name)
        if in_doubt or ruled_out or (quotes and quotes.quoted[-1]):
            self._hold(start, name, number, ruled_out)

    def end_call(self, start: int, end: int, complete: bool) -> None:
        """Read markup that broke off as text too, since it may have run on over the closer of its quote."""
        if self._held and self._quotes and (self._held[-1].written.guessed_a_value or not complete):
            self._quotes.read(self._fed.between(start, end))
            self._read_to = end

    def end(self, position: int, cut: bool) -> bool:
        """Release all that is held at the end of the answer. Return True if its last call was text."""
        if not (quotes := self._quotes):
            return self._release(position)
        quotes.end(cut)
        if quotes.only_fences and quotes.quoted and not any(held.ruled_out for held in self._held):
            self._real.decide("fence_recovered")
            for held in self._held:
                self._replay(held, lambda step: step.func != self._real.content)
            self._held.clear()
        was_text = self._release(position)
        self._quotes = None
        return was_text

    def _rules_out(self, name: str) -> bool:
        spec = self._spec
        restricted = spec.named_tool is not None or spec.allowed_tools is not None
        return restricted and all(tool.name != name for tool in spec.callable_tools)

    def _hold(self, start: int, name: str = "", number: int | None = None, ruled_out: bool = False) -> None:
        self.out = written = _Postponed(self._format, self._spec, self._real)
        self._held.append(_Held(start, written, name, number, ruled_out))
        self._recent = ""

    def _end_of_stop_string(self, text: str) -> int | None:
        """Find where in `text` the first stop string is complete. It must end the turn though it is held."""
        if not (stops := self._real.active_stops):
            return None
        recent = self._recent + text
        found = first_stop(recent, stops)
        self._recent = recent[-max(map(len, stops)) :]
        return max(found[0] - len(recent) + len(text), 1) if found else None

    def _release(self, end: int) -> bool:
        all_held, self._held, self.out = self._held, [], self._real
        is_text = False
        for at, held in enumerate(all_held, 1):
            quoted = held.number is not None and self._quotes is not None and self._quotes.quoted[held.number]
            if not (is_text := quoted or held.ruled_out):
                self._replay(held)
                continue
            offered = any(tool.name == held.name for tool in self._spec.tools)
            rule = "tool_ruled_out" if not quoted else "quoted_call" if offered else "not_a_call"
            self._real.decide(rule, detail=held.name)
            until = all_held[at].start if at < len(all_held) else end
            self._real.content(self._fed.between(held.start, until))
        return is_text

    def _replay(self, held: _Held, keep: Callable[[partial[None]], bool] = bool) -> None:
        for step in filter(keep, held.written.steps):
            step()

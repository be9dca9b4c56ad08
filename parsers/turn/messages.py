"""The framing of a turn that is a run of messages, each with a header that says what it is."""

from functools import cache

from thinkrelay.parsers.format import Messages
from thinkrelay.parsers.prefill import Thinking
from thinkrelay.parsers.scan.patterns import (
    END,
    FIRST_NONBLANK,
    HOLE,
    MISS,
    NOTHING,
    Hit,
    Patterns,
    exact,
    shape,
)
from thinkrelay.parsers.scan.reader import Program, Until
from thinkrelay.parsers.turn.framing import Framing
from thinkrelay.parsers.turn.garbled_headers import (
    classified,
    has_several_channels,
    read_garbled_header,
    unmarked_headers,
)


@cache
def _message_patterns(run: Messages, new_turns: tuple[str, ...] = ()) -> tuple[Patterns, Patterns]:
    """What may stand where a header is due, and what ends a body."""
    kinds = [("call", run.call), ("reasoning", run.reasoning), ("content", run.content)]
    # Fixed headers go first, so that `to=self` is no tool's; then the recipient decides before the channel.
    headers = sorted(
        ((kind, text) for kind, row in kinds for text in row), key=lambda h: bool(HOLE.search(h[1]))
    )
    bounds = [("start", [shape(run.start)]), ("terminator", [shape(end) for end in run.ends])]
    bounds.append(("new_turn", [exact(marker) for marker in new_turns]))
    rows = [(kind, [shape(text)]) for kind, text in headers]
    marked = [(kind, [shape(text)]) for kind, text in headers if text in run.marked_headers]
    return Patterns(*bounds, *rows, anchored=True), Patterns(*bounds, *marked)


@cache
def _text_boundary(run: Messages, boundary: Patterns, calls_possible: bool) -> Patterns:
    """Search for the end of a thought or a text, which may also be a header that has no marker."""
    kinds = [("reasoning", run.reasoning), ("content", run.content), ("call", run.call * calls_possible)]
    rows = [(kind, unmarked_headers(run, header)) for kind, headers in kinds for header in headers]
    return Patterns(*boundary.rows, *rows)


class MessageFraming(Framing):
    """Messages of any kind in any order. The output starts in the middle of the first header."""

    def _read(self) -> Program[None]:
        assert self._format.messages
        out = self._out
        self._header, self._boundary = _message_patterns(self._format.messages)
        if self.thinking is Thinking.OPEN:
            self._open_thought("starts_in_thought", 0)
            hit = yield from self._read_thought()
        elif self._prefill.tail == Thinking.CLOSED:
            out.decide("starts_in_answer", "content")
            hit = yield from self._read_body(calls=False)
        else:
            hit = Hit("prompt", "", {}, "")
        while hit is not END and hit.name != "new_turn":
            first_token = 0 if hit.name == "prompt" else out.position
            blank: list[str] = []
            start = ""  # This marker stands before the message's header.
            while hit.name in ("prompt", "start", "terminator"):
                start = hit.text if hit.name == "start" else ""
                blank.clear()
                yield Until(FIRST_NONBLANK, blank.append)
                hit = yield from self._read_header(follows_start=hit.name == "start")
            if hit.name == "reasoning":
                self._open_thought("thought_opened", first_token + (first_token > 0))
                hit = yield from self._read_thought()
            elif hit.name == "miss" and self._may_think_on:
                hit = yield from self._read_after_interruption("".join(blank))
            elif hit is not END and hit.name != "new_turn":
                self.thinking = Thinking.CLOSED
                hit = yield from self._read_message(start, "".join(blank), hit)
        self.call_finder.end_turn(self.cut and hit is END)
        if hit is not END:
            self._end_at_new_turn(hit.text)

    def _read_after_interruption(self, blank: str) -> Program[Hit]:
        """Read text with no header after a thought that was closed for the model, which may think on."""
        out, finder, held = self._out, self.call_finder, [blank]

        def release() -> None:
            self.holding = False
            out.decide("not_a_header", "content")
            finder.open(calls=False)
            finder.feed("".join(held))

        def hold_or_feed(text: str) -> None:
            if self.holding and not self._may_think_on:
                release()
            (held.append if self.holding else finder.feed)(text)

        self.holding = True
        hit = yield Until(self._boundary, hold_or_feed, lambda: None if self.holding else finder.fast_path())
        if self.holding and self._may_think_on and hit is not END and hit.name != "new_turn":
            self.holding = False
            self._open_thought("thought_went_on", self._hold_from)
            out.reasoning("".join(held))
            self._close_thought("header")
            return hit
        if self.holding:
            release()
        return self._end_body(hit)

    def _read_header(self, follows_start: bool) -> Program[Hit]:
        hit = yield Until(self._header, in_markup=follows_start)
        if hit is MISS:
            text = yield from read_garbled_header(self, self._format, follows_start)
        else:
            text = hit.text if hit.holes.get("word") or hit.holes.get("any", "").strip() else ""
        if not text:
            return hit
        self._out.decide("header_recovered", detail=text)
        # The table's last resort takes any header for content, so its words may say more.
        offers = self.call_finder.offers
        is_overruled = has_several_channels(self._format, text) and offers(hit.holes.get("name", ""))
        if hit.name in ("miss", "content") or is_overruled:
            hit = classified(self._format, text, offers)
        return hit

    def _boundary_of_text(self) -> Patterns:
        run, finder = self._format.messages, self.call_finder
        assert run
        if not finder.unconstrained:  # A grammar has not checked what follows a header with no marker.
            return self._boundary
        return _text_boundary(run, self._boundary, finder.native is not None)

    def _read_thought(self) -> Program[Hit]:
        out, run = self._out, self._format.messages
        assert run
        hit = yield Until(self._boundary_of_text(), out.reasoning, out.reasoning_fast_path)
        if hit is not END:
            self._close_thought("header")
            if self._was_interrupted:
                self._header, self._boundary = _message_patterns(run, self._vocabulary.turn_starts.others)
            if hit.name != "terminator":
                out.decide("closer_recovered", detail=self._format.thought_closer)
        elif not self.cut:
            out.decide("thought_never_closed")
        return hit

    def _read_message(self, start: str, blank: str, header: Hit) -> Program[Hit]:
        out, native = self._out, self.call_finder.native
        recipient = header.holes.get("name", "")
        if header.name == "miss" and self.cut and self._spec.tool_choice == "required":
            return (yield Until(NOTHING))  # The token limit has cut a forced call's header.
        if header.name == "miss":
            out.decide("not_a_header", "content")
            return (yield from self._read_body(calls=False, header=start, text=blank))
        out.decide("message_opened", "content", header.text)
        is_call = header.name == "call"
        if is_call and not native:
            out.decide("calls_not_allowed", detail=recipient)
        elif is_call and native and not native.calls.open and recipient in ("", native.calls.name_prefix):
            out.decide("not_a_call", detail=header.text)
            is_call = False
        return (yield from self._read_body(is_call, recipient, header=start + blank + header.text))

    def _read_body(self, calls: bool, recipient: str = "", header: str = "", text: str = "") -> Program[Hit]:
        finder = self.call_finder
        finder.open(calls=calls, recipient=recipient, header=header)
        finder.feed(text)
        boundary = self._boundary_of_text() if finder.native and not calls else self._boundary
        while (hit := (yield Until(boundary, finder.feed, finder.fast_path))) is not END:
            if not finder.step.in_value or (finder.unconstrained and hit.name == "start"):
                break
            markup = [hit.text]
            if finder.unconstrained and hit.name == "terminator":
                # Inside a value it ends the message only if a new one, or the turn's end, comes next.
                yield Until(FIRST_NONBLANK, markup.append)
                if (following := (yield Until(self._header))).name != "miss":
                    hit = following
                    break
            self._out.decide("markup_in_value", detail=hit.text)
            finder.feed("".join(markup))
        return self._end_body(hit)

    def _end_body(self, hit: Hit) -> Hit:
        self.call_finder.finish(self.cut and hit is END)
        if hit.name == "terminator":
            self.call_finder.end_message(hit.text)
        if hit is not END:
            self._out.decide("message_closed" if hit.name == "terminator" else "closer_recovered", "header")
        return hit

"""The framing of a flat turn: an optional thought, then the answer."""

from functools import cache

from thinkrelay.parsers.calls.bare import BareCalls
from thinkrelay.parsers.calls.finder import CallFinder
from thinkrelay.parsers.calls.in_thought import ThoughtCallFinder
from thinkrelay.parsers.format import Format, Thought, Wrapper
from thinkrelay.parsers.prefill import Thinking
from thinkrelay.parsers.scan.patterns import (
    AT_END,
    END,
    FIRST_NONBLANK,
    PEEK,
    SPACE,
    Pattern,
    Patterns,
    exact,
)
from thinkrelay.parsers.scan.reader import FastPath, Program, Until, skip_layout
from thinkrelay.parsers.turn.framing import Framing
from thinkrelay.parsers.vocabulary import TurnStarts


@cache
def _next_is(*pattern: str) -> Patterns:
    return Patterns(("found", [pattern]), anchored=True)


@cache
def _thought_opener(thought: Thought) -> Patterns:
    """Match a thought's opener, or an empty thought that lacks all of it or all but its last word."""
    remnants = ("", thought.open.rpartition(">")[2])
    empty = [(*remnant, SPACE, *thought.close) for remnant in remnants]
    return Patterns(("opener", [exact(thought.open)]), ("empty_thought", empty), anchored=True)


@cache
def _thought_closer(
    thought: Thought, answer_opener: str, call_openers: tuple[str, ...], new_turns: tuple[str, ...]
) -> Patterns:
    def padded(*markers: str) -> list[Pattern]:
        return [exact(padding + marker) for marker in markers for padding in (thought.padding, "")]

    answer = [exact(answer_opener)] if answer_opener else []
    return Patterns(
        ("closer", padded(*thought.closers)),
        ("answer", answer),
        ("calls", padded(*call_openers)),
        ("new_turn", map(exact, new_turns)),
    )


def _wrapper_markers(format: Format) -> list[Pattern]:
    wrapper, calls = format.wrapper, format.calls
    if not (wrapper and wrapper.close):
        return []
    if wrapper.end:
        return [exact(marker) for marker in (wrapper.open, wrapper.close, wrapper.end)]
    # The closer may be plain text that an answer also quotes, so it counts only where the answer can end.
    followers = [(AT_END,), *map(exact, (calls.openers or "[{") if calls else ())]
    closers = (wrapper.close.rstrip(), wrapper.close.strip())
    return [(*closer, SPACE, PEEK, *after) for closer in closers for after in followers]


@cache
def _answer_markers(format: Format, wrapped: bool, strays: bool) -> Patterns:
    """Search for the wrapper and, with `strays`, for a closer or an empty thought that ends the turn."""
    endings: list[Pattern] = []
    if strays and (thought := format.thought):
        endings = [(*start, *thought.close, SPACE, AT_END) for start in ((*thought.open, SPACE), ())]
    return Patterns(("wrapper", _wrapper_markers(format) if wrapped else ()), ("stray", endings))


@cache
def _markers_after_interruption(format: Format, thought: Thought, starts: TurnStarts) -> Patterns:
    wrapper = format.wrapper or Wrapper()
    answer_ends = (wrapper.close.rstrip(), wrapper.close.strip(), wrapper.end)
    return Patterns(
        ("opener", [exact(thought.open)]),
        ("closer", map(exact, filter(None, (thought.close, wrapper.open.strip())))),
        ("wrapper", map(exact, filter(None, answer_ends))),
        ("new_turn", map(exact, starts.all)),
    )


class FlatFraming(Framing):
    def _read(self) -> Program[None]:
        out, finder, thought = self._out, self.call_finder, self._format.thought
        finder.open()
        self._thought_calls: ThoughtCallFinder | None = None  # This reads the open thought.
        self._held: list[str] = []  # This text may still be closed as a thought.
        self._held_calls: CallFinder | None = None  # This only tells whether that text ends inside a value.
        self._bare_calls: BareCalls | None = None  # This holds an answer that may be calls without markers.
        self._answer_began = False
        self._last_calls: ThoughtCallFinder | None = None  # A closed thought ended on these.
        self._blank_answer: list[str] = []
        newlines = self._prefill.newlines
        if thought and self.thinking is Thinking.UNDECIDED:
            blank: list[str] = []
            yield Until(FIRST_NONBLANK, blank.append)
            if (opener := (yield Until(_thought_opener(thought)))).text:
                if opener.name == "empty_thought":
                    out.decide("opener_recovered", detail=thought.open)
                    self.unread(thought.close)
                self._open_thought("thought_opened", 0)
                newlines = len(thought.padding)
            else:
                self.thinking = Thinking.CLOSED
                out.decide("no_thought", "content")
                self.unread("".join(blank))
        elif self.thinking is Thinking.OPEN:
            self._open_thought("starts_in_thought", 0)
        else:
            out.decide("starts_in_answer", "content")
        if thought and self.thinking is Thinking.OPEN:
            yield from skip_layout(thought.padding, newlines)
            yield from self._read_thought(thought)
            newlines = len(thought.after)
        if thought and self._was_interrupted:
            yield from self._read_after_interruption(thought)
        else:
            yield from skip_layout(thought.after if thought else "", newlines)
            yield from self._read_answer()
        if self._last_calls and not self.cut:
            self._last_calls.make_calls("calls_in_closed_thought")
        else:
            self._feed_answer("")
            if self._bare_calls:
                self._bare_calls.finish(self.cut)
        finder.finish(self.cut)

    @property
    def in_calls(self) -> bool:
        return self._thought_calls is not None and self._thought_calls.in_calls

    def _read_answer(self) -> Program[None]:
        finder, thought, wrapper = self.call_finder, self._format.thought, self._format.wrapper
        wrapped = not wrapper or bool(wrapper.end) or (yield from self._read_opening(wrapper))
        closer_is_special = thought and self._framing_tokens and self._framing_tokens.search(thought.close)
        markers = _answer_markers(self._format, wrapped, bool(closer_is_special) and self._spec.allows_prose)
        step = Until(markers, finder.feed, finder.fast_path)
        if self._last_calls:
            step = Until(markers, self._feed_answer, self._answer_fast_path)
        while (hit := (yield step)) is not END:
            if finder.step.in_value or (hit.name == "stray" and self.cut):
                step.sink(hit.text)
            elif hit.name == "stray":
                self._out.decide("stray_closer", detail=hit.text.strip())
            elif wrapper:
                self.wrapper_closed = hit.text != wrapper.open

    def _read_after_interruption(self, thought: Thought) -> Program[None]:
        """Read the answer after a thought that was closed for the model, which may think on."""
        out, starts = self._out, self._vocabulary.turn_starts
        markers = _markers_after_interruption(self._format, thought, starts)
        step = Until(markers, self._hold_or_feed, self._unheld_fast_path)
        if self.call_finder.native and self.call_finder.unconstrained:
            self._bare_calls = BareCalls(self.call_finder)
            self._finders.append(self._bare_calls.trial)
        yield from self._begin_answer(thought)
        while not self.new_turn_began and (hit := (yield step)) is not END:
            if not self._may_think_on:
                self._release_held()
            has_text = bool("".join(self._held).strip())
            finder = self._bare_calls.trial if self._bare_calls else self.call_finder
            if (self._held_calls or finder).step.in_value:
                self._hold_or_feed(hit.text)
            elif hit.name == "wrapper":
                self.wrapper_closed, self._hold_until = True, out.position  # What it closes is an answer.
                self._release_held()
            elif hit.name == "new_turn":
                if hit.text != starts.own or has_text or self._answer_began or self._last_calls:
                    self._end_at_new_turn(hit.text)
                else:  # Ending here would leave the client with nothing.
                    out.decide("turn_restarted", detail=hit.text)
                    self._take_held()
                    yield from self._begin_answer(thought)
            elif hit.name == "opener":
                self._release_held() if has_text else self._take_held()
                self._open_thought("thought_opened", out.position)
                yield from skip_layout(thought.padding)
                yield from self._read_thought(thought)
                yield from self._begin_answer(thought)
            elif has_text:
                self._close_held_as_thought(thought)
                yield from self._begin_answer(thought)
            else:
                if hit.text == thought.close:
                    out.decide("stray_closer", detail=hit.text)
                if not self._answer_began:
                    self._take_held()
                    yield from self._begin_answer(thought)
        self._release_held()

    def _begin_answer(self, thought: Thought) -> Program[None]:
        if self.new_turn_began:
            return
        self.holding = self._may_think_on
        yield from skip_layout(thought.after)
        if self._format.wrapper and not self._format.wrapper.end:
            yield from self._read_opening(self._format.wrapper)

    def _hold_or_feed(self, text: str) -> None:
        self._held.append(text)
        if not self._may_think_on:
            self._release_held()
            return
        if self.call_finder.native and not self._held_calls:
            self._held_calls = self.call_finder.for_trial()
            self._finders.append(self._held_calls)
        if self._held_calls:
            self._held_calls.feed(text)

    def _unheld_fast_path(self) -> FastPath | None:
        return None if self.holding else self._answer_fast_path()

    def _take_held(self) -> str:
        text, self._held, self._held_calls, self.holding = "".join(self._held), [], None, False
        return text

    def _release_held(self) -> None:
        if text := self._take_held():
            self._answer_began = self._answer_began or not text.isspace()
            self._feed_answer(text)

    def _close_held_as_thought(self, thought: Thought) -> None:
        self._open_thought("thought_went_on", self._hold_from)
        text, calls = self._take_held().removesuffix(thought.padding), self._watch_for_calls(thought)
        (calls.feed if calls else self._out.reasoning)(text)
        self._thought_calls = None
        if calls and calls.ends_on_calls():
            self._last_calls = calls
        self._close_thought("content")

    def _watch_for_calls(self, thought: Thought) -> ThoughtCallFinder | None:
        """Watch a new thought for calls at its end, and give back those of the last as reasoning."""
        if self._last_calls:
            self._last_calls.close()
            self._last_calls, self._blank_answer = None, []
        if self.call_finder.native and not thought.ended_by_calls:
            self._thought_calls = ThoughtCallFinder(self._format, self._spec, self._out)
            self._finders.append(self._thought_calls)
        return self._thought_calls

    def _feed_answer(self, text: str) -> None:
        """Pass on text of the answer. Any but blanks shows that the last calls of the thought were quoted."""
        if self._last_calls:
            self._blank_answer.append(text)
            if text.isspace():
                return
            self._last_calls.close()
            self._last_calls, text = None, "".join(self._blank_answer)
        if not self._bare_calls:
            self.call_finder.feed(text)
        elif not self._bare_calls.feed(text):
            self._bare_calls = None

    def _answer_fast_path(self) -> FastPath | None:
        return None if self._last_calls or self._bare_calls else self.call_finder.fast_path()

    def _read_opening(self, wrapper: Wrapper) -> Program[bool]:
        """Pass over the framing that may begin an answer. True if the wrapper's closer is framing too."""
        opener = wrapper.open.strip()
        opened = bool(opener) and (yield Until(_next_is(SPACE, *opener))).name == "found"
        if opened:
            yield from skip_layout(wrapper.open.partition(opener)[2])
        if wrapper.prefix and self._prefill.rule != "continued_text":
            yield Until(_next_is(*wrapper.prefix))
        return opened or opener in ("", self._prefill.marker) or not self.call_finder.unconstrained

    def _read_thought(self, thought: Thought) -> Program[None]:
        out, finder, wrapper = self._out, self.call_finder, self._format.wrapper
        answer_opener = wrapper.open if wrapper and wrapper.end and finder.unconstrained else ""
        call_openers = finder.native.calls.openers if finder.native and thought.ended_by_calls else ()
        new_turns = self._vocabulary.turn_starts.all if self._was_interrupted else ()
        closer = _thought_closer(thought, answer_opener, call_openers, new_turns)
        step = Until(closer, out.reasoning, out.reasoning_fast_path)
        if quoted := self._watch_for_calls(thought):
            step = Until(closer, quoted.feed, quoted.fast_path)
        hit = yield step
        self._thought_calls = None
        if hit.name == "new_turn":
            self._end_at_new_turn(hit.text)
        if self.new_turn_began or (hit is END and not self.cut):
            if quoted and quoted.ends_on_calls():
                quoted.make_calls("calls_in_open_thought")
            else:
                out.decide("thought_never_closed")
            return
        if quoted and (hit is END or self._closing_cause()):
            quoted.close()
        elif quoted and quoted.ends_on_calls():
            self._last_calls = quoted
        if hit.name == "calls":
            self.unread(hit.text.lstrip())
        if hit is not END:
            self._close_thought(
                "content", "thought_ended_by_calls" if hit.name == "calls" else "thought_closed"
            )
        if call_openers:
            self.thought_end = None  # Such a turn has one grammar, so none can be resumed from here.
        if hit.name == "answer":
            out.decide("closer_recovered", detail=thought.close)

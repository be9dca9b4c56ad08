"""The two framings, which cut a turn into thought and answer: the flat turn and the run of messages."""

from functools import cache

from thinkrelay.parsers.call_finder import CallFinder
from thinkrelay.parsers.format import Format, Messages, Thought, Wrapper
from thinkrelay.parsers.garbled_headers import classified, read_garbled_header
from thinkrelay.parsers.output import Output
from thinkrelay.parsers.patterns import (
    AT_END,
    END,
    FIRST_NONBLANK,
    HOLE,
    MISS,
    NOTHING,
    PEEK,
    SPACE,
    Hit,
    Pattern,
    Patterns,
    exact,
    shape,
)
from thinkrelay.parsers.prefill import ReasoningPrefill, Thinking
from thinkrelay.parsers.reader import FastPath, Program, Reader, Until, skip_layout
from thinkrelay.parsers.spec import OutputSpec
from thinkrelay.parsers.thought_calls import ThoughtCallFinder
from thinkrelay.parsers.vocabulary import Vocabulary


class Framing(Reader):
    """What both share: where the first thought stands, and which markers must be real tokens."""

    def __init__(
        self, format: Format, vocabulary: Vocabulary, prefill: ReasoningPrefill, spec: OutputSpec, out: Output
    ) -> None:
        super().__init__()
        self._format, self._prefill, self._spec, self._out = format, prefill, spec, out
        self.call_finder = CallFinder(format, spec, out)
        self._finders = [self.call_finder]
        self.thinking = Thinking(prefill.tail) if format.thought_closer else Thinking.CLOSED
        self.thought_end: int | None = None
        self.engine_defers = False
        self.thinking_budget: int | None = None
        self.closer_forced = False
        self.opener_end = 0  # This counts the tokens up to the end of the first thought's opener.
        self.end_token_at: int | None = None  # So many characters came before the latest end token.
        self.wrapper_closed = False
        self._thought_tokens = 0
        self._thought_start: int | None = None
        self._framing_tokens = vocabulary.added_tokens_in(format.framing_markers)
        self._real_tokens: dict[int, str] = {}  # The added tokens in held text are kept by position.
        self.start(self._read())

    def _read(self) -> Program[None]:
        raise NotImplementedError

    def feed_added_token(self, text: str) -> None:
        if not self.held:
            self._real_tokens.clear()
        self._real_tokens[self.position + len(self.held)] = text
        self.feed(text)

    def finish(self, cut: bool) -> None:
        held_tokens = [text for position, text in self._real_tokens.items() if position >= self.position]
        if cut and self._framing_tokens and any(map(self._framing_tokens.fullmatch, held_tokens)):
            self.held = ""  # A header that the token limit cuts is framing.
        super().finish(cut)

    def dispose(self) -> None:
        super().dispose()
        for finder in self._finders:
            finder.dispose()

    def reasoning_tokens(self, tokens: int) -> int:
        return self._thought_tokens + (0 if self._thought_start is None else tokens - self._thought_start)

    def _open_thought(self, rule: str, first_token: int) -> None:
        self._out.decide(rule, "reasoning")
        self._thought_start = first_token
        if self.thinking is Thinking.UNDECIDED:
            self.thinking, self.opener_end = Thinking.OPEN, self._out.position + 1

    @property
    def _budget_spent(self) -> bool:
        """Whether the token being read lies past the first thought's budget, where the model has no say."""
        if self.thinking is not Thinking.OPEN or self.thinking_budget is None:
            return False
        return self._out.position - self.opener_end >= self.thinking_budget

    def _close_thought(self, after: str, rule: str = "thought_closed") -> None:
        supplied = self.end_token_at == self.position - len(self._format.thought_closer)
        end, forced = self._out.position + 1, supplied or self._budget_spent
        self._out.decide("closer_supplied" if supplied else "closer_forced" if forced else rule, after)
        self._thought_tokens, self._thought_start = self.reasoning_tokens(end), None
        if self.thinking is Thinking.OPEN:
            self.thinking, self.thought_end, self.closer_forced = Thinking.CLOSED, end, forced

    def _counts(self, hit: Hit) -> bool:
        waiting = self.engine_defers and self.thinking is not Thinking.CLOSED
        if not self._framing_tokens or not (self.call_finder.unconstrained or waiting):
            return True
        for token in self._framing_tokens.finditer(hit.text):
            if self._real_tokens.get(self.position + token.start()) != token[0]:
                self._out.decide("spelled_marker", detail=token[0])
                return False
        return True


@cache
def _next_is(*pattern: str) -> Patterns:
    return Patterns(("found", [pattern]), anchored=True)


@cache
def _thought_opener(thought: Thought) -> Patterns:
    """An empty thought is plain to see without its opener, or with only the word that ends that."""
    remnants = ("", thought.open.rpartition(">")[2])
    empty = [(*remnant, SPACE, *thought.close) for remnant in remnants]
    return Patterns(("opener", [exact(thought.open)]), ("empty_thought", empty), anchored=True)


@cache
def _thought_closer(thought: Thought, answer_opener: str, call_openers: tuple[str, ...]) -> Patterns:
    def padded(*markers: str) -> list[Pattern]:
        return [exact(padding + marker) for marker in markers for padding in (thought.padding, "")]

    answer = [exact(answer_opener)] if answer_opener else []
    return Patterns(("closer", padded(thought.close)), ("answer", answer), ("calls", padded(*call_openers)))


@cache
def _wrapper_markers(format: Format) -> Patterns:
    wrapper, calls = format.wrapper, format.calls
    if not (wrapper and wrapper.close):
        return NOTHING
    if wrapper.end:
        return Patterns(("wrapper", map(exact, (wrapper.open, wrapper.close, wrapper.end))))
    # The closer may be plain text that an answer also quotes, so it counts only where the answer can end.
    followers = [(AT_END,), *map(exact, (calls.openers or "[{") if calls else ())]
    closers = (wrapper.close.rstrip(), wrapper.close.strip())
    return Patterns(
        ("wrapper", [(*closer, SPACE, PEEK, *after) for closer in closers for after in followers])
    )


class FlatTurn(Framing):
    """An optional thought, then the answer."""

    def _read(self) -> Program[None]:
        out, finder = self._out, self.call_finder
        thought, wrapper = self._format.thought, self._format.wrapper
        finder.open()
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
        yield from skip_layout(thought.after if thought else "", newlines)
        wrapped = not wrapper or bool(wrapper.end) or (yield from self._read_opening(wrapper))
        step = Until(_wrapper_markers(self._format) if wrapped else NOTHING, finder.feed, finder.fast_path)
        if self._last_calls:
            step = Until(step.patterns, self._feed_answer, self._answer_fast_path)
        while (hit := (yield step)) is not END:
            if finder.step.in_value:
                finder.feed(hit.text)
            elif self._format.wrapper:
                self.wrapper_closed = hit.text != self._format.wrapper.open
        if self._last_calls and not self.cut:
            self._last_calls.make_calls("calls_in_closed_thought")
        else:
            self._feed_answer("")
        finder.finish(self.cut)

    def _feed_answer(self, text: str) -> None:
        """The calls that end a thought were only quoted if any answer follows, or if the turn is cut."""
        if self._last_calls:
            self._blank_answer.append(text)
            if text.isspace():
                return
            self._last_calls.close()
            self._last_calls, text = None, "".join(self._blank_answer)
        self.call_finder.feed(text)

    def _answer_fast_path(self) -> FastPath | None:
        return None if self._last_calls else self.call_finder.fast_path()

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
        closer = _thought_closer(thought, answer_opener, call_openers)
        quoted, step = None, Until(closer, out.reasoning, out.reasoning_fast_path)
        if finder.native and not call_openers:
            self._finders.append(quoted := ThoughtCallFinder(self._format, self._spec, out))
            step = Until(closer, quoted.feed, quoted.fast_path)
        hit = yield step
        if hit is END and not self.cut:
            if quoted and quoted.ends_on_calls():
                quoted.make_calls("calls_in_open_thought")
            else:
                out.decide("thought_never_closed")
            return
        if quoted and (hit is END or self._budget_spent):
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


@cache
def _message_patterns(run: Messages) -> tuple[Patterns, Patterns]:
    """What may stand where a header is due, and what ends a body."""
    kinds = [("call", run.call), ("reasoning", run.reasoning), ("content", run.content)]
    # Fixed headers go first, so that `to=self` is no tool's; then the recipient decides before the channel.
    headers = sorted(
        ((kind, text) for kind, row in kinds for text in row), key=lambda h: bool(HOLE.search(h[1]))
    )
    bounds = [("start", [shape(run.start)]), ("terminator", [shape(end) for end in run.ends])]
    rows = [(kind, [shape(text)]) for kind, text in headers]
    marked = [(kind, [shape(text)]) for kind, text in headers if text in run.marked_headers]
    return Patterns(*bounds, *rows, anchored=True), Patterns(*bounds, *marked)


class MessageRun(Framing):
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
        while hit is not END:
            first_token = 0 if hit.name == "prompt" else out.position
            blank: list[str] = []
            while hit.name in ("prompt", "start", "terminator"):
                blank.clear()
                yield Until(FIRST_NONBLANK, blank.append)
                hit = yield from self._read_header(follows_start=hit.name == "start")
            if hit.name == "reasoning":
                self._open_thought("thought_opened", first_token + (first_token > 0))
                hit = yield from self._read_thought()
            elif hit is not END:
                self.thinking = Thinking.CLOSED
                hit = yield from self._read_message(hit, "".join(blank))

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
        if hit.name in ("miss", "content"):
            hit = classified(self._format, text, self.call_finder.offers)
        return hit

    def _read_thought(self) -> Program[Hit]:
        out = self._out
        hit = yield Until(self._boundary, out.reasoning, out.reasoning_fast_path)
        if hit is not END:
            self._close_thought("header")
            if hit.name != "terminator":
                out.decide("closer_recovered", detail=self._format.thought_closer)
        elif not self.cut:
            out.decide("thought_never_closed")
        return hit

    def _read_message(self, header: Hit, blank: str) -> Program[Hit]:
        out, native = self._out, self.call_finder.native
        recipient = header.holes.get("name", "")
        if header.name == "miss":
            out.decide("not_a_header", "content")
            return (yield from self._read_body(calls=False, text=blank))
        out.decide("message_opened", "content", header.text)
        is_call = header.name == "call"
        if is_call and not native:
            out.decide("calls_not_allowed", detail=recipient)
        elif is_call and native and not native.calls.open and recipient in ("", native.calls.name_prefix):
            out.decide("not_a_call", detail=header.text)
            is_call = False
        return (yield from self._read_body(calls=is_call, recipient=recipient))

    def _read_body(self, calls: bool, recipient: str = "", text: str = "") -> Program[Hit]:
        finder = self.call_finder
        finder.open(calls=calls, recipient=recipient)
        finder.feed(text)
        while (hit := (yield Until(self._boundary, finder.feed, finder.fast_path))) is not END:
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
        finder.finish(self.cut and hit is END)
        if hit is not END:
            self._out.decide("message_closed" if hit.name == "terminator" else "closer_recovered", "header")
        return hit

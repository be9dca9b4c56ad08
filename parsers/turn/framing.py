"""What the two framings share. They cut a turn into thought and answer, as a flat turn or as messages."""

from dataclasses import dataclass
from enum import StrEnum

from thinkrelay.parsers.calls.finder import CallFinder
from thinkrelay.parsers.format import Format
from thinkrelay.parsers.output import Output
from thinkrelay.parsers.prefill import ReasoningPrefill, Thinking
from thinkrelay.parsers.scan.patterns import Hit
from thinkrelay.parsers.scan.reader import Program, Reader
from thinkrelay.parsers.spec import OutputSpec
from thinkrelay.parsers.vocabulary import Vocabulary

HELD_TOKENS = 256  # The model may think on after such a closer, so this many tokens are held.


class ClosingCause(StrEnum):
    """The values are the rules of the decisions that record them."""

    BUDGET = "closer_forced"
    TURN_ENDED = "closer_supplied"
    LOOP = "closer_after_loop"


@dataclass(frozen=True, slots=True)
class Closing:
    """The model did not write the tokens from `start` up to `end`. They hold the closer, and are framing."""

    cause: ClosingCause
    start: int
    end: int


class Framing(Reader):
    """Keeps where the thought stands, who closed it, and which markers must be real tokens."""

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
        self.new_turn_began = False  # The model has begun another turn, so this one is over.
        self.holding = False  # The latest tokens may still prove to be reasoning or content.
        self._vocabulary = vocabulary
        self._closing: ClosingCause | None = None  # The closer that is being read was written for this cause.
        self._hold_from = self._hold_until = 0  # These count tokens.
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

    def close_for_model(self, cause: ClosingCause) -> None:
        """End the open thought here, as if its closer had come."""
        self._drop_cut_marker()
        self._closing = cause
        self.feed(self._format.thought_closer)
        self._closing = None

    def finish(self, cut: bool) -> None:
        if cut:
            self._drop_cut_marker()
        if cut and self._spec.tool_choice == "required" and not self.in_thought:
            self.held = ""  # In a forced call this began a marker, however it was spelled.
        super().finish(cut)

    def _drop_cut_marker(self) -> None:
        """Drop the first special tokens of a marker or a header, whose rest can no longer come."""
        if not self._framing_tokens or (self._format.thought and self._format.thought.close in self.held):
            return
        held_tokens = [text for position, text in self._real_tokens.items() if position >= self.position]
        if any(map(self._framing_tokens.fullmatch, held_tokens)):
            self.drop_held()

    @property
    def in_thought(self) -> bool:
        return self._thought_start is not None

    @property
    def in_calls(self) -> bool:
        """Whether the open thought ends in calls that would count, whole or open."""
        return False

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

    def _closing_cause(self) -> ClosingCause | None:
        """Why the closer just read was written for the model. None if it is the model's own."""
        if self._closing:
            return self._closing
        # A caller that feeds the closer like any other token has only these two ways to show that.
        if self.end_token_at == self.position - len(self._format.thought_closer):
            return ClosingCause.TURN_ENDED
        limited = self.thinking is Thinking.OPEN and self.thinking_budget is not None
        spent = limited and self._out.position - self.opener_end >= (self.thinking_budget or 0)
        return ClosingCause.BUDGET if spent else None

    def _close_thought(self, after: str, rule: str = "thought_closed") -> None:
        end, cause = self._out.position + 1, self._closing_cause()
        self._out.decide(cause.value if cause else rule, after)
        self._thought_tokens, self._thought_start = self.reasoning_tokens(end), None
        if self.thinking is Thinking.OPEN:
            self.thinking, self.thought_end, self.closer_forced = Thinking.CLOSED, end, cause is not None
        self._hold_from = end
        # A grammar that admits no prose leaves the model no way to think on.
        if cause and self._spec.allows_prose:
            self._hold_until = end + HELD_TOKENS
            starts = self._vocabulary.turn_starts
            markers = (*self._format.framing_markers, self._format.thought_opener, starts.own, *starts.others)
            self._framing_tokens = self._vocabulary.added_tokens_in(markers)

    @property
    def _was_interrupted(self) -> bool:
        """Whether a thought was closed for the model, which was then free to write anything."""
        return self._hold_until > 0

    @property
    def _may_think_on(self) -> bool:
        """Whether the token being read is one of those that are held after such a closer."""
        return self._out.position < self._hold_until

    def _end_at_new_turn(self, marker: str) -> None:
        self._out.decide("new_turn", detail=marker)
        self.new_turn_began = True

    def _counts(self, hit: Hit) -> bool:
        waiting = self.engine_defers and self.thinking is not Thinking.CLOSED
        # A grammar reads bytes, but has no say in where a turn ends.
        by_id = self.call_finder.unconstrained or waiting or hit.name in ("stray", "new_turn")
        if self._closing or not self._framing_tokens or not by_id:
            return True
        for token in self._framing_tokens.finditer(hit.text):
            if self._real_tokens.get(self.position + token.start()) != token[0]:
                self._out.decide("spelled_marker", detail=token[0])
                return False
        return True

"""One choice's parser: token ids in, events out."""

import codecs
from collections.abc import Callable, Sequence
from functools import partial

from thinkrelay.parsers.decisions import Decision
from thinkrelay.parsers.events import Arguments, Collected, Content, Event, Finish, FinishReason, collect
from thinkrelay.parsers.format import Format
from thinkrelay.parsers.formats import load_format
from thinkrelay.parsers.output import Output
from thinkrelay.parsers.prefill import ReasoningPrefill, Thinking, reasoning_prefill
from thinkrelay.parsers.scan.fast_path import CompiledFastPath, TextKind, compile_fast_path, divide
from thinkrelay.parsers.spec import OutputSpec, Tool
from thinkrelay.parsers.syntaxes.base import NativeGrammarState
from thinkrelay.parsers.turn.flat import FlatFraming
from thinkrelay.parsers.turn.framing import Closing, ClosingCause
from thinkrelay.parsers.turn.messages import MessageFraming
from thinkrelay.parsers.vocabulary import Vocabulary

_NO_TOKENS = Vocabulary({})
_PIECE = 256  # A string is read in pieces of this size, so that nothing copies a long one over and over.


class ChoiceState:
    """Made for one choice of one request.

    Most tokens cannot change the parser's state. After each one that may have, the parser names a fast
    path: the event that plain text becomes, and the markup that would end it. A token that cannot begin
    such markup costs a look-up and an event, and one that only may begin it costs a second look-up.
    """

    def __init__(self, format: Format, vocabulary: Vocabulary, prefill: ReasoningPrefill, spec: OutputSpec):
        format = format.under(prefill.marker)
        self.tokens = 0
        self.finished = False
        self._vocabulary, self._texts, self._spec = vocabulary, vocabulary.texts, spec
        self._out = Output(format, spec)
        for demand in spec.omitted_demands:
            self._out.decide("demand_omitted", detail=demand)
        framing = MessageFraming if format.messages else FlatFraming
        self._framing = framing(format, vocabulary, prefill, spec, self._out)
        self._unfinished_character = b""
        self._closing: Closing | None = None  # Its tokens are being read.
        self._fast_path: CompiledFastPath | None = None
        self._in_content = False  # Plain text would now be content.
        self._kept = ""  # This text may begin markup, and the parser has not been given it yet.
        self._needs_parsing: Callable[[str], object] = bool  # It finds text that cannot pass as it is.
        self._kind: TextKind = Content
        self._event: Callable[[str], Event] = Content

    @property
    def native(self) -> NativeGrammarState | None:
        """The call body, or None where no call is possible."""
        return self._framing.call_finder.native

    @property
    def thinking(self) -> Thinking:
        """Where the first thought stands; closed also once it is clear that there is none."""
        return self._framing.thinking

    @property
    def in_thought(self) -> bool:
        """Whether any thought is open, the first or a later one, in a turn that has made no call."""
        return self._framing.in_thought and not (self.finished or self._out.calls)

    @property
    def in_calls(self) -> bool:
        """Whether the open thought ends in calls that the request allows, whole or open."""
        return self._framing.in_calls

    @property
    def in_character(self) -> bool:
        """Whether the latest token ends in the middle of a character."""
        return bool(self._unfinished_character)

    @property
    def holding(self) -> bool:
        """Whether the latest tokens are held after a closing, and may still prove to be reasoning."""
        return self._framing.holding

    @property
    def thought_end(self) -> int | None:
        """How many tokens had been read when the first thought's closer was complete."""
        return self._framing.thought_end

    @property
    def in_prose(self) -> bool:
        """Whether the output stands in content before any call, with nothing held that may begin markup."""
        plain_text = self._in_content and not self._kept
        return plain_text and not (self._out.calls or self._framing.wrapper_closed)

    @property
    def reasoning_tokens(self) -> int:
        return self._framing.reasoning_tokens(self.tokens)

    @property
    def decisions(self) -> list[Decision]:
        return self._out.decisions

    @property
    def engine_defers(self) -> bool:
        """Set it when the engine holds the grammar back: then only the closer's own id ends the thought."""
        return self._framing.engine_defers

    @engine_defers.setter
    def engine_defers(self, defers: bool) -> None:
        self._framing.engine_defers = defers

    @property
    def closer_forced(self) -> bool:
        """Whether the first thought's closer was forced or supplied, and is not the model's own."""
        return self._framing.closer_forced

    @property
    def thinking_budget(self) -> int | None:
        """How many tokens the model may write after the first thought's opener before a closer is forced."""
        return self._framing.thinking_budget

    def limit_thought(self, tokens_left: int | None) -> None:
        """Say that a closer will be forced after so many more tokens of the first thought, or never.

        This is for a caller that cannot say which tokens were forced. Any other uses `feed_with`.
        """
        if self.thinking is not Thinking.CLOSED:
            spent = self.tokens - self._framing.opener_end if self.thinking is Thinking.OPEN else 0
            self._framing.thinking_budget = None if tokens_left is None else spent + tokens_left

    def feed(self, ids: Sequence[int]) -> list[Event]:
        texts = self._texts
        if len(ids) == 1 and (text := texts.get(ids[0])) and not self._needs_parsing(text):
            self.tokens += 1
            return [self._event(text)]
        if self.finished:
            return []
        out = self._out
        for id in ids:
            self.tokens += 1
            text = texts.get(id) or self._vocabulary.learn_text(id)
            if text and not self._needs_parsing(text):
                out.write(self._kind, text)
                continue
            if text and self._fast_path and (divided := divide(self._fast_path, self._kept + text)):
                text, self._kept = divided
                in_markdown = self._fast_path.markdown and self._framing.call_finder.follow_markdown(text)
                self._needs_parsing = bool if self._kept or in_markdown else self._fast_path.needs_a_look
                if len(ids) == 1:
                    return [self._event(text)] if text else []
                out.write(self._kind, text)
                continue
            out.position = self.tokens - 1
            self._leave_fast_path()
            if self._closing:
                if self.tokens < self._closing.end:
                    continue
                self._close_thought(self._closing.cause)
            elif text and not self._unfinished_character:
                self._framing.feed(text)
            else:
                self._read_bytes(id)
            if out.stop_string is not None:
                return self._end(cut=False)
            if self._framing.new_turn_began:
                return self._finish(cut=False)
            self._find_fast_path()
        return out.take()

    def feed_with(self, ids: Sequence[int], closings: Sequence[Closing]) -> list[Event]:
        """Like `feed`, for a choice in which `closings` were written for the model."""
        events: list[Event] = []
        for closing in closings:
            if 0 <= (before := closing.start - self.tokens) < len(ids):
                if before:
                    events += self.feed(ids[:before])
                ids = ids[before:]
                if self.in_thought:
                    self._leave_fast_path()
                    self._closing = closing
        return events + self.feed(ids)

    def _close_thought(self, cause: ClosingCause) -> None:
        if self._unfinished_character:
            self._out.decide("broken_character")
        self._closing, self._unfinished_character = None, b""
        self._framing.close_for_model(cause)

    def feed_text(self, text: str) -> list[Event]:
        """Read output that has no tokens. Use a vocabulary without added tokens, so that the bytes count."""
        if self.finished:
            return []
        self._leave_fast_path()
        for start in range(0, len(text), _PIECE):
            self._framing.feed(text[start : start + _PIECE])
            if self._out.stop_string is not None:
                return self._end(cut=False)
        return self._out.take()

    def finish(self, cut: bool) -> list[Event]:
        """Release what is held. `cut` says that the token limit ended the output, not the model."""
        return [] if self.finished else self._finish(cut)

    def _finish(self, cut: bool) -> list[Event]:
        self._out.position = max(self.tokens - 1, 0)
        self._leave_fast_path()
        if self._unfinished_character and cut:
            self._out.decide("broken_character")
        elif self._unfinished_character:
            self._framing.feed(self._unfinished_character.decode(errors="replace"))
        self._framing.finish(cut)
        self._out.release()
        return self._end(cut)

    def _read_bytes(self, id: int) -> None:
        vocabulary = self._vocabulary
        if id in vocabulary.end_ids:
            unread = self._framing.held + self._unfinished_character.decode(errors="replace")
            self._framing.end_token_at = self._framing.position + len(unread)
            return
        piece = vocabulary.token_bytes(id)
        if id in vocabulary.added_ids:
            if self._unfinished_character:
                self._framing.feed(self._unfinished_character.decode(errors="replace"))
                self._unfinished_character = b""
            self._framing.feed_added_token(piece.decode(errors="replace"))
            return
        data = self._unfinished_character + piece
        text, used = codecs.utf_8_decode(data, "replace", False)
        self._unfinished_character = data[used:]
        self._framing.feed(text)

    def _find_fast_path(self) -> None:
        framing = self._framing
        if self._unfinished_character or not (plain := framing.fast_path()):
            return
        self._in_content = plain.kind is Content
        # Text after an end token must be counted, or a later closer would seem to follow that token.
        if framing.end_token_at != framing.position:
            self._fast_path = fast_path = compile_fast_path(plain)
            in_markdown = plain.markdown and framing.call_finder.follow_markdown("")
            self._needs_parsing = bool if in_markdown else fast_path.needs_a_look
            self._kind = kind = fast_path.kind
            self._event = partial(Arguments, len(self._out.calls) - 1) if kind is Arguments else kind

    def _leave_fast_path(self) -> None:
        self._fast_path, self._needs_parsing, self._in_content = None, bool, False
        kept, self._kept = self._kept, ""
        if kept:
            self._framing.feed(kept)

    def _end(self, cut: bool) -> list[Event]:
        out = self._out
        self.finished = True
        reason: FinishReason = "tool_calls" if out.calls else "stop"
        if out.stop_string is None:
            if cut:
                reason = "length"
            elif not self._demand_met():
                reason = "unmet"
            out.decide(
                {"length": "token_limit", "unmet": "constraint_unmet"}.get(reason, "turn_ended"), "end"
            )
        if reason == "tool_calls" and out.has_unfinished_call:
            reason = "length"  # In every API, this is the one ending that tells clients not to run a call.
        self._framing.dispose()
        return [*out.take(), Finish(reason, out.stop_string)]

    def _demand_met(self) -> bool:
        spec, out = self._spec, self._out
        if spec.tool_choice == "required":
            return out.complete_calls > 0 and any(tool.name in out.calls for tool in spec.callable_tools)
        if spec.demands_text:  # A grammar that an engine holds back binds only once a thought has ended.
            return self.thought_end is not None if self.engine_defers else self.thinking is Thinking.CLOSED
        return spec.response_schema is None or self._framing.call_finder.gave_json or out.complete_calls > 0


def parse(
    text: str,
    format: Format | str,
    prefill: ReasoningPrefill | None = None,
    spec: OutputSpec | None = None,
    *,
    tail: str = "",
    tools: Sequence[Tool] = (),
    cut: bool = False,
) -> Collected:
    """Parse a model's output, without its end token. `tail` and `tools` stand for `prefill` and `spec`."""
    format = load_format(format) if isinstance(format, str) else format
    prefill = prefill or reasoning_prefill(format, tail, thinks=True)
    state = ChoiceState(format, _NO_TOKENS, prefill, spec or OutputSpec(tuple(tools)))
    return collect([*state.feed_text(text), *state.finish(cut)])

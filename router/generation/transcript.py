"""A choice's tokens and its parser, kept in step forwards and, after a failure, backwards."""

from array import array
from collections.abc import Sequence
from typing import Any

from thinkrelay.parsers import (
    ChoiceState,
    Closing,
    ClosingCause,
    Collected,
    Event,
    Finish,
    FinishReason,
    Format,
    OutputSpec,
    ReasoningPrefill,
    Vocabulary,
    collect,
)
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.event_stream import AnswerEvent, Logprob, Sink, merged
from thinkrelay.router.generation.delivery import Delivery
from thinkrelay.router.generation.plan import Plan

_LOOSE_EVENTS = 256  # Past this many they are joined, so that a long answer costs little but its text.


class TokenLog:
    """A choice's tokens and their logprobs, whether or not the parser has read them yet."""

    def __init__(self, with_logprobs: bool, recorded: bool = False) -> None:
        self.ids = array("I")
        self.drawn = array("d") if recorded else None  # Rollouts want each token's own logprob.
        self.logprobs: list[Logprob] | None = [] if with_logprobs else None
        self.closings: list[Closing] = []  # The router wrote these tokens, and the model all others.

    @property
    def overruled_end(self) -> int | None:
        """The place of the model's end token, if the router closed its thought and made it go on."""
        return next((one.start - 1 for one in self.closings if one.cause is ClosingCause.TURN_ENDED), None)

    def for_prompt(self) -> "array[int]":
        """Return the tokens without an overruled end token, which the model must not see."""
        return self.without_overruled_end(self.ids)

    def without_overruled_end(self, by_token: "array[Any]") -> "array[Any]":
        at = self.overruled_end
        return by_token if at is None else by_token[:at] + by_token[at + 1 :]

    def as_turn(self, count: int) -> tuple["array[int]", list[Closing]]:
        """Return the first `count` tokens as a later prompt is to show them, and the closings among those."""
        if (at := self.overruled_end) is None:
            return self.ids[:count], self.closings
        moved = [
            one if one.start <= at else Closing(one.cause, one.start - 1, one.end - 1)
            for one in self.closings
        ]
        return self.for_prompt()[: count - 1], moved

    def add_logprobs(self, entries: Sequence[wire.TokenLogprob]) -> None:
        if self.drawn is not None:
            self.drawn.extend(entry.logprob for entry in entries)
        if self.logprobs is not None:
            self.logprobs += [Logprob(0, entry.logprob, entry.SerializeToString()) for entry in entries]

    def add_closing(self, cause: ClosingCause, ids: Sequence[int]) -> None:
        self.closings.append(Closing(cause, len(self.ids), len(self.ids) + len(ids)))
        self.ids.extend(ids)
        self.add_logprobs([wire.TokenLogprob()] * len(ids))

    def truncate(self, count: int) -> None:
        del self.ids[count:]
        self.closings = [closing for closing in self.closings if closing.end <= count]
        if self.logprobs is not None:
            del self.logprobs[count:]
        if self.drawn is not None:
            del self.drawn[count:]


class RecordingParser(ChoiceState):
    """A parser that keeps what it returned. Only a router with captures or the inspector pays for that."""

    def __init__(self, format: Format, vocabulary: Vocabulary, prefill: ReasoningPrefill, spec: OutputSpec):
        super().__init__(format, vocabulary, prefill, spec)
        self.cut: bool | None = None
        self.chunk_ends = array("I")
        self._joined: list[Event] = []
        self._loose: list[Event] = []

    def feed(self, ids: Sequence[int]) -> list[Event]:
        events = super().feed(ids)
        self.chunk_ends.append(self.tokens)
        self._loose += events
        if len(self._loose) > _LOOSE_EVENTS:
            self._joined += merged(self._loose)
            self._loose.clear()
        return events

    def finish(self, cut: bool) -> list[Event]:
        events = super().finish(cut)
        self.cut = cut
        self._loose += events
        return events

    def returned(self) -> Collected:
        return collect(self._joined + self._loose)


class Transcript:
    def __init__(self, choice: int, plan: Plan, sink: Sink) -> None:
        self._plan = plan
        self.log = TokenLog(plan.request.sampling.top_logprobs is not None, plan.recorded)
        self.state = self._new_parser()
        self.prompt_tokens, self.max_tokens = len(plan.prompt.ids), plan.max_tokens()
        reported = self.log.ids if plan.request.reports_tokens else None
        self.delivery = Delivery(choice, sink, plan.check, not plan.request.include_reasoning, reported)
        self.finish_reason: FinishReason | None = None
        self.awaits_scores = plan.request.sampling.scores_prompt
        self.prompt_logprobs: Sequence[wire.TokenLogprob] = ()  # The prompt's first token has none.
        self.expanded_prompt = wire.ExpandedPrompt()  # After a failover, it goes on into the answer.
        self.routed_experts = ""  # The last attempt's engine gave these, for all tokens in the log.
        self.left_grammar = False  # Part of a constrained answer was written with no grammar to hold it.
        self._held_logprobs: list[Logprob] = []  # Their tokens may still prove to be hidden reasoning.

    @property
    def ended(self) -> bool:
        """Whether the tokens hold a stop string or a new turn, or close with a token that ends the turn."""
        ids = self.log.ids
        return self.state.finished or (bool(ids) and ids[-1] in self._plan.stop_ids)

    def count_images(self, tokens: int) -> None:
        """Add the tokens that an engine has made of the prompt's images, which no one knows beforehand."""
        self.prompt_tokens, self.max_tokens = (
            len(self._plan.prompt.ids) + tokens,
            self._plan.max_tokens(tokens),
        )

    def parse_to(self, count: int) -> None:
        state, ids, logprobs = self.state, self.log.ids, self.log.logprobs
        if logprobs is None:
            self.delivery.write(self._feed(state, count), state.tokens)
            return
        events: list[AnswerEvent] = []
        hides, held = self.delivery.hides_reasoning, self._held_logprobs
        while (position := state.tokens) < count and not state.finished:
            thought = hides and state.reasoning_tokens
            caused = self._feed(state, position + 1)
            if position < len(logprobs):
                logprobs[position].token = ids[position]
                held.append(logprobs[position])
            if hides and state.reasoning_tokens > thought:
                held.clear()
            elif not (hides and state.holding):
                events += held
                held.clear()
            events += caused
        self.delivery.write(events, state.tokens)

    def write_closing(self, cause: ClosingCause, ids: Sequence[int]) -> None:
        """End the thought with `ids` where the parser stands, and drop the tokens that it has not read."""
        self.log.truncate(self.state.tokens)
        self.log.add_closing(cause, ids)
        self.parse_to(len(self.log.ids))

    def leave_grammar(self) -> None:
        self.left_grammar = True
        self.delivery.hold_for_check()

    def finish(self, cut: bool) -> None:
        if self.state.finished:  # The parser met a stop string or a new turn, and has sent its `Finish`.
            self.finish_reason = "stop"
            return
        *held, last = self.state.finish(cut)
        assert isinstance(last, Finish)
        self.finish_reason = last.reason
        events: list[AnswerEvent] = [*self._held_logprobs, *held]
        self.delivery.write(events if last.reason == "unmet" else [*events, last], self.state.tokens)

    def as_finished(self) -> Collected:
        """Parse all of the answer again, as if it ended here."""
        state = self._fresh_state()
        return collect([*self._feed(state, len(self.log.ids)), *state.finish(cut=False)])

    def rewind(self, count: int) -> bool:
        """Go back to after `count` tokens, unless the client has been given something from later ones."""
        rewrite = self.delivery.token_count > count
        if rewrite and not self.delivery.retract():
            if not count or self._causes_events_after(count):
                return False
            rewrite = False
            self.delivery.token_count = count  # All events so far came from these tokens.
        self.log.truncate(count)
        self.state, self._held_logprobs = self._fresh_state(), []
        if rewrite:
            self.parse_to(count)
        else:
            self._feed(self.state, count)
        return True

    def _new_parser(self) -> ChoiceState:
        plan = self._plan
        parser = RecordingParser if plan.keeps_output else ChoiceState
        return parser(plan.format, plan.vocabulary, plan.prompt.prefill, plan.prompt.spec)

    def _fresh_state(self) -> ChoiceState:
        state = self._new_parser()
        state.engine_defers = self.state.engine_defers
        return state

    def _feed(self, state: ChoiceState, count: int) -> list[Event]:
        ids, closings = self.log.ids[state.tokens : count].tolist(), self.log.closings
        return state.feed_with(ids, closings) if closings else state.feed(ids)

    def _causes_events_after(self, count: int) -> bool:
        """Whether any event came from the tokens after `count`. A frame may straddle it with none."""
        if self.log.logprobs is not None or self._plan.request.reports_tokens:
            return True
        state = self._fresh_state()
        self._feed(state, count)
        return bool(self._feed(state, self.delivery.token_count))

"""Keeps a choice's parser in step with its tokens, forwards and, after a failure, backwards."""

from collections.abc import Sequence

from thinkrelay.parsers import ChoiceState, ClosingCause, Collected, Event, Finish, FinishReason, collect
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.event_stream import AnswerEvent, Logprob, Sink
from thinkrelay.router.generation.delivery import Delivery
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.generation.token_log import TokenLog


class Transcript:
    def __init__(self, choice: int, plan: Plan, sink: Sink) -> None:
        self._plan = plan
        self.log = TokenLog(with_logprobs=plan.request.sampling.top_logprobs is not None)
        self.state = plan.new_state()
        reported = self.log.ids if plan.request.reports_tokens else None
        self.delivery = Delivery(choice, sink, plan.prompt.spec, not plan.request.include_reasoning, reported)
        self.finish_reason: FinishReason | None = None
        self.awaits_scores = plan.request.sampling.scores_prompt
        self.prompt_logprobs: Sequence[wire.TokenLogprob] = ()  # The prompt's first token has none.
        self.left_grammar = False  # Part of a constrained answer was written with no grammar to hold it.
        self._held_logprobs: list[Logprob] = []  # Their tokens may still prove to be hidden reasoning.

    @property
    def ended(self) -> bool:
        """Whether the tokens hold a stop string or a new turn, or close with a token that ends the turn."""
        ids = self.log.ids
        return self.state.finished or (bool(ids) and ids[-1] in self._plan.stop_ids)

    def parse_to(self, count: int) -> None:
        state, ids, logprobs = self.state, self.log.ids, self.log.logprobs
        if logprobs is None:
            self.delivery.write(self._feed(state, count), state.tokens)
            return
        events: list[AnswerEvent] = []
        hides, held = self.delivery.hides_reasoning, self._held_logprobs
        while (position := state.tokens) < count and not state.finished:
            thought = state.reasoning_tokens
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
        """What the answer would be if it ended here. This parses all of it again."""
        state = self._fresh_state()
        return collect([*self._feed(state, len(self.log.ids)), *state.finish(cut=False)])

    def rewind(self, count: int) -> bool:
        """Go back to after `count` tokens, unless the client has been given something from later ones."""
        rewrite = self.delivery.token_count > count
        if rewrite and not self.delivery.retract():
            if not count or self._causes_events_after(count):
                return False
            rewrite = False
            self.delivery.rewind(count)
        self.log.truncate(count)
        self.state, self._held_logprobs = self._fresh_state(), []
        if rewrite:
            self.parse_to(count)
        else:
            self._feed(self.state, count)
        return True

    def _fresh_state(self) -> ChoiceState:
        state = self._plan.new_state()
        state.engine_defers = self.state.engine_defers
        return state

    def _feed(self, state: ChoiceState, count: int) -> list[Event]:
        return state.feed_with(self.log.ids[state.tokens : count].tolist(), self.log.closings)

    def _causes_events_after(self, count: int) -> bool:
        """A frame may straddle `count`, with all of its events from the tokens before."""
        if self.log.logprobs is not None or self._plan.request.reports_tokens:
            return True
        state = self._fresh_state()
        self._feed(state, count)
        return bool(self._feed(state, self.delivery.token_count))

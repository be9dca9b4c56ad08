"""A choice's tokens on their way from the link, through the parser, to the client."""

import asyncio
from array import array
from collections.abc import Callable, Sequence

from thinkrelay.parsers import ChoiceState, Finish, Reasoning, Thinking
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.answer import AnswerEvent, Logprob, Sink
from thinkrelay.router.errors import ApiError
from thinkrelay.router.generation.attempt import Interruption
from thinkrelay.router.generation.calls import CallLog
from thinkrelay.router.request import Request

_CATCH_UP_TOKENS = 2048  # parsed between two turns of the event loop


class Transcript:
    def __init__(
        self,
        index: int,
        new_state: Callable[[], ChoiceState],
        request: Request,
        sink: Sink,
        closer: Sequence[int],
    ) -> None:
        self._index, self._new_state, self._sink, self._closer = index, new_state, sink, closer
        self.state = new_state()
        self.calls = CallLog()
        self.ids = array("I")
        self.written_through = 0  # the sink has events from this many tokens
        self.finish_reason: str | None = None
        self.detach()
        self._logprobs: list[Logprob] | None = None if request.sampling.top_logprobs is None else []
        self._hides_reasoning = not request.include_reasoning
        self._budget: int | None = None
        self._max_tokens = 0
        self._waiting = False
        self._plain = self._logprobs is None and not self._hides_reasoning

    def attach(self, interrupt: Callable[[Interruption], None], blocked: Callable[[], None]) -> None:
        """`interrupt` stops the engine, and `blocked` hears that tokens have begun to wait for the client."""
        self._interrupt, self._blocked = interrupt, blocked

    def detach(self) -> None:
        self.attach(lambda why: None, lambda: None)

    def close(self) -> None:
        """The sink leads back to the request. Without it, the prompt is freed with no collection."""
        del self._sink

    def begin(self) -> None:
        self._sink.begin()

    def received(self) -> int:
        return len(self.ids)

    def take(self, ids: list[int]) -> None:
        """The hot path: no await between a frame and the socket."""
        self.ids.fromlist(ids)
        count = len(self.ids)
        state, sink = self.state, self._sink
        if self._waiting:
            return
        if sink.congested:
            self._waiting = True
            self._blocked()
        elif self._budget is not None:
            self._parse_within_budget(count)
        elif not self._plain:
            self.parse_to(count)
        elif events := state.feed(ids):
            self.written_through = count
            sink.write(self._index, events)
            self.calls.note(events)
        if state.finished:
            self._interrupt("stop_string")

    def take_logprobs(self, entries: Sequence[wire.TokenLogprob]) -> None:
        if self._logprobs is not None:
            self._logprobs += [
                Logprob(0, entry.logprob, list(zip(entry.top_tokens, entry.top_logprobs, strict=False)))
                for entry in entries
            ]

    def enforce_budget(self, budget: int | None, max_tokens: int) -> None:
        """For engines that cannot: the router closes the thought, and the choice resumes after it."""
        self._budget, self._max_tokens = budget, max_tokens
        if budget is not None:
            self._parse_within_budget(len(self.ids))

    async def catch_up(self, timeout: float) -> None:
        """Hand the waiting tokens to a slow client as it makes room for them."""
        while self._waiting:
            try:
                async with asyncio.timeout(timeout):
                    await self._sink.drained()
            except TimeoutError:
                raise ApiError(408, "slow_reader", f"The client read nothing for {timeout:g} s.") from None
            self._parse_within_budget(min(self.state.tokens + _CATCH_UP_TOKENS, len(self.ids)))
            self._waiting = self.state.tokens < len(self.ids) and not self.state.finished
            if self._waiting:  # otherwise new tokens could start a second catch-up beside this one
                await asyncio.sleep(0)
        if self.state.finished:
            self._interrupt("stop_string")

    def parse_to(self, count: int) -> None:
        state, count = self.state, min(count, len(self.ids))
        if self._logprobs is None:
            self._write(state.feed(self.ids[state.tokens : count].tolist()))
            return
        events: list[AnswerEvent] = []
        while (position := state.tokens) < count and not state.finished:
            thought = state.reasoning_tokens
            caused = state.feed([self.ids[position]])
            if position < len(self._logprobs) and not (
                self._hides_reasoning and state.reasoning_tokens > thought
            ):
                self._logprobs[position].token = self.ids[position]
                events.append(self._logprobs[position])
            events += caused
        self._write(events)

    def finish(self, cut: bool) -> None:
        if self.state.finished:  # a stop string ended it, and the parser has said so
            self.finish_reason = "stop"
            return
        *held, last = self.state.finish(cut)
        assert isinstance(last, Finish)
        self.finish_reason = last.reason
        self._write(held if last.reason == "unmet" else [*held, last])

    def rewind(self, count: int) -> bool:
        """Go back to after `count` tokens, unless the client has been given something from later ones."""
        rewrite = self.written_through > count
        if rewrite and not self._sink.retract(self._index):
            if not count or self._causes_events_after(count):
                return False
            rewrite, self.written_through = False, count
        self._truncate(count)
        self.state = self._fresh_state()
        if rewrite:
            self.written_through, self.calls = 0, CallLog()
            self.parse_to(count)
        else:
            self.state.feed(self.ids.tolist())
        return True

    def drop_unmatched_logprobs(self) -> None:
        """They come before their tokens, which a discarded leg never delivers."""
        self._truncate(len(self.ids))

    def _fresh_state(self) -> ChoiceState:
        state = self._new_state()
        state.engine_defers = self.state.engine_defers
        state.limit_thought(self.state.thinking_budget)
        return state

    def _causes_events_after(self, count: int) -> bool:
        """A frame may straddle `count`, with all of its events from the tokens before."""
        if self._logprobs is not None:
            return True
        state = self._fresh_state()
        state.feed(self.ids[:count].tolist())
        return bool(state.feed(self.ids[count : self.written_through].tolist()))

    def _truncate(self, count: int) -> None:
        del self.ids[count:]
        if self._logprobs is not None:
            del self._logprobs[count:]

    def _parse_within_budget(self, count: int) -> None:
        state = self.state
        while (budget := self._budget) is not None:
            # With no room for the closer, `max_tokens` ends the thought instead.
            if state.thinking is Thinking.CLOSED or state.tokens + len(self._closer) > self._max_tokens:
                self._budget = None
            elif state.thinking is Thinking.OPEN and state.reasoning_tokens >= budget:
                self._close_thought()
                return
            elif state.tokens == count or state.finished:
                return
            else:
                self.parse_to(min(state.tokens + max(budget - state.reasoning_tokens, 1), count))
        self.parse_to(count)

    def _close_thought(self) -> None:
        self._budget = None
        self.state.limit_thought(0)
        self._truncate(self.state.tokens)
        self.ids.extend(self._closer)
        self.take_logprobs([wire.TokenLogprob()] * len(self._closer))
        self.parse_to(len(self.ids))
        self._interrupt("budget")

    def _write(self, events: Sequence[AnswerEvent]) -> None:
        if self._hides_reasoning:
            events = [event for event in events if not isinstance(event, Reasoning)]
        if events:
            self.written_through = self.state.tokens
            self._sink.write(self._index, events)
            self.calls.note(events)

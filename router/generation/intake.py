"""Takes one attempt's tokens from the link. While the client reads too slowly, they wait here as ids."""

import asyncio
from collections.abc import Sequence

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.errors import ApiError
from thinkrelay.router.generation.failure_policy import Outcome
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.generation.thinking_budget import ThinkingBudget
from thinkrelay.router.generation.transcript import Transcript

_CATCH_UP_TOKENS = 2048  # So many are parsed between two turns of the event loop.
_CATCH_UP_LOGPROBS = 64


class Intake:
    def __init__(self, transcript: Transcript, budget: ThinkingBudget, reader_timeout: float) -> None:
        self._transcript, self._budget, self._reader_timeout = transcript, budget, reader_timeout
        self._log, self._state, self._delivery = transcript.log, transcript.state, transcript.delivery
        # The attempt waits for this. Its workers, its timers or this intake settle it, whichever is first.
        self.outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self.stopped_for: Outcome | None = None
        self._waiting = False
        self._catching_up: asyncio.Task[None] | None = None

    @property
    def received(self) -> int:
        return len(self._log.ids)

    def begin(self) -> None:
        self._delivery.sink.begin()

    def take(self, ids: list[int]) -> None:
        """This is the hot path, with no await between a frame and the socket."""
        if self.stopped_for:
            return
        log, state, delivery = self._log, self._state, self._delivery
        log.ids.fromlist(ids)
        if self._waiting:
            return
        if delivery.sink.congested:
            self._waiting = True
            self._catching_up = asyncio.create_task(self._catch_up())
        elif self._budget.tokens is not None:
            if self._budget.parse_to(len(log.ids)):
                self._stop(Outcome.BUDGET)
        elif log.logprobs is not None:
            self._transcript.parse_to(len(log.ids))
        elif events := state.feed(ids):
            delivery.write(events, state.tokens)
        if state.finished:
            self._stop(Outcome.STOP_STRING)

    def take_logprobs(self, entries: Sequence[wire.TokenLogprob]) -> None:
        if not self.stopped_for:
            self._log.add_logprobs(entries)

    async def caught_up(self) -> None:
        """Return once the parser has read every token. Raises `ApiError` if the client stays stalled."""
        if self._catching_up:
            await self._catching_up

    def close(self) -> None:
        if self._catching_up and not self._catching_up.cancel() and not self._catching_up.cancelled():
            self._catching_up.exception()  # Reading it keeps asyncio from logging it.

    async def _catch_up(self) -> None:
        """Hand the waiting tokens to a slow client as it makes room for them."""
        state, step = self._state, _CATCH_UP_TOKENS if self._log.logprobs is None else _CATCH_UP_LOGPROBS
        try:
            while self._waiting:
                await self._wait_for_room()
                if self._budget.parse_to(min(state.tokens + step, self.received)):
                    self._stop(Outcome.BUDGET)
                self._waiting = state.tokens < self.received and not state.finished
                if self._waiting:  # Yielding after the last slice would let a second catch-up start.
                    await asyncio.sleep(0)
        except Exception:
            self._stop(Outcome.SLOW_READER)
            raise
        if state.finished:
            self._stop(Outcome.STOP_STRING)

    async def _wait_for_room(self) -> None:
        timeout = self._reader_timeout
        try:
            async with asyncio.timeout(timeout):
                await self._delivery.sink.drained()
        except TimeoutError:
            raise ApiError(408, "slow_reader", f"The client read nothing for {timeout:g} s.") from None

    def _stop(self, why: Outcome) -> None:
        self.stopped_for = self.stopped_for or why
        if not self.outcome.done():
            self.outcome.set_result(why)


class StoppingIntake(Intake):
    """Ends the answer at a stop token itself, since under `ignore_eos` most engines ignore those too."""

    def __init__(
        self, transcript: Transcript, budget: ThinkingBudget, reader_timeout: float, stop_ids: frozenset[int]
    ) -> None:
        super().__init__(transcript, budget, reader_timeout)
        self._stop_ids, self._met = stop_ids, False

    def take(self, ids: list[int]) -> None:
        if self._met:
            return
        end = next((count for count, token in enumerate(ids, 1) if token in self._stop_ids), None)
        self._met = end is not None
        super().take(ids[:end])
        if self._met and not self.outcome.done():
            self.outcome.set_result(Outcome.STOP)


class HoldingIntake(Intake):
    """Leaves the tokens unparsed, since the prompt's logprobs come after them and must be sent before."""

    def take(self, ids: list[int]) -> None:
        self._log.ids.fromlist(ids)


def intake_for(plan: Plan, transcript: Transcript, budget: ThinkingBudget, reader_timeout: float) -> Intake:
    if transcript.awaits_scores:
        return HoldingIntake(transcript, budget, reader_timeout)
    if plan.request.sampling.ignore_eos and plan.stop_ids:
        return StoppingIntake(transcript, budget, reader_timeout, plan.stop_ids)
    return Intake(transcript, budget, reader_timeout)

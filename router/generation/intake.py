"""Takes one attempt's tokens from the link. While the client reads too slowly, they wait here as ids."""

import asyncio
from collections.abc import Sequence

from thinkrelay.parsers import ClosingCause
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.errors import ApiError
from thinkrelay.router.generation.failure_policy import Outcome
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.generation.thought_closer import ThoughtCloser
from thinkrelay.router.generation.transcript import Transcript

_CATCH_UP_TOKENS = 2048  # So many are parsed between two turns of the event loop.
_CATCH_UP_LOGPROBS = 64


class UnknownToken(Exception):
    """A worker sent an id that the model cannot write."""

    def __init__(self, token: int) -> None:
        super().__init__(f"token {token} is not in the model's vocabulary")
        self.token = token


class Intake:
    """It enforces the token limit, the stop tokens and the vocabulary itself, and trusts no engine to."""

    def __init__(self, plan: Plan, transcript: Transcript, closer: ThoughtCloser, reader_timeout: float):
        self._stop_ids, self._id_limit = plan.stop_ids, plan.model.embedding_size
        self._max_tokens = transcript.max_tokens  # A stop token lowers this to its own place.
        self._transcript, self._closer, self._reader_timeout = transcript, closer, reader_timeout
        self._log, self._state, self._delivery = transcript.log, transcript.state, transcript.delivery
        # The attempt waits for this. Its workers, its timers or this intake settle it, whichever is first.
        self.outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self.stopped_for: Outcome | None = None
        self.met_stop_token = False
        self._next_check = closer.next_check()
        self._waiting = False
        self._catching_up: asyncio.Task[None] | None = None

    @property
    def received(self) -> int:
        return len(self._log.ids)

    def begin(self) -> None:
        self._max_tokens = self._transcript.max_tokens  # The images' length is known only now.
        self._delivery.sink.begin()

    def take(self, ids: list[int]) -> None:
        """Log, parse and send a frame's tokens, with no await: the hot path. Raises `UnknownToken`."""
        if self.stopped_for:
            return
        log, state, delivery = self._log, self._state, self._delivery
        if len(log.ids) + len(ids) > self._max_tokens:
            self._take_overrun(ids)
            return
        for token in ids:
            if token in self._stop_ids:
                self._max_tokens, self.met_stop_token = len(log.ids) + ids.index(token) + 1, True
                if len(log.ids) + len(ids) > self._max_tokens:
                    self._take_overrun(ids)
                    return
            elif token >= self._id_limit:
                raise UnknownToken(token)
        log.ids.fromlist(ids)
        if self._waiting:
            return
        if delivery.sink.congested:
            self._waiting = True
            self._catching_up = asyncio.create_task(self._catch_up())
        elif len(log.ids) >= self._next_check:
            self._parse_and_check(len(log.ids))
        elif log.logprobs is not None:
            self._transcript.parse_to(len(log.ids))
        elif events := state.feed(ids):
            delivery.write(events, state.tokens)
        if state.finished:
            self._stop(Outcome.STOP_STRING)

    def _parse_and_check(self, count: int) -> None:
        """Parse up to `count`, and end the attempt if the router closes the thought on the way."""
        if cause := self._closer.parse_to(count):
            self._stop(Outcome.BUDGET if cause is ClosingCause.BUDGET else Outcome.LOOP)
        self._next_check = self._closer.next_check()

    def _take_overrun(self, ids: list[int]) -> None:
        """Take what fits of tokens that go past the answer's end, and end the attempt."""
        if (room := self._max_tokens - self.received) > 0:
            self.take(ids[:room])
        if not self.outcome.done():
            self.outcome.set_result(Outcome.STOP if self.met_stop_token else Outcome.LENGTH)

    def take_logprobs(self, entries: Sequence[wire.TokenLogprob]) -> None:
        """Log the logprobs of the tokens that come next. Raises `UnknownToken`."""
        if not self.stopped_for:
            entries = entries[:]  # Slices of protobuf's lists are far cheaper than their iterators.
            for entry in entries:
                self._require_known(entry.top_tokens[:])
            self._log.add_logprobs(entries)

    def _require_known(self, ids: Sequence[int]) -> None:
        if ids and (highest := max(ids)) >= self._id_limit:
            raise UnknownToken(highest)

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
                self._parse_and_check(min(state.tokens + step, self.received))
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
            problem = f"The client read nothing for {timeout:g} s (the router's --reader-timeout)."
            raise ApiError(408, "slow_reader", problem) from None

    def _stop(self, why: Outcome) -> None:
        self.stopped_for = self.stopped_for or why
        if not self.outcome.done():
            self.outcome.set_result(why)


class HoldingIntake(Intake):
    """Leaves the tokens unparsed, since the prompt's logprobs come after them and must be sent before."""

    def take(self, ids: list[int]) -> None:
        self._require_known(ids)
        self._log.ids.fromlist(ids)

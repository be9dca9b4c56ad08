"""The shim's end of a link: what it has to tell one router, gathered into frames."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence

from thinkrelay.proto import relay_pb2 as wire

# A frame costs both ends far more than a token does. uvloop fires this after anything up to 2 ms, since each
# wake-up starts its wait afresh, so there is no room for a second timer.
GATHER_SECONDS = 0.001
# Of the tokens that nobody streams, so many leave at a time, which a router parses in a few milliseconds.
RELEASED_TOKENS = 2048
# They leave so often, and whenever so many wait. So none waits for more than about eight seconds.
HOLD_SECONDS, MOST_HELD_TOKENS = 1.0, 4 * RELEASED_TOKENS


class Outbox:
    def __init__(self) -> None:
        self._frame = wire.LinkResponse()
        self._tokens: defaultdict[int, list[int]] = defaultdict(list)
        self._ahead: list[
            wire.LinkResponse
        ] = []  # These go first, since a frame's fields have a fixed order.
        self._held: defaultdict[int, tuple[list[int], list[wire.TokenLogprob]]] = defaultdict(
            lambda: ([], [])
        )
        self._held_count = 0
        self._hold_timer: asyncio.TimerHandle | None = None
        self._training = False, ""  # The last status said this of the pause and the weights.
        self._due = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._loop = asyncio.get_running_loop()

    def tokens(self, leg: int, ids: Sequence[int], logprobs: Sequence[wire.TokenLogprob]) -> None:
        if logprobs:
            self._frame.logprobs.add(leg=leg, entries=logprobs)
        self._tokens[leg] += ids
        if self._timer is None:
            self._timer = self._loop.call_later(GATHER_SECONDS, self._due.set)

    def hold(self, leg: int, ids: Sequence[int], logprobs: Sequence[wire.TokenLogprob]) -> None:
        """Like `tokens`, for those that can wait. They still arrive before their leg's end."""
        held_ids, held_logprobs = self._held[leg]
        held_ids += ids
        held_logprobs += logprobs
        self._held_count += len(ids)
        if self._held_count >= MOST_HELD_TOKENS:
            self._release_oldest()
        elif self._hold_timer is None:
            self._hold_timer = self._loop.call_later(HOLD_SECONDS, self._release_oldest)

    def _release_oldest(self) -> None:
        """Release a few legs whole, since a router pays far more for each leg in a frame than for a token."""
        kept = max(self._held_count - RELEASED_TOKENS, 0)
        while self._held_count > kept:
            self._release(next(iter(self._held)))
        if self._hold_timer:
            self._hold_timer.cancel()
        self._hold_timer = self._loop.call_later(HOLD_SECONDS, self._release_oldest) if self._held else None

    def _release(self, leg: int) -> None:
        if held := self._held.pop(leg, None):
            self._held_count -= len(held[0])
            self.tokens(leg, *held)

    def expansion(self, leg: int, added_tokens: int, prompt: wire.ExpandedPrompt | None) -> None:
        expansion = wire.LegExpansion(leg=leg, added_tokens=added_tokens, prompt=prompt)
        self._ahead.append(wire.LinkResponse(expansions=[expansion]))
        self.flush()

    def hand_off(self, leg: int, hand_off: wire.HandOff) -> None:
        self._frame.hand_offs.add(leg=leg, hand_off=hand_off)
        self.flush()

    def end(self, end: wire.End) -> None:
        self._release(end.leg)
        self._frame.ends.append(end)
        self.flush()

    def status(self, status: wire.Status) -> None:
        before, self._training = self._training, (status.paused, status.weight_version)
        if self._held and self._training != before:  # The router must count them for the earlier weights.
            for leg in list(self._held):
                self._release(leg)
            self._ahead.append(self._take_frame())
        self._frame.status.CopyFrom(status)
        self.flush()

    def engine_metrics(self, metrics: wire.EngineMetrics) -> None:
        self._frame.engine_metrics.CopyFrom(metrics)
        self._frame.engine_metrics.SetInParent()
        self.flush()

    def cached(self, prompts: Iterable[wire.CachedPrompt]) -> None:
        """Add these to the next frame, without bringing it forward."""
        self._frame.cached.extend(prompts)

    def flush(self) -> None:
        """Send without gathering."""
        self._due.set()

    async def send_frames(self, write: Callable[[wire.LinkResponse], Awaitable[None]]) -> None:
        """Write frames until cancelled. While a write waits on a slow router, the next frame grows."""
        while True:
            await self._due.wait()
            while self._ahead:
                await write(self._ahead.pop(0))
            await write(self._take_frame())

    def _take_frame(self) -> wire.LinkResponse:
        self._due.clear()
        if self._timer:
            self._timer.cancel()
            self._timer = None
        frame, self._frame = self._frame, wire.LinkResponse()
        tokens, self._tokens = self._tokens, defaultdict(list)
        frame.legs.extend(tokens)
        frame.counts.extend(map(len, tokens.values()))
        frame.tokens.extend([token for ids in tokens.values() for token in ids])
        return frame

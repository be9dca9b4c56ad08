"""The shim's end of a link: what it has to tell one router, gathered into frames."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence

from thinkrelay.proto import relay_pb2 as wire

# A frame costs both ends far more than a token does. uvloop fires this after anything up to 2 ms, since each
# wake-up starts its wait afresh, so there is no room for a second timer.
GATHER_SECONDS = 0.001


class Outbox:
    def __init__(self) -> None:
        self._frame = wire.LinkResponse()
        self._tokens: defaultdict[int, list[int]] = defaultdict(list)
        self._expansions: list[wire.LegExpansion] = []
        self._due = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._loop = asyncio.get_running_loop()

    def tokens(self, leg: int, ids: Sequence[int]) -> None:
        self._tokens[leg] += ids
        if self._timer is None:
            self._timer = self._loop.call_later(GATHER_SECONDS, self._due.set)

    def logprobs(self, leg: int, entries: Sequence[wire.TokenLogprob]) -> None:
        self._frame.logprobs.add(leg=leg, entries=entries)

    def expansion(self, leg: int, added_tokens: int) -> None:
        self._expansions.append(wire.LegExpansion(leg=leg, added_tokens=added_tokens))
        self.flush()

    def hand_off(self, leg: int, hand_off: wire.HandOff) -> None:
        self._frame.hand_offs.add(leg=leg, hand_off=hand_off)
        self.flush()

    def end(self, end: wire.End) -> None:
        self._frame.ends.append(end)
        self.flush()

    def status(self, status: wire.Status) -> None:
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
            while self._expansions:  # In one frame with their legs' tokens, they would apply too late.
                expansions, self._expansions = self._expansions, []
                await write(wire.LinkResponse(expansions=expansions))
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

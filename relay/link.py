"""The router's end of a link: one gRPC stream to a shim, kept up, that carries many legs."""

import asyncio
import itertools
from collections.abc import Callable, Sequence
from typing import Protocol

import grpc

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.proto.relay_pb2_grpc import RelayServiceStub
from thinkrelay.relay.security import LinkSecurity

RECONNECT_SECONDS = (0.05, 0.1, 0.25, 0.5)
SILENT_SECONDS = 5  # a shim speaks every second
_FRAME_BYTES = 2**20  # a frame takes no further start past this size

_Call = grpc.aio.StreamStreamCall[wire.LinkRequest, wire.LinkResponse]


class Leg:
    """One engine request. The link calls these from its reader, so none may block."""

    __slots__ = ("frames_before", "id", "on_end", "on_fault", "on_hand_off", "on_logprobs", "on_tokens")

    def __init__(
        self,
        on_tokens: Callable[[list[int]], None],
        on_logprobs: Callable[[Sequence[wire.TokenLogprob]], None],
        on_hand_off: Callable[[wire.HandOff], None],
        on_end: Callable[[wire.End], None],
        on_fault: Callable[[Exception], None],
    ) -> None:
        self.on_tokens, self.on_logprobs, self.on_hand_off = on_tokens, on_logprobs, on_hand_off
        self.on_end, self.on_fault = on_end, on_fault
        self.id = self.frames_before = 0


class LinkWatcher(Protocol):
    def reported(self, status: wire.Status) -> None: ...
    def adopted(self, conversations: Sequence[int]) -> None: ...
    def lost(self, why: str) -> None: ...


class Link:
    def __init__(self, address: str, security: LinkSecurity, watcher: LinkWatcher) -> None:
        self._address, self._security, self._watcher = address, security, watcher
        self._legs: dict[int, Leg] = {}
        self._leg_ids = itertools.count(1)
        self._starts: dict[int, wire.Start] = {}
        self._cancels: list[int] = []
        self._releases: list[wire.HandOff] = []
        self._unsent = asyncio.Event()
        self._frames = 0
        self._up = False
        self._task = asyncio.create_task(self._keep_up())

    def start(self, start: wire.Start, leg: Leg) -> None:
        """Begin a leg. Unless it is cancelled, its `on_end` is called exactly once."""
        if not self._up:
            leg.on_end(wire.End(outcome=wire.OUTCOME_REFUSED, message="the link is down"))
            return
        start.leg = leg.id = next(self._leg_ids)
        leg.frames_before = self._frames
        self._legs[leg.id] = leg
        self._starts[leg.id] = start
        self._unsent.set()

    def cancel(self, leg: Leg) -> None:
        if self._legs.pop(leg.id, None) and self._starts.pop(leg.id, None) is None:
            self._cancels.append(leg.id)
            self._unsent.set()

    def release(self, hand_off: wire.HandOff) -> None:
        if self._up:
            self._releases.append(hand_off)
            self._unsent.set()

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        self._drop("the link was closed", silent=True)

    async def _keep_up(self) -> None:
        failures = 0
        while True:
            silent = False
            try:
                await self._connect()
                why = "the shim closed the link"
            except TimeoutError:
                why, silent = f"the shim was silent for {SILENT_SECONDS} s", True
            except grpc.aio.AioRpcError as error:
                why = error.details() or error.code().name
            failures = 0 if self._up else min(failures + 1, len(RECONNECT_SECONDS) - 1)
            self._drop(why, silent)
            await asyncio.sleep(RECONNECT_SECONDS[failures])

    async def _connect(self) -> None:
        async with self._security.channel(self._address) as channel:
            call = RelayServiceStub(channel).Link(metadata=self._security.metadata())  # type: ignore[no-untyped-call]
            reader = asyncio.create_task(self._read(call))
            writer = asyncio.create_task(self._write(call))
            try:
                await self._listen_for_silence(reader)
            finally:
                reader.cancel()
                writer.cancel()
                await asyncio.gather(reader, writer, return_exceptions=True)

    async def _listen_for_silence(self, reader: asyncio.Task[None]) -> None:
        # Silence is counted in turns of this loop, so that a pause of our own is not blamed on the shim.
        quiet = 0
        while quiet < SILENT_SECONDS:
            frames = self._frames
            await asyncio.wait([reader], timeout=1)
            if reader.done():
                return None if reader.cancelled() else reader.result()
            quiet = 0 if self._frames > frames else quiet + 1
        raise TimeoutError

    async def _write(self, call: _Call) -> None:
        while True:
            await self._unsent.wait()
            frame, size = wire.LinkRequest(cancels=self._cancels, releases=self._releases), 0
            self._cancels, self._releases = [], []
            while self._starts and size < _FRAME_BYTES:
                start = self._starts.pop(next(iter(self._starts)))
                size += start.ByteSize()
                frame.starts.append(start)
            if not self._starts:
                self._unsent.clear()
            await call.write(frame)

    async def _read(self, call: _Call) -> None:
        while isinstance(frame := await call.read(), wire.LinkResponse):
            self._frames += 1
            self._dispatch(frame)

    def _dispatch(self, frame: wire.LinkResponse) -> None:
        legs = self._legs
        for field, items in frame.ListFields():  # in the order of their numbers, and only those present
            match field.name:
                case "legs":
                    self._deliver(items[:], frame.counts[:], frame.tokens[:])
                case "status":
                    self._up = True
                    self._watcher.reported(items)
                case "hand_offs":
                    for item in items:
                        if leg := legs.get(item.leg):
                            _guarded(leg, leg.on_hand_off, item.hand_off)
                        else:  # cancelled while the record was on its way
                            self.release(item.hand_off)
                case "logprobs":
                    for item in items:
                        if leg := legs.get(item.leg):
                            _guarded(leg, leg.on_logprobs, item.entries)
                case "ends":
                    for end in items:
                        if leg := legs.pop(end.leg, None):
                            _guarded(leg, leg.on_end, end)
                case "adopted":
                    self._watcher.adopted(items)

    def _deliver(self, leg_ids: list[int], counts: list[int], tokens: list[int]) -> None:
        legs, end = self._legs, 0
        for leg_id, count in zip(leg_ids, counts, strict=False):
            start, end = end, end + count
            if leg := legs.get(leg_id):
                try:
                    leg.on_tokens(tokens[start:end])
                except Exception as error:  # ends that request, never the link
                    leg.on_fault(error)

    def _drop(self, why: str, silent: bool) -> None:
        self._up = False
        unsent, self._starts, self._cancels, self._releases = self._starts, {}, [], []
        self._watcher.lost(why)
        while self._legs:
            _, leg = self._legs.popitem()
            # A shim that had already gone quiet cannot have been brought down by this leg.
            unseen = leg.id in unsent or (silent and leg.frames_before == self._frames)
            outcome = wire.OUTCOME_REFUSED if unseen else wire.OUTCOME_CRASHED
            _guarded(leg, leg.on_end, wire.End(outcome=outcome, message=why))


def _guarded(leg: Leg, callback: Callable[..., None], argument: object) -> None:
    try:
        callback(argument)
    except Exception as error:
        leg.on_fault(error)

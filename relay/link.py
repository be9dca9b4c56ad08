"""The router's end of a link: one gRPC stream to a shim, kept up, that carries many legs."""

import asyncio
import itertools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from thinkrelay.net.grpc_client import Connection, Stream
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.security import LinkSecurity
from thinkrelay.relay.write_batch import WRITES

log = logging.getLogger(__name__)

RECONNECT_SECONDS = (0.05, 0.1, 0.25, 0.5)
SILENT_SECONDS = 5  # A shim speaks every second.
METRICS_SECONDS = 3  # A scrape waits so long for an engine's own metrics.
ROUTER_HEADER = "router-id"
_FRAME_BYTES = 2**20  # A frame takes no further start past this size.
_PATH = "/thinkrelay.relay.v1.RelayService/Link"


def shortest_pause(routers: int) -> float:
    """Return the least time between a shim's heartbeats, each of which costs a frame for every router."""
    return 0.025 * routers


def _ignore(_: object) -> None:
    pass


@dataclass(slots=True)
class Leg:
    """One engine request. The link calls these from its reader, so none may block."""

    on_end: Callable[[wire.End], None]
    on_fault: Callable[[Exception], None]
    on_tokens: Callable[[list[int]], None] = _ignore
    on_logprobs: Callable[[Sequence[wire.TokenLogprob]], None] = _ignore
    on_hand_off: Callable[[wire.HandOff], None] = _ignore
    on_expansion: Callable[[wire.LegExpansion], None] = _ignore  # It is told what the job's images added.
    id: int = 0
    frames_before: int = 0


class LinkWatcher(Protocol):
    def reported(self, status: wire.Status) -> None: ...
    def cached(self, prompts: Sequence[wire.CachedPrompt]) -> None: ...
    def lost(self, why: str) -> None: ...


class Link:
    def __init__(self, address: str, security: LinkSecurity, watcher: LinkWatcher, router_id: str) -> None:
        self._router_id = router_id
        self._address, self._security, self._watcher = address, security, watcher
        self._legs: dict[int, Leg] = {}
        self._leg_ids = itertools.count(1)
        self._starts: dict[int, wire.Start] = {}
        self._cancels: list[int] = []
        self._releases: list[wire.HandOff] = []
        self._loop = asyncio.get_running_loop()
        self._stream: tuple[Connection, Stream] | None = None
        self._sending: asyncio.Handle | None = None
        self._scrapes: set[asyncio.Future[wire.EngineMetrics]] = set()
        self._tokens: dict[int, list[int]] = {}  # These and the ends came with the read that is under way.
        self._ends: list[wire.End] = []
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
        self._send_soon()

    def cancel(self, leg: Leg) -> None:
        if self._legs.pop(leg.id, None) and self._starts.pop(leg.id, None) is None:
            self._cancels.append(leg.id)
            self._send_soon()

    def taken(self, leg: Leg) -> None:
        """Tell the shim that decode has read this leg's hand-off, so that a drain need not wait for it."""
        if self._up:
            self._cancels.append(leg.id)  # It goes with the next frame, or at the next heartbeat.

    def release(self, hand_off: wire.HandOff) -> None:
        if self._up:
            self._releases.append(hand_off)
            self._send_soon()

    async def engine_metrics(self) -> wire.EngineMetrics:
        """Ask for the engine's own metrics, labelled with this address. There are none if they come late."""
        if not (self._up and self._stream) or self._stream[1].ended.done():
            return wire.EngineMetrics()
        connection, call = self._stream
        if not self._scrapes:
            connection.send(call, wire.LinkRequest(metrics_for=self._address).SerializeToString())
        self._scrapes.add(scrape := self._loop.create_future())
        try:
            await asyncio.wait([scrape], timeout=METRICS_SECONDS)
        finally:
            self._scrapes.discard(scrape)
        return scrape.result() if scrape.done() else wire.EngineMetrics()

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        self._drop("the link was closed", silent=True)

    async def _keep_up(self) -> None:
        failures = 0
        while True:
            silent = False
            try:
                why = await self._connect()
            except TimeoutError:
                why, silent = f"the shim was silent for {SILENT_SECONDS} s", True
            except (OSError, UnicodeError) as error:
                why = self._security.explain(error)
            except Exception as error:
                log.exception("the link to %s failed", self._address)
                why = f"the link failed ({type(error).__name__})"
            failures = 0 if self._up else min(failures + 1, len(RECONNECT_SECONDS) - 1)
            self._drop(why, silent)
            await asyncio.sleep(RECONNECT_SECONDS[failures])

    async def _connect(self) -> str:
        """Open the stream and serve it, and return why it ended."""
        tls, server_name = self._security.client_context(), self._security.server_name
        async with asyncio.timeout(SILENT_SECONDS):
            connection = await Connection.open(self._address, tls, server_name)
        try:
            headers = [*self._security.headers(), (ROUTER_HEADER, self._router_id)]
            connection.after_read = self._deliver
            call = connection.call(_PATH, headers, self._receive)
            self._stream = connection, call
            return await self._listen_for_silence(call)
        finally:
            connection.close()

    async def _listen_for_silence(self, call: Stream) -> str:
        # Silence is counted in turns of this loop, so that a pause of our own is not blamed on the shim.
        quiet = 0
        while quiet < SILENT_SECONDS:
            frames = self._frames
            await asyncio.wait([call.ended], timeout=1)
            if call.ended.done():
                return call.ended.result().details or "the shim ended the link"
            quiet = 0 if self._frames > frames else quiet + 1
        raise TimeoutError

    def _send_soon(self) -> None:
        """Send one frame with all that is asked for in this turn of the event loop."""
        self._sending = self._sending or self._loop.call_soon(self._send)

    def _send(self) -> None:
        self._sending = None
        if not (self._up and self._stream):
            return
        connection, call = self._stream
        if call.ended.done():
            return
        frame, size = wire.LinkRequest(cancels=self._cancels, releases=self._releases), 0
        for start in self._starts.values():
            if frame.starts:  # Measuring serialises a start, so the last is never measured.
                size += frame.starts[-1].ByteSize()
            if size > _FRAME_BYTES:
                connection.send(call, frame.SerializeToString())
                frame, size = wire.LinkRequest(), 0
            frame.starts.append(start)
        self._starts, self._cancels, self._releases = {}, [], []
        connection.send(call, frame.SerializeToString())

    def _receive(self, message: bytes) -> None:
        self._frames += 1
        frame = wire.LinkResponse.FromString(message)
        legs = self._legs
        for field, items in frame.ListFields():  # Fields come in the order of their numbers.
            match field.name:
                case "legs":
                    self._gather(items[:], frame.counts[:], frame.tokens[:])
                case "status":
                    self._deliver()  # It may tell of weights that did not write the earlier tokens.
                    self._up = True
                    self._watcher.reported(items)
                    if self._cancels:
                        self._send_soon()
                case "hand_offs":
                    for item in items:
                        if leg := legs.get(item.leg):
                            _guarded(leg, leg.on_hand_off, item.hand_off)
                        else:  # The leg was cancelled while the record was on its way.
                            self.release(item.hand_off)
                case "logprobs":
                    for item in items:
                        if leg := legs.get(item.leg):
                            _guarded(leg, leg.on_logprobs, item.entries)
                case "ends":
                    self._ends += items
                case "cached":
                    self._watcher.cached(items)
                case "engine_metrics":
                    while self._scrapes:
                        self._scrapes.pop().set_result(items)
                case "expansions":
                    for item in items:
                        if leg := legs.get(item.leg):
                            _guarded(leg, leg.on_expansion, item)

    def _gather(self, leg_ids: list[int], counts: list[int], tokens: list[int]) -> None:
        """Join each leg's tokens. A router that is behind reads many frames at once, and so catches up."""
        gathered, end = self._tokens, 0
        for leg_id, count in zip(leg_ids, counts, strict=False):
            start, end = end, end + count
            if leg_id in gathered:
                gathered[leg_id] += tokens[start:end]
            else:
                gathered[leg_id] = tokens[start:end]

    def _deliver(self) -> None:
        legs, tokens, ends = self._legs, self._tokens, self._ends
        self._tokens, self._ends = {}, []
        WRITES.begin()
        try:
            for leg_id, ids in tokens.items():
                if leg := legs.get(leg_id):
                    try:
                        leg.on_tokens(ids)
                    except Exception as error:  # This ends that request, and never the link.
                        leg.on_fault(error)
        finally:
            WRITES.flush()
        for end in ends:
            if leg := legs.pop(end.leg, None):
                _guarded(leg, leg.on_end, end)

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

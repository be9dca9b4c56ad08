"""A shim: it serves routers' links from one engine, reports its health, and drains."""

import asyncio
import bisect
import contextlib
import logging
import secrets
import time
from collections.abc import AsyncIterator, Coroutine
from dataclasses import dataclass, field
from functools import partial

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from thinkrelay.engines.protocol import Ending, Engine, EngineError
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.proto import relay_pb2_grpc
from thinkrelay.relay.handoff import VERSION, command_name, describe, outcome_name, role_name
from thinkrelay.relay.link import ROUTER_HEADER, shortest_pause
from thinkrelay.relay.security import SERVER_OPTIONS, LinkSecurity, listen
from thinkrelay.telemetry import logs
from thinkrelay.telemetry.context import TraceContext
from thinkrelay.telemetry.tracing import ERROR_TYPE, Attributes, Span, Tracer, relayed
from thinkrelay.worker.engine_metrics import read_metrics
from thinkrelay.worker.health import EngineHealth
from thinkrelay.worker.ledger import Ledger
from thinkrelay.worker.role import Assignment, Role, prefilled
from thinkrelay.worker.session import Session

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 1.0
QUIET_SECONDS = 0.3  # A drain waits so long for work that was sent before the routers heard of it.
# Anyone may connect to the health port, so it reads only small messages.
_HEALTH_SERVER_OPTIONS = [*(dict(SERVER_OPTIONS) | {"grpc.max_receive_message_length": 2**10}).items()]


@dataclass(frozen=True)
class ShimConfig:
    role: Role
    tokenizer: str  # This is the tokenizer's fingerprint.
    address: str
    link: LinkSecurity = field(default_factory=LinkSecurity)
    engine_timeout: float = 10
    drain_timeout: float = 300
    tracer: Tracer = field(default_factory=Tracer)
    model_name: str = ""  # This is the served model that the worker is for, if its user said.
    shape: wire.Shape = field(default_factory=wire.Shape)
    health_address: str | None = None  # Probes have no certificate, so gRPC health is also served here.


async def serve_shim(engine: Engine, config: ShimConfig, stop: asyncio.Event | None = None) -> None:
    """Serve until cancelled, or drain once `stop` is set. Raises `EngineError` for a misconfigured engine."""
    await _Shim(engine, config).run(stop or asyncio.Event())


class _Shim(relay_pb2_grpc.RelayServiceServicer):
    def __init__(self, engine: Engine, config: ShimConfig) -> None:
        self._engine, self._config = engine, config
        self._serve = partial(_serve_traced, config.role, config.tracer)
        self._health = EngineHealth(
            engine, config.shape, config.engine_timeout, self._legs, self._announce, self._abandon_hung_engine
        )
        self._sessions: set[Session] = set()
        self._ledger, self._beat_early = Ledger(), asyncio.Event()
        self._errands: set[asyncio.Task[None]] = set()
        self._draining = False
        self._announced_version = ""
        self._instance = secrets.randbits(64)
        self._probes = health.aio.HealthServicer()
        self._server = grpc.aio.server(options=SERVER_OPTIONS)
        relay_pb2_grpc.add_RelayServiceServicer_to_server(self, self._server)  # type: ignore[no-untyped-call]

    async def run(self, stop: asyncio.Event) -> None:
        listen(self._server, self._config.address, self._config.link.server_credentials())
        servers = [self._server]
        if self._config.health_address:
            servers.append(grpc.aio.server(options=_HEALTH_SERVER_OPTIONS))
            listen(servers[-1], self._config.health_address, None)
        log.info("%s shim listening on %s", command_name(self._config.role.kind), self._config.address)
        for server in servers:
            health_pb2_grpc.add_HealthServicer_to_server(self._probes, server)
            await server.start()
        watches = (self._health.watch(), self._health.training.watch(), self._beat())
        duties = [asyncio.create_task(duty) for duty in watches]
        drained = asyncio.create_task(self._drain(stop, self._config.drain_timeout))
        try:
            done, _ = await asyncio.wait([*duties, drained], return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            for task in (*duties, drained):
                task.cancel()
            for server in servers:
                await server.stop(0.1)
            await self._engine.close()

    async def Link(
        self,
        frames: AsyncIterator[wire.LinkRequest],
        context: grpc.aio.ServicerContext[wire.LinkRequest, wire.LinkResponse],
    ) -> None:
        headers = dict(iter(context.invocation_metadata() or ()))
        if not self._config.link.admits(headers):
            await context.abort(
                grpc.StatusCode.UNAUTHENTICATED, "the router's --link-secret is not this shim's"
            )
        router_id = str(headers.get(ROUTER_HEADER, ""))
        session = Session(
            router_id, self._serve, self._engine, self._health, self._config.tokenizer, self._load_changed
        )
        self._sessions.add(session)
        self._announce(only=session)
        session.outbox.cached(self._ledger.cached())
        sender = asyncio.create_task(session.outbox.send_frames(context.write))
        try:
            async for frame in frames:
                self._receive(session, frame)
        finally:
            self._sessions.remove(session)
            session.abort_all(wire.OUTCOME_REFUSED, "the link ended")
            if not sender.cancel() and not sender.cancelled():
                sender.exception()  # A write failed because the router has gone.

    def _receive(self, session: Session, frame: wire.LinkRequest) -> None:
        for start in frame.starts:
            session.start(start, entry := self._ledger.enter(start))
            if start.blocks and entry.rank:
                for other in self._sessions - {session}:
                    other.outbox.cached([wire.CachedPrompt(rank=entry.rank.number, blocks=start.blocks)])
        for leg in frame.cancels:
            session.cancel(leg)
        for hand_off in frame.releases:
            session.unread.released(hand_off)
            self._run_errand(self._release(hand_off))
        if frame.metrics_for:
            self._run_errand(self._send_metrics(session, frame.metrics_for))

    def _run_errand(self, errand: Coroutine[None, None, None]) -> None:
        self._errands.add(task := asyncio.create_task(errand))
        task.add_done_callback(self._errands.discard)

    async def _send_metrics(self, session: Session, worker: str) -> None:
        session.outbox.engine_metrics(await read_metrics(self._engine, worker))

    async def _release(self, hand_off: wire.HandOff) -> None:
        capabilities = self._health.capabilities
        if capabilities is None or capabilities.kv_protocol != hand_off.kv_protocol:
            return
        try:
            await self._engine.release(prefilled(hand_off))
        except EngineError as error:
            log.info("an unused hand-off is left to its lease: %s", error)

    def _status(self, session: Session, ranks: list[wire.RankLoad], routers: list[str]) -> wire.Status:
        return wire.Status(
            version=VERSION,
            role=self._config.role.kind,
            tokenizer=self._config.tokenizer,
            capabilities=self._health.capabilities,
            problem=self._health.problem,
            draining=self._draining,
            load=self._health.outside_load + self._legs(),
            own_load=len(session.legs),
            instance=self._instance,
            engine_load=None if self._health.problem else self._health.load,
            ranks=ranks,
            routers=len(routers),
            router_index=bisect.bisect_left(routers, session.router_id),
            model_name=self._config.model_name,
            paused=self._health.training.paused,
            weight_version=self._health.training.version,
        )

    def _legs(self) -> int:
        return sum(len(session.legs) for session in self._sessions)

    def _unread(self) -> int:
        return sum(len(session.unread) for session in self._sessions)

    def _announce(self, only: Session | None = None) -> None:
        self._ledger.fit(self._health.load)
        version = self._health.training.version
        if self._health.problem or version != self._announced_version:  # It may be a new engine, or weights.
            self._ledger.forget_caches()
        self._announced_version = version
        loads = self._ledger.loads({session: session.entries.values() for session in self._sessions})
        routers = sorted({session.router_id for session in self._sessions})
        for session in [only] if only else self._sessions:
            session.outbox.status(self._status(session, loads[session], routers))

    def _load_changed(self) -> None:
        if len(self._sessions) > 1:  # A lone router counts the load itself.
            self._beat_early.set()

    def _abandon_hung_engine(self) -> None:
        for session in self._sessions:
            session.abort_all(wire.OUTCOME_CRASHED, self._health.problem)

    async def _beat(self) -> None:
        answers = health_pb2.HealthCheckResponse
        while True:
            self._beat_early.clear()
            self._announce()
            ready = not (self._health.problem or self._draining)
            await self._probes.set("", answers.SERVING if ready else answers.NOT_SERVING)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT_SECONDS):
                    await asyncio.sleep(shortest_pause(len(self._sessions)))
                    await self._beat_early.wait()

    async def _drain(self, stop: asyncio.Event, timeout: float) -> None:
        await stop.wait()
        log.info("draining %d requests and %d unread hand-offs", self._legs(), self._unread())
        self._draining = True
        self._announce()
        began = busy_at = time.monotonic()
        while self._sessions and (now := time.monotonic()) < min(began + timeout, busy_at + QUIET_SECONDS):
            busy_at = now if self._legs() or self._unread() else busy_at
            await asyncio.sleep(0.02)
        for session in self._sessions:  # Routers move these to other workers.
            session.abort_all(wire.OUTCOME_REFUSED, "the worker is shutting down")
        await asyncio.sleep(0.05)


async def _serve_traced(role: Role, tracer: Tracer, leg: Assignment) -> Ending:
    """Give the leg one span, between the router's and the engine's."""
    start, began = leg.start, time.time()
    parent = TraceContext.parse(start.traceparent)
    own = tracer.follow(parent)
    start.traceparent = own.traceparent  # The engine's spans go below this one.
    logs.bind(start.job.id.rsplit("-", 3)[0], own)
    outcome = "cancelled"
    try:
        ending = await role.serve(leg)
        outcome = "length" if ending.cut else "stop"
        return ending
    except Exception as error:
        outcome = outcome_name(error.outcome) if isinstance(error, EngineError) else "failed"
        raise
    finally:
        failed = outcome not in ("stop", "length", "cancelled", "aborted")
        fields = {"job": start.job.id, "outcome": outcome}
        log.log(logging.INFO if failed else logging.DEBUG, "leg ended", extra={"fields": fields})
        if own.recorded:
            attributes: Attributes = {
                "thinkrelay.job": start.job.id,
                "thinkrelay.engine": leg.capabilities.engine,
                "thinkrelay.outcome": outcome,
                **({ERROR_TYPE: outcome} if failed else {}),
            }
            name = f"thinkrelay.shim.{role_name(role.kind)}"
            span = Span(name, own, parent, began, time.time(), attributes, kind="server")
            if start.HasField("hand_off") and tracer.most_events:
                span.events = [("thinkrelay.relayed", began, relayed(describe(start.hand_off)))]
            tracer.export([span])

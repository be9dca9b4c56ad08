"""The gRPC server: its services, its port and its drain."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_reflection.v1alpha import reflection

from thinkrelay.relay.security import listen
from thinkrelay.router.admission.keys import Keys
from thinkrelay.router.api.certificate import Certificate
from thinkrelay.router.api.connections import share_of_files
from thinkrelay.router.api.rpc.chat import CHAT
from thinkrelay.router.api.rpc.parser import PARSER_METHODS
from thinkrelay.router.api.services import Services
from thinkrelay.router.fair_queue import FairQueue
from thinkrelay.router.served_model import ServedModels

CHAT_SERVICE = "thinkrelay.v1.ChatService"
PARSER_SERVICE = "thinkrelay.v1.ParserService"

_READING_AT_ONCE = 2
_OPTIONS = [
    # A call that is not being read can send no more than this ahead.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 2**19),
    ("grpc.so_reuseport", 0),  # Otherwise two routers could share a port unnoticed.
    # grpcio takes up one call a turn of the loop, and by default cancels one that has waited 30 s for that.
    ("grpc.server_max_unrequested_time_in_server", 3600),
    # A client that is frozen or cut off sends no reset, and would keep its engines busy.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.max_connection_idle_ms", 3_600_000),  # A client connects again by itself.
    # Clients may ping too, through a long and silent prefill.
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
]
WATCH_SECONDS = 0.2


class RpcServer:
    def __init__(self, services: Services, keys: Keys) -> None:
        limits = services.limits
        # grpcio must let calls through to admission, which says why it refuses one.
        most_pending = min(2 * limits.open_requests + 1000, 2**31 - 1)
        self._server = server = grpc.aio.server(
            options=[
                *_OPTIONS,
                ("grpc.max_receive_message_length", min(limits.body_bytes, 2**31 - 1)),
                ("grpc.server_handshake_timeout_ms", int(min(limits.reader_timeout * 1000, 2**31 - 1))),
                ("grpc.max_allowed_incoming_connections", share_of_files(0.2)),
                ("grpc.server.max_pending_requests", most_pending),
                ("grpc.server.max_pending_requests_hard_limit", most_pending),
            ]
        )
        reading = FairQueue(_READING_AT_ONCE)
        offered = {CHAT_SERVICE: [CHAT], PARSER_SERVICE: PARSER_METHODS}
        for service, methods in offered.items():
            handlers = {method.name: method.handler(services, keys, reading) for method in methods}
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
        self._health = Health()
        services.live_models.follow(partial(self._set_checks, services))
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)  # type: ignore[arg-type]
        reflection.enable_server_reflection([*offered, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
        self._draining: asyncio.Task[None] | None = None

    async def start(self, address: str, certificate: Certificate | None) -> None:
        listen(self._server, address, certificate.for_grpc() if certificate else None)
        await self._server.start()

    def stop_accepting(self) -> None:
        """Clients are told to take new calls elsewhere. Open ones go on until `close`."""
        self._health.closing = True
        self._draining = asyncio.create_task(self._server.stop(grace=float("inf")))

    async def close(self) -> None:
        self._health.closing = True
        await self._server.stop(grace=1)
        if self._draining:
            await self._draining

    def _set_checks(self, services: Services, models: ServedModels) -> None:
        self._health.checks = {
            **{name: partial(services.can_serve, one) for one in models for name in one.names},
            "": lambda: services.ready,
            CHAT_SERVICE: lambda: services.ready,
            PARSER_SERVICE: lambda: not services.admission.draining,
        }


class Health:
    def __init__(self) -> None:
        self.checks: Mapping[str, Callable[[], bool]] = {}  # Each says whether its service can serve.
        self.closing = False

    async def Check(self, request: HealthCheckRequest, context: Any) -> HealthCheckResponse:
        if request.service not in self.checks:
            await context.abort(grpc.StatusCode.NOT_FOUND, "There is no such service.")
        return self._status(request.service)

    async def List(self, request: Any, context: Any) -> Any:
        statuses = {service: self._status(service) for service in self.checks}
        return health_pb2.HealthListResponse(statuses=statuses)  # type: ignore[attr-defined]

    async def Watch(self, request: HealthCheckRequest, context: Any) -> None:
        """Ends when the router drains, which it would otherwise hold up."""
        told = None
        while True:
            last = self.closing
            if (status := self._status(request.service)) != told:
                await context.write(told := status)
            if last:
                return
            await asyncio.sleep(WATCH_SECONDS)

    def _status(self, service: str) -> HealthCheckResponse:
        if service not in self.checks:
            return HealthCheckResponse(status="SERVICE_UNKNOWN")
        return HealthCheckResponse(status="SERVING" if self.checks[service]() else "NOT_SERVING")

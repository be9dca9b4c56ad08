"""The standard health service, read from the router as it stands."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

import grpc
from grpc_health.v1 import health_pb2
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

WATCH_SECONDS = 0.2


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

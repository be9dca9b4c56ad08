"""`GET /metrics`, whole for the operator and without tenants' and workers' series for anyone else."""

from collections.abc import Iterator

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry
from prometheus_client.aiohttp import make_aiohttp_handler
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from thinkrelay.router.admission.keys import Keys

_PRIVATE_LABELS = frozenset({"tenant", "worker"})


def for_clients_port(registry: CollectorRegistry, keys: Keys, admin_key: Keys) -> Handler:
    public_registry = CollectorRegistry()
    public_registry.register(_Public(registry))
    whole, public = make_aiohttp_handler(registry), make_aiohttp_handler(public_registry)

    async def serve(http: web.Request) -> web.StreamResponse:
        is_operator = not keys.required or admin_key.accepts(http.headers)
        response: web.StreamResponse = await (whole if is_operator else public)(http)
        return response

    return serve


def metrics_app(registry: CollectorRegistry) -> web.Application:
    """The application behind `--metrics-port`, which asks for no key."""
    app = web.Application()
    app.router.add_get("/metrics", make_aiohttp_handler(registry))
    return app


class _Public(Collector):
    def __init__(self, registry: CollectorRegistry) -> None:
        self._registry = registry

    def collect(self) -> Iterator[Metric]:
        for family in self._registry.collect():
            if all(_PRIVATE_LABELS.isdisjoint(sample.labels) for sample in family.samples):
                yield family

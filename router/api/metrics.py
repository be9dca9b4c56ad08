"""`GET /metrics`, whole for the operator and without tenants' and workers' series for anyone else."""

import asyncio
from collections.abc import Iterator

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from prometheus_client.aiohttp import make_aiohttp_handler
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from thinkrelay.router.admission.keys import Keys
from thinkrelay.router.api.services import Services
from thinkrelay.router.served_model import ServedModels

_PRIVATE_LABELS = frozenset({"tenant", "worker"})
_GZIP_ON_LOOP_BYTES = 2**16


def for_clients_port(registry: CollectorRegistry, services: Services, keys: Keys, admin_key: Keys) -> Handler:
    public_registry = CollectorRegistry()
    public_registry.register(_Public(registry))
    whole, public = _whole(registry, services), make_aiohttp_handler(public_registry)

    async def serve(http: web.Request) -> web.StreamResponse:
        is_operator = not keys.required or admin_key.accepts(http.headers)
        response: web.StreamResponse = await (whole if is_operator else public)(http)
        return response

    return serve


def metrics_app(registry: CollectorRegistry, services: Services) -> web.Application:
    """The application behind `--metrics-port`, which asks for no key."""
    app = web.Application()
    app.router.add_get("/metrics", _whole(registry, services))
    return app


def _whole(registry: CollectorRegistry, services: Services) -> Handler:
    own_only: Handler = make_aiohttp_handler(registry)

    async def serve(http: web.Request) -> web.StreamResponse:
        if not (engines := await _engines_page(services.models)):
            return await own_only(http)
        response = web.Response(  # The engines' lines are in this format, whichever the scraper prefers.
            body=generate_latest(registry) + engines,
            headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4},
            zlib_executor_size=_GZIP_ON_LOOP_BYTES,
        )
        response.enable_compression()
        return response

    return serve


async def _engines_page(models: ServedModels) -> bytes:
    """Join the engines' own metrics. Only a worker's first router serves its series, so that sums hold."""
    links = {
        worker.address: worker.link
        for served in models
        for worker in served.fleet.workers.values()
        if worker.capabilities.serves_metrics and not worker.problem and worker.router_index == 0
    }
    families: dict[str, list[bytes]] = {}
    for metrics in await asyncio.gather(*(link.engine_metrics() for link in links.values())):
        for family in metrics.families:
            families.setdefault(family.name, [family.comments]).append(family.samples)
    return b"".join(lines for family in families.values() for lines in family)


class _Public(Collector):
    def __init__(self, registry: CollectorRegistry) -> None:
        self._registry = registry

    def collect(self) -> Iterator[Metric]:
        for family in self._registry.collect():
            if all(_PRIVATE_LABELS.isdisjoint(sample.labels) for sample in family.samples):
                yield family

"""What each tenant uses. The operator chose their names, so a client cannot add a series."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from thinkrelay.router.admission.admission import Admission
from thinkrelay.router.admission.tenants import ADMIN, Tenants
from thinkrelay.router.records.metrics import TOKEN_KINDS
from thinkrelay.router.records.record import RequestRecord


class TenantMetrics(Collector):
    def __init__(self, registry: CollectorRegistry, admission: Admission) -> None:
        self._admission = admission
        self._names: dict[str, None] = {}
        self._requests = Counter(
            "thinkrelay_tenant_requests", "Requests that have ended.", ["tenant", "ending"], registry=registry
        )
        self._tokens = Counter(
            "thinkrelay_tenant_tokens",
            "Tokens, as usage reports them.",
            ["tenant", "kind"],
            registry=registry,
        )
        registry.register(self)

    def set_tenants(self, tenants: Tenants) -> None:
        self._names = dict.fromkeys(tenant.name for tenant in tenants)
        for name in self._names:  # These series start at zero, or `increase` would miss their first events.
            for ending in ("ok", "too_many_requests"):
                self._requests.labels(name, ending)
            for kind in TOKEN_KINDS:
                self._tokens.labels(name, kind)

    def observe(self, record: RequestRecord) -> None:
        if (tenant := record.caller.tenant) in ("", ADMIN):
            return
        self._requests.labels(tenant, record.ending).inc()
        if record.answer:
            for kind in TOKEN_KINDS:
                self._tokens.labels(tenant, kind).inc(getattr(record.answer.usage, f"{kind}_tokens"))

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "thinkrelay_open_bytes", "What admission counts.", self._admission.bytes.total
        )
        for things, pool in (("requests", self._admission.requests), ("bytes", self._admission.bytes)):
            gauge = GaugeMetricFamily(
                f"thinkrelay_tenant_open_{things}", "A tenant's share.", labels=["tenant"]
            )
            for name in self._names:
                gauge.add_metric([name], pool.held[name])
            yield gauge

"""What each tenant uses. The operator chose their names, so a client cannot add a series."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from thinkrelay.router.admission.admission import Admission
from thinkrelay.router.admission.tenants import ADMIN, Tenants
from thinkrelay.router.live_models import LiveModels
from thinkrelay.router.records.metrics import TOKEN_KINDS
from thinkrelay.router.records.record import RequestRecord


class TenantMetrics(Collector):
    def __init__(
        self, registry: CollectorRegistry, admission: Admission, tenants: Tenants, models: LiveModels
    ) -> None:
        self._admission, self._tenants, self._models = admission, tenants, models
        self._requests = Counter(
            "thinkrelay_tenant_requests",
            "Requests that have ended.",
            ["tenant", "model", "ending"],
            registry=registry,
        )
        self._tokens = Counter(
            "thinkrelay_tenant_tokens",
            "Tokens, as usage reports them.",
            ["tenant", "model", "kind"],
            registry=registry,
        )
        registry.register(self)
        tenants.follow(self._start_series)
        models.follow(self._start_series)

    def _start_series(self, _changed: object) -> None:
        """Start the usual series at zero, or `increase` would miss the first event of each."""
        for tenant in self._tenants:
            for ending in ("too_many_requests", "rate_limit_exceeded"):
                self._requests.labels(tenant.name, "", ending)
            for served in self._models.current.only(tenant.models):
                self._requests.labels(tenant.name, served.name, "ok")
                for kind in TOKEN_KINDS:
                    self._tokens.labels(tenant.name, served.name, kind)

    def observe(self, record: RequestRecord) -> None:
        tenant, model = record.caller.tenant, record.caller.model
        if tenant in ("", ADMIN):
            return
        self._requests.labels(tenant, model, record.ending).inc()
        if record.answer:
            for kind in TOKEN_KINDS:
                self._tokens.labels(tenant, model, kind).inc(getattr(record.answer.usage, f"{kind}_tokens"))

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "thinkrelay_open_bytes", "What admission counts.", self._admission.bytes.total
        )
        for things, pool in (("requests", self._admission.requests), ("bytes", self._admission.bytes)):
            gauge = GaugeMetricFamily(
                f"thinkrelay_tenant_open_{things}", "A tenant's share.", labels=["tenant"]
            )
            for tenant in self._tenants:
                gauge.add_metric([tenant.name], pool.held[tenant.name])
            yield gauge

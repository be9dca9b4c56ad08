"""The router's Prometheus metrics. No label takes its value from a client or names a worker."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client import disable_created_metrics as _disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from thinkrelay.diagnostics.suspicion import REASONS
from thinkrelay.parsers import RULES
from thinkrelay.relay.handoff import role_name
from thinkrelay.router.fleet.fleet import Fleet
from thinkrelay.router.fleet.worker import Worker
from thinkrelay.router.generation.attempt import AttemptRecord
from thinkrelay.router.generation.failure_policy import Outcome
from thinkrelay.router.records.record import AnswerRecord, ChoiceRecord, RequestRecord
from thinkrelay.router.served_model import ServedModel, ServedModels
from thinkrelay.router.turns.turn import Cause, Lineage

_disable_created_metrics()  # type: ignore[no-untyped-call]

_REQUEST_DURATION = "gen_ai_server_request_duration_seconds"
_TO_FIRST_TOKEN = "gen_ai_server_time_to_first_token_seconds"
_TIME_PER_TOKEN = "gen_ai_server_time_per_output_token_seconds"

_WAITS = (0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 30, 60, 300)
_STEPS = (0.001, 0.0025, 0.005, 0.01, 0.015, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 1, 2.5)
_DURATIONS = tuple(0.01 * 2**power for power in range(18))

# These series start at zero, or `increase` would miss the first event of each.
_ROLES = ("prefill", "decode", "plain")
_STATES = ("ready", "resting", "paused", "draining", "down", "refused")
_CAUSES = (
    Outcome.CRASHED,
    Outcome.FAILED,
    Outcome.REFUSED,
    Outcome.MISMATCH,
    Outcome.LEASE,
    Outcome.STALL,
    Outcome.ABORTED,
    Outcome.OUTDATED,
)
TOKEN_KINDS = ("prompt", "cached", "completion", "reasoning")
_ENDINGS = (
    *("ok", "cancelled", "invalid_request", "invalid_api_key", "context_length_exceeded"),
    *("too_many_requests", "slow_reader", "overloaded", "no_worker", "shutting_down", "worker_failed"),
    *("worker_mismatch", "request_crashes_workers", "constrained_answer_lost", "constraint_unmet"),
    *("rate_limit_exceeded", "internal_error"),
)


class Metrics(Collector):
    """Each model has its own set of series, which carry its name in the label `model`."""

    def __init__(self, open_requests: Callable[[], int], open_by_model: collections.Counter[str]) -> None:
        self._open_by_model = open_by_model
        # This set is for requests that are not read yet, or whose model is not, or no longer, served.
        self._unresolved = _RequestMetrics(
            lambda: open_requests() - sum(open_by_model[name] for name in self._by_model)
        )
        self._by_model: dict[str, _ModelMetrics] = {}
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def set_models(self, models: ServedModels) -> None:
        """A removed model's series end, and those of one whose table has changed start again."""
        earlier, self._by_model = self._by_model, {}
        for served in models:
            if (own := earlier.get(served.name)) is None or own.served is not served:
                own = _ModelMetrics(served, partial(self._open_by_model.__getitem__, served.name))
            self._by_model[served.name] = own

    def follow_turn_memory(self, size: Callable[[], int]) -> None:
        Gauge(
            "thinkrelay_turn_memory_bytes", "What the remembered turns take.", registry=self.registry
        ).set_function(size)

    def observe(self, record: RequestRecord) -> None:
        self._by_model.get(record.caller.model, self._unresolved).observe(record)

    def collect(self) -> Iterable[Metric]:
        merged: dict[str, Metric] = {}
        for name, one in [*self._by_model.items(), ("", self._unresolved)]:
            label = {"model": name} if name else {}
            for family in one.registry.collect():
                samples = [sample._replace(labels=label | sample.labels) for sample in family.samples]
                family.samples = []
                merged.setdefault(family.name, family).samples += samples
        return merged.values()


class _RequestMetrics:
    def __init__(self, open_requests: Callable[[], int]) -> None:
        self.registry = CollectorRegistry()
        self._apis: set[str] = set()
        self._series = cache(_series)  # Finding a series costs more than adding to it.
        self._gauge("open_requests", "Requests that are admitted and not yet answered.", open_requests)
        self._requests = self._counter("requests", "Requests that have ended.", api=(), ending=())
        self._ignored = self._counter("ignored_fields", "Unknown fields and hosted tools that were left out.")

    def observe(self, record: RequestRecord) -> None:
        if (api := record.caller.api) not in self._apis:
            self._apis.add(api)
            for usual in _ENDINGS:
                self._requests.labels(api, usual)
        self._series(self._requests, api, record.ending).inc()
        if ignored := record.caller.ignored_fields:
            self._ignored.inc(len(ignored))

    def _counter(self, name: str, summary: str, **labels: Iterable[str]) -> Counter:
        counter = Counter(f"thinkrelay_{name}", summary, list(labels), registry=self.registry)
        for values in itertools.product(*labels.values()) if labels else ():
            counter.labels(*values)
        return counter

    def _histogram(self, name: str, summary: str, buckets: Sequence[float], *labels: str) -> Histogram:
        return Histogram(name, summary, labels, buckets=buckets, registry=self.registry)

    def _gauge(self, name: str, summary: str, read: Callable[[], float]) -> None:
        Gauge(f"thinkrelay_{name}", summary, registry=self.registry).set_function(read)


class _ModelMetrics(_RequestMetrics):
    def __init__(self, served: ServedModel, open_requests: Callable[[], int]) -> None:
        super().__init__(open_requests)
        self.served = served
        format, fleet = served.model.format.name, served.fleet
        self.registry.register(_Workers(fleet))
        self._gauge("queue_length", "Choices that wait for a worker.", lambda: fleet.queued)
        self._gauge("ready", "1 if the fleet can serve a request.", lambda: fleet.ready)
        self._gauge(
            "mixed_models",
            "1 if the engines report different models.",
            lambda: bool(fleet.engine_models.warning),
        )

        counter, histogram = self._counter, self._histogram
        self._tokens = counter("tokens", "Tokens, as usage reports them.", kind=TOKEN_KINDS)
        self._choices = counter("choices", "Choices that were parsed to their end.", format=[format])
        self._decisions = counter("parser_decisions", "What the parser chose.", format=[format], rule=RULES)
        self._suspicious = counter(
            "suspicious_endings", "Choices with something suspicious.", format=[format], reason=REASONS
        )
        self._unchecked = counter("unchecked_requests", "Requests with arguments too costly to validate.")
        self._moved = counter("streams_moved", "Choices that went on after a failure.", cause=_CAUSES)
        self._retries = counter("retries", "Choices that started over after a failure.", cause=_CAUSES)
        self._leases = counter("lease_expiries", "Hand-offs that were discarded as too old.")
        self._exact = counter("exact_turns", "Prompts that began with all of their conversation's last turn.")
        self._departures = counter("inexact_turns", "Prompts that left that turn.", cause=Cause)
        self._restored = counter("restored_thoughts", "Thoughts that clients had left out.")

        self._duration = histogram(_REQUEST_DURATION, "Of answered requests.", _DURATIONS, "api")
        self._first_token = histogram(_TO_FIRST_TOKEN, "From a request's arrival.", _WAITS, "api")
        self._per_token = histogram(_TIME_PER_TOKEN, "A finished choice's mean.", _STEPS, "api")
        self._queue_wait = histogram(
            "thinkrelay_queue_wait_seconds", "An attempt's wait for workers.", _WAITS
        )
        self._prefill = histogram("thinkrelay_prefill_seconds", "A prefill leg, from start to end.", _WAITS)
        self._hand_off = histogram(
            "thinkrelay_hand_off_seconds", "From prefill's record to decode's first token.", _WAITS
        )

    def observe(self, record: RequestRecord) -> None:
        super().observe(record)
        api, ending = record.caller.api, record.ending
        if (wait := record.time_to_first_token) is not None:
            self._series(self._first_token, api).observe(wait)
        if record.answer and ending == "ok":
            self._series(self._duration, api).observe(_between(record.began, record.ended))
        if record.answer:
            self._count_answer(record.answer, api)

    def _count_answer(self, answer: AnswerRecord, api: str) -> None:
        usage, format = answer.usage, answer.plan.format.name
        for kind in TOKEN_KINDS:
            self._series(self._tokens, kind).inc(getattr(usage, f"{kind}_tokens"))
        decisions = (d.rule for choice in answer.choices for d in choice.decisions)
        for rule, count in collections.Counter(decisions).items():
            self._series(self._decisions, format, rule).inc(count)
        if not answer.fully_checked:
            self._unchecked.inc()
        if lineage := answer.plan.lineage:
            self._count_lineage(lineage)
        for choice in answer.choices:
            for reason in choice.suspicions:
                self._suspicious.labels(format, reason).inc()
            self._count_attempts(choice.attempts)
            if choice.finish_reason:
                self._series(self._choices, format).inc()
                self._time_tokens(choice, api)

    def _count_lineage(self, lineage: Lineage) -> None:
        if lineage.departure:
            self._departures.labels(lineage.departure.cause).inc()
        elif lineage.exact:
            self._exact.inc()
        if lineage.restored_thoughts:
            self._restored.inc(lineage.restored_thoughts)

    def _count_attempts(self, attempts: Sequence[AttemptRecord]) -> None:
        for record in attempts:
            self._queue_wait.observe(_between(record.queued, record.started))
            if record.handed_off and record.first_token:
                self._prefill.observe(_between(record.started, record.prefill_ended))
                self._hand_off.observe(_between(record.handed_off, record.first_token))
            if record.outcome is Outcome.LEASE:
                self._leases.inc()
        for record, following in itertools.pairwise(attempts):
            if record.culprit:  # An attempt that ended at a thinking budget has none, and is no failure.
                (self._moved if following.first_position else self._retries).labels(record.outcome).inc()

    def _time_tokens(self, choice: ChoiceRecord, api: str) -> None:
        if (first := choice.first_token) and (tokens := len(choice.ids)) > 1:
            self._series(self._per_token, api).observe(
                _between(first, choice.attempts[-1].ended) / (tokens - 1)
            )


class _Workers(Collector):
    """These metrics are read from the fleet at each scrape."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._outages = dict.fromkeys(_ROLES, 0)
        self._counted: dict[Worker, int] = {}  # A worker that has left the fleet stays for one more scrape.

    def collect(self) -> Iterator[Metric]:
        present = list(self._fleet.workers.values())
        for worker in {*present, *self._counted}:
            self._outages[role_name(worker.role)] += worker.outages - self._counted.get(worker, 0)
        self._counted = {worker: worker.outages for worker in present}
        outages = CounterMetricFamily("thinkrelay_worker_outages", "Workers that went down.", labels=["role"])
        for role, count in self._outages.items():
            outages.add_metric([role], count)
        yield outages

        census = collections.Counter((role_name(worker.role), worker.state) for worker in present)
        workers = GaugeMetricFamily("thinkrelay_workers", "Workers in the fleet.", labels=["role", "state"])
        for labels in itertools.product(_ROLES, _STATES):
            workers.add_metric(labels, census[labels])
        yield workers
        yield from _engine_figures(present)


def _engine_figures(workers: list[Worker]) -> Iterator[Metric]:
    """A pool whose engines report nothing has no series, since a zero would make an autoscaler shrink it."""

    def gauge(name: str, summary: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"thinkrelay_engine_{name}", summary, labels=["role"])

    queued = gauge("queued_requests", "Requests that wait in a pool's engines, from all routers.")
    running = gauge("running_requests", "Requests that run in a pool's engines, from all routers.")
    kv_usage = gauge("kv_usage_ratio", "The mean share of KV memory that requests hold in a pool's engines.")
    pools = collections.defaultdict(list)
    for worker in workers:
        if worker.engine_load is not None and not worker.problem:
            pools[role_name(worker.role)].append(worker.engine_load)
    for role, loads in pools.items():
        queued.add_metric([role], sum(load.queued_requests for load in loads))
        running.add_metric([role], sum(load.running_requests for load in loads))
        if shares := [load.kv_usage for load in loads if load.HasField("kv_usage")]:
            kv_usage.add_metric([role], sum(shares) / len(shares))
    yield from (queued, running, kv_usage)


def _series(metric: Counter | Histogram, *labels: str) -> Any:
    return metric.labels(*labels)


def _between(start: float, end: float) -> float:
    return max(end - start, 0.0)  # The clock may have been set back.

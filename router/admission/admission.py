"""Keeps open requests and their bytes within the limits, and waits for them when the router shuts down."""

import asyncio
import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator

from thinkrelay.router.admission.large_bodies import LargeBodies
from thinkrelay.router.admission.rates import Rates
from thinkrelay.router.admission.tenants import Tenants
from thinkrelay.router.errors import ApiError, behind, unavailable
from thinkrelay.router.fleet.fleet import Fleet
from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.limits import Limits
from thinkrelay.router.records.progress import Progress
from thinkrelay.router.served_model import ServedModels
from thinkrelay.router.shares import ModelPool, Pool

ANSWER_CHECK_SECONDS = 1.0
LOOP_CHECK_SECONDS, LATE_SECONDS = 0.1, 0.25
_CALM_FACTOR = 5  # While the loop is on time, it is checked so much more rarely.
LATE_CHECKS = 5  # One pause or one burst makes fewer in a row.


class LoopWatch:
    """Every stream's tokens wait for the event loop, so they are at least as late as its timers."""

    def __init__(self) -> None:
        self._late_checks = 0

    async def run(self) -> None:
        while True:
            pause = LOOP_CHECK_SECONDS * (1 if self._late_checks else _CALM_FACTOR)
            due = time.monotonic() + pause
            await asyncio.sleep(pause)
            self._late_checks = self._late_checks + 1 if time.monotonic() - due > LATE_SECONDS else 0

    def check(self) -> None:
        """Raise a 429 if the loop has fallen behind."""
        if self._late_checks >= LATE_CHECKS:
            raise behind("it cannot keep up with the answers that it has begun")


class Admission:
    def __init__(self, limits: Limits) -> None:
        requests = "open requests", limits.open_requests
        size = "bytes of open requests", limits.open_bytes
        self.requests = Pool(*requests, "max-open-requests")
        self.bytes = Pool(*size, "max-open-bytes")
        self.model_requests = ModelPool(*requests, "max-open-requests")
        self._model_bytes = ModelPool(*size, "max-open-bytes")
        self.rates = Rates()
        self.loop_watch = LoopWatch()
        self.large_bodies = LargeBodies(limits)
        self._model_of: dict[Progress, str] = {}
        self._open: dict[Progress, int] = {}  # Each holds so many bytes.
        self.draining = False

    def set_tenants(self, tenants: Tenants) -> None:
        """New limits hold for what is admitted from now on."""
        self.rates.set_tenants(tenants)
        self.requests.most_by_holder = {tenant.name: tenant.open_requests for tenant in tenants}
        self.bytes.most_by_holder = {tenant.name: tenant.open_bytes for tenant in tenants}
        for pool in (self.model_requests, self._model_bytes):
            pool.has_several_tenants = len(self.requests.most_by_holder) > 1

    def set_models(self, models: ServedModels) -> None:
        self.model_requests.most_by_holder = {served.name: served.limits.open_requests for served in models}
        self._model_bytes.most_by_holder = dict.fromkeys(served.name for served in models)

    @property
    def open_requests(self) -> int:
        return len(self._open)

    @contextlib.contextmanager
    def admit(self, progress: Progress) -> Iterator[None]:
        """Front ends hold this from a request's first byte to its answer's last."""
        tenant = progress.caller.tenant
        self.loop_watch.check()
        self.requests.check(tenant, 0, 1)
        self.rates.charge_request(tenant)
        self.requests.add(tenant, 1)
        self._open[progress] = 0
        try:
            yield
        finally:
            self.large_bodies.end(progress)
            self.requests.add(tenant, -1)
            self.bytes.add(tenant, -(size := self._open.pop(progress)))
            self._unassign(progress, size)
            self.rates.end(progress)

    def _unassign(self, progress: Progress, size: int) -> None:
        if model := self._model_of.pop(progress, None):
            self.model_requests.add_for(progress.caller.tenant, model, -1)
            self._model_bytes.add_for(progress.caller.tenant, model, -size)

    def assign(self, progress: Progress, model: str) -> None:
        """Count an admitted request against its model too. Raises a 429 if that model has had its share."""
        if (size := self._open.get(progress)) is None or self._model_of.get(progress) == model:
            return
        self._unassign(progress, size)
        tenant = progress.caller.tenant
        self.model_requests.check_for(tenant, model, 0, 1)
        self._model_bytes.check_for(tenant, model, 0, size)
        self._model_of[progress] = model
        self.model_requests.add_for(tenant, model, 1)
        self._model_bytes.add_for(tenant, model, size)

    def hold(self, progress: Progress, size: int) -> None:
        """Say how many bytes an admitted request holds now. Raises a 429 if they are more, and do not fit."""
        if (own := self._open.get(progress)) is None:
            return
        size = max(size, len(progress.body))  # A body that is kept for a capture stays until the end.
        if size == own:
            return
        tenant, model = progress.caller.tenant, self._model_of.get(progress)
        if size > own:  # It must leave as much as it takes, so large bodies never shut out small ones.
            self.bytes.check(tenant, own, size - own, leaving=size)
            if model:
                self._model_bytes.check_for(tenant, model, own, size - own)
        self.bytes.add(tenant, size - own)
        if model:
            self._model_bytes.add_for(tenant, model, size - own)
        self._open[progress] = size

    async def limit_answers(self, most_bytes: int) -> None:
        """An answer's size is not known at admission. When all together are too large, some end.

        The model that holds the most pays first, with the largest answer of its tenant that holds the most.
        """
        while True:
            await asyncio.sleep(ANSWER_CHECK_SECONDS)
            sizes: defaultdict[tuple[str, str], Counter[Generation]] = defaultdict(Counter)
            held: defaultdict[str, Counter[str]] = defaultdict(Counter)
            for progress in self._open:
                if (generation := progress.generation) and generation.running:
                    model, tenant = progress.caller.model, progress.caller.tenant
                    sizes[model, tenant][generation] = size = _answer_bytes(generation)
                    held[model][tenant] += size
            while sum(map(Counter.total, held.values())) > most_bytes:
                model = max(held, key=lambda model: held[model].total())
                [(tenant, _)] = held[model].most_common(1)
                [(largest, _)] = sizes[model, tenant].most_common(1)
                held[model][tenant] -= sizes[model, tenant].pop(largest)
                message = (
                    "The router has no memory for this answer (its --max-answer-bytes): "
                    "ask for fewer choices, tokens or logprobs."
                )
                largest.fail(ApiError(413, "answer_too_large", message))

    async def drain(self, timeout: float) -> None:
        """Let open requests finish, and end those that outlast `timeout` with an error."""
        self.draining = True
        await _drain(lambda: self._open, timeout, "shutting_down", "The router is shutting down.")

    async def drain_model(self, fleet: Fleet, timeout: float) -> None:
        """Do the same for the requests that use a fleet which has just been taken out, or yet may."""
        earlier = list(self._open)

        def remaining() -> list[Progress]:
            earlier[:] = (
                one
                for one in earlier
                if one in self._open and (not one.generation or one.generation.plan.served.fleet is fleet)
            )
            return earlier

        message = "The model was removed or changed, and the router's --drain-timeout has passed."
        await _drain(remaining, timeout, "model_removed", message)


async def _drain(
    remaining: Callable[[], Collection[Progress]], timeout: float, code: str, message: str
) -> None:
    deadline = time.monotonic() + timeout
    while (requests := remaining()) and time.monotonic() < deadline + 1:
        if time.monotonic() >= deadline:
            for progress in requests:
                if progress.generation and progress.generation.running:
                    progress.generation.fail(unavailable(code, message))
        await asyncio.sleep(0.05)


def _answer_bytes(generation: Generation) -> int:
    """Estimate the events that wait for the answer's end, and the logprobs, which a stream keeps too."""
    request = generation.request
    token_bytes = 0 if request.stream else 100
    if (alternatives := request.sampling.top_logprobs) is not None:
        token_bytes += 200 + 8 * alternatives
    return token_bytes and token_bytes * sum(choice.transcript.state.tokens for choice in generation.choices)

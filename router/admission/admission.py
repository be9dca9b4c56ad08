"""Keeps open requests and their bytes within the limits, and waits for them when the router shuts down."""

import asyncio
import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from thinkrelay.router.admission.shares import ModelPool, Pool
from thinkrelay.router.admission.tenants import Tenant
from thinkrelay.router.errors import ApiError, unavailable
from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.limits import Limits
from thinkrelay.router.records.progress import Progress

ANSWER_CHECK_SECONDS = 1.0


class Admission:
    def __init__(self, limits: Limits, tenants: Sequence[Tenant], models: Mapping[str, Limits]) -> None:
        self.requests = Pool(
            "open requests", limits.open_requests, {t.name: t.open_requests for t in tenants}
        )
        self.bytes = Pool(
            "bytes of open requests", limits.open_bytes, {t.name: t.open_bytes for t in tenants}
        )
        most_by_model = {name: own.open_requests for name, own in models.items()}
        self.model_requests = ModelPool("open requests", limits.open_requests, most_by_model, len(tenants))
        self._model_bytes = ModelPool(
            "bytes of open requests", limits.open_bytes, dict.fromkeys(models), len(tenants)
        )
        self._model_of: dict[Progress, str] = {}
        self._open: dict[Progress, int] = {}  # Each holds so many bytes.
        self.draining = False

    @property
    def open_requests(self) -> int:
        return len(self._open)

    @contextlib.contextmanager
    def admit(self, progress: Progress) -> Iterator[None]:
        """Front ends hold this from a request's first byte to its answer's last."""
        tenant = progress.caller.tenant
        self.requests.check(tenant, 0, 1)
        self.requests.add(tenant, 1)
        self._open[progress] = 0
        try:
            yield
        finally:
            self.requests.add(tenant, -1)
            self.bytes.add(tenant, -(size := self._open.pop(progress)))
            if model := self._model_of.pop(progress, None):
                self.model_requests.add_for(tenant, model, -1)
                self._model_bytes.add_for(tenant, model, -size)

    def assign(self, progress: Progress, model: str) -> None:
        """Count an admitted request against its model too. Raises a 429 if that model has had its share."""
        if (size := self._open.get(progress)) is None or progress in self._model_of:
            return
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
                    "The router has no memory for this answer: ask for fewer choices, tokens or logprobs."
                )
                largest.fail(ApiError(413, "answer_too_large", message))

    async def drain(self, timeout: float) -> None:
        """Let open requests finish, and end those that outlast `timeout` with an error."""
        self.draining, deadline = True, time.monotonic() + timeout
        while self._open and time.monotonic() < deadline + 1:
            if time.monotonic() >= deadline:
                for progress in self._open:
                    if progress.generation and progress.generation.running:
                        progress.generation.fail(unavailable("shutting_down", "The router is shutting down."))
            await asyncio.sleep(0.05)


def _answer_bytes(generation: Generation) -> int:
    """Estimate the events that wait for the answer's end, and the logprobs, which a stream keeps too."""
    request = generation.request
    token_bytes = 0 if request.stream else 100
    if (alternatives := request.sampling.top_logprobs) is not None:
        token_bytes += 200 + 8 * alternatives
    return token_bytes and token_bytes * generation.usage.completion_tokens

"""Tenants' requests and tokens a minute, and the headers that tell a client what is left of them."""

import asyncio
import math
import time
from datetime import UTC, datetime

from thinkrelay.router.admission.tenants import Tenants
from thinkrelay.router.errors import ApiError
from thinkrelay.router.records.progress import Progress

CHARGE_SECONDS = 1.0
_FIGURES = ("limit", "remaining", "reset")
# Each has OpenAI's names for the figures, and then Anthropic's.
_HEADERS = {
    things: [
        *(f"x-ratelimit-{figure}-{things}" for figure in _FIGURES),
        *(f"anthropic-ratelimit-{things}-{figure}" for figure in _FIGURES),
    ]
    for things in ("requests", "tokens")
}
HEADERS = [name for names in _HEADERS.values() for name in names]


class _Allowance:
    """Holds up to a minute's worth, and refills evenly. An answer that outruns it leaves a debt."""

    def __init__(self, things: str, per_minute: int, earlier: "_Allowance | None") -> None:
        """What was used of an `earlier` allowance counts against this one, but leaves no debt."""
        self._things, self.per_minute = things, per_minute
        self._used = min(earlier.used(), per_minute) if earlier else 0.0
        self._as_of = time.monotonic()

    def used(self) -> float:
        return max(self._used - (time.monotonic() - self._as_of) * self.per_minute / 60, 0)

    def take(self, amount: int) -> None:
        self._used, self._as_of = self.used() + amount, time.monotonic()

    def require(self, amount: int) -> None:
        """Raise a 429 unless so much is left. More than a minute's worth has to wait until none is used."""
        if (lacking := self.used() + min(amount, self.per_minute) - self.per_minute) > 0:
            things, wait = self._things, math.ceil(lacking * 60 / self.per_minute)
            limit = f"This key may use {self.per_minute} {things} a minute (its {things}-per-minute)"
            raise ApiError(429, "rate_limit_exceeded", f"{limit}. Try again in {wait} s.", retry_after=wait)

    def headers(self) -> dict[str, str]:
        used = self.used()
        figures = str(self.per_minute), str(max(int(self.per_minute - used), 0))
        seconds = used * 60 / self.per_minute
        when = datetime.fromtimestamp(math.ceil(time.time() + seconds), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        values = *figures, f"{math.ceil(seconds)}s", *figures, when
        return dict(zip(_HEADERS[self._things], values, strict=True))


class Rates:
    def __init__(self) -> None:
        self._requests: dict[str, _Allowance] = {}
        self._tokens: dict[str, _Allowance] = {}
        self._charged: dict[Progress, int] = {}  # Each open answer has been charged so many tokens.

    def set_tenants(self, tenants: Tenants) -> None:
        self._requests = _renewed("requests", self._requests, {t.name: t.request_rate for t in tenants})
        self._tokens = _renewed("tokens", self._tokens, {t.name: t.token_rate for t in tenants})

    def charge_request(self, tenant: str) -> None:
        """Count a request as it arrives. Raises a 429 if the tenant has no request or no token left."""
        if tokens := self._tokens.get(tenant):
            tokens.require(1)
        if requests := self._requests.get(tenant):
            requests.require(1)
            requests.take(1)

    def charge_prompt(self, progress: Progress, prompt_tokens: int) -> None:
        """Count a prompt before any worker gets it, or raise a 429. Its answer then counts as it grows."""
        if tokens := self._tokens.get(progress.caller.tenant):
            tokens.require(prompt_tokens)
            tokens.take(prompt_tokens)
            self._charged[progress] = prompt_tokens

    async def charge_open_answers(self) -> None:
        """Run until cancelled, so that long answers count before they end."""
        while True:
            await asyncio.sleep(CHARGE_SECONDS)
            for progress in self._charged:
                self._charge_usage(progress)

    def end(self, progress: Progress) -> None:
        """Charge the rest of a request's usage. One that failed before any token gets its prompt back."""
        if progress in self._charged:
            self._charge_usage(progress)
            del self._charged[progress]

    def headers(self, tenant: str) -> dict[str, str]:
        headers: dict[str, str] = {}
        for allowances in (self._requests, self._tokens):
            if allowance := allowances.get(tenant):
                headers |= allowance.headers()
        return headers

    def _charge_usage(self, progress: Progress) -> None:
        if (generation := progress.generation) and (tokens := self._tokens.get(progress.caller.tenant)):
            usage = generation.usage
            is_void = generation.error and not usage.completion_tokens
            total = 0 if is_void else usage.prompt_tokens + usage.completion_tokens
            tokens.take(total - self._charged[progress])
            self._charged[progress] = total


def _renewed(
    things: str, allowances: dict[str, _Allowance], rates: dict[str, int | None]
) -> dict[str, _Allowance]:
    """An allowance for each rate. One whose rate is the same stays as it is."""
    renewed = {}
    for tenant, rate in rates.items():
        if rate:
            old = allowances.get(tenant)
            renewed[tenant] = old if old and old.per_minute == rate else _Allowance(things, rate, old)
    return renewed

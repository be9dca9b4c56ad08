"""Holds a call or a finished choice to its strict schemas, parts of which no grammar can enforce."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from thinkrelay.parsers import Collected, OutputSpec
from thinkrelay.parsers.demands import UNCHECKED, Breach, breaches
from thinkrelay.router.errors import ApiError
from thinkrelay.schema.allowance import Allowance

INLINE_SECONDS = 0.002
SLICED_SECONDS = 2.0
_threads = ThreadPoolExecutor(2, "strict-check")


async def require_strict_schemas(answer: Collected, spec: OutputSpec) -> None:
    """Raises ApiError for a breach, and also if none can be ruled out: strict is a promise."""
    if found := await strict_breaches(answer, spec):
        raise ApiError(502, "constraint_unmet", found[0].message)


async def strict_breaches(answer: Collected, spec: OutputSpec) -> list[Breach]:
    return await find_breaches(answer, spec, lambda breach: breach.strict)


async def find_breaches(
    answer: Collected, spec: OutputSpec, counts: Callable[[Breach], bool]
) -> list[Breach]:
    """Every check runs here. One that proves costly is done again beside the event loop, with more time."""

    def check(seconds: float, sliced: bool) -> list[Breach]:
        return list(filter(counts, breaches(answer, spec, Allowance(seconds, sliced))))

    found = check(INLINE_SECONDS, False)
    if any(breach.reason == UNCHECKED for breach in found):
        found = await asyncio.get_running_loop().run_in_executor(_threads, check, SLICED_SECONDS, True)
    return found

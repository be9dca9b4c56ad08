"""Holds a finished choice to its strict schemas, parts of which no grammar can enforce."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from thinkrelay.diagnostics.allowance import Allowance
from thinkrelay.diagnostics.demands import UNCHECKED, Breach, breaches
from thinkrelay.parsers import Collected, OutputSpec
from thinkrelay.router.errors import ApiError

INLINE_SECONDS = 0.002
SLICED_SECONDS = 2.0
_threads = ThreadPoolExecutor(2, "strict-check")


async def require_strict_schemas(answer: Collected, spec: OutputSpec) -> None:
    """Raises ApiError for a breach, and also if none can be ruled out: strict is a promise."""
    breach = _strict_breach(answer, spec, INLINE_SECONDS, False)
    if breach and breach.reason == UNCHECKED:
        loop = asyncio.get_running_loop()
        breach = await loop.run_in_executor(_threads, _strict_breach, answer, spec, SLICED_SECONDS, True)
    if breach:
        raise ApiError(502, "constraint_unmet", breach.message)


def _strict_breach(answer: Collected, spec: OutputSpec, seconds: float, sliced: bool) -> Breach | None:
    return next((one for one in breaches(answer, spec, Allowance(seconds, sliced)) if one.strict), None)

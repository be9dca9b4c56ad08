"""A simulation: a trace's times to the first token under each routing, through the real routing code.

`TRACE` names a file in the format of Mooncake's traces. Without it, made-up conversations are used.
It fails if, on a trace, `cost` takes more than 0.4 of round robin's mean or p90 on 8 workers.
"""

import asyncio
import os
import statistics
import sys

from rig.simulation import SetUp, heaviest_placing, simulate
from rig.traffic import invented_trace, read_trace

MOST = 0.4
GATED = {"1 router": SetUp(), "4 routers": SetUp(routers=4)}
REPORTED = {
    "4 routers, 64 workers": SetUp(routers=4, workers=64),
    "1 router, half the cache": SetUp(cache_tokens=500_000),
    "1 router, twice the cache": SetUp(cache_tokens=2_000_000),
}


async def measure(requests, name, routing, set_up, baseline=None):
    result = await simulate(requests, routing, set_up)
    times = statistics.mean(result.waits), statistics.quantiles(result.waits, n=10)[-1]
    ratios = [own / other for own, other in zip(times, baseline or (), strict=False)]
    print(
        f"{name:26} {routing:11} {result.cached_share:6.1%} {times[0]:8.2f} {times[1]:7.2f}"
        f" {result.placing_seconds * 1e6:10.0f}  {', '.join(f'{ratio:.2f}' for ratio in ratios)}",
        flush=True,
    )
    return times, ratios


async def main():
    path = os.environ.get("TRACE")
    requests = read_trace(path) if path else invented_trace()
    source = path or "made-up conversations (set TRACE for real ones)"
    print(f"A simulation of {len(requests):,} requests from {source}")
    print(f"{'':26} {'routing':11} cached mean (s) p90 (s) placing µs  mean and p90 over round robin's")
    missed = []
    for name, set_up in (GATED | REPORTED).items():
        baseline, _ = await measure(requests, name, "round-robin", set_up)
        _, ratios = await measure(requests, name, "cost", set_up, baseline)
        if path and name in GATED and max(ratios) > MOST:
            missed.append(name)
    seconds, size = await heaviest_placing()
    print(
        f"100,000 tokens among 64 full caches: {seconds * 1e3:.1f} ms to place, {size / 2**20:.0f} MiB in all"
    )
    if missed:
        sys.exit(f"FAILED: cost took more than {MOST} of round robin's time with {' and with '.join(missed)}")


if __name__ == "__main__":
    asyncio.run(main())

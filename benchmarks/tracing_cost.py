"""What tracing every request adds to the router's CPU time a token, export included.

Two routers, one of them traced, serve the same streams from the same shims in alternating rounds.
All are the real commands, and the engines are scripted. Run it with `PYTHONPATH=tests`.
"""

import argparse
import asyncio
import os
import statistics
import sys
import time

import aiohttp
import psutil

from support import echo
from support.collector import collecting
from support.deployment import Reply
from support.live_fleet import LiveFleet, up
from support.processes import Processes

LENGTH = 70  # numbers in the thought and again in the call: about 330 tokens
EXPORT_SECONDS = 1
MOST = 1.15


def cpu_seconds(router):
    """Of all its threads, by the process's own clock: /proc counts only in ticks."""
    return time.clock_gettime(~router.process.pid << 3 | 2)


async def stream(live, router, number):
    async with live.post(router, number, LENGTH, stream_options={"include_usage": True}) as response:
        return response.status, response.headers, await response.read()


async def one_round(live, router, numbers):
    """Microseconds of the router's CPU a token, and tokens a request."""
    before = cpu_seconds(router)
    replies = await asyncio.gather(*(stream(live, router, number) for number in numbers))
    await asyncio.sleep(EXPORT_SECONDS * 2)
    spent = cpu_seconds(router) - before
    replies = [Reply(*reply) for reply in replies]
    assert [reply.summary for reply in replies] == [echo.answer(number, LENGTH) for number in numbers]
    tokens = sum(reply.usage["completion_tokens"] for reply in replies)
    return spent / tokens * 1e6, tokens / len(replies)


async def measure(live, collector, flags):
    endpoint = collector.grpc_url if flags.protocol == "grpc" else collector.http_url
    tracing = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": flags.protocol}
    for role in ("prefill", "decode"):
        live.add_shim(role)
    plain = live.add_router("--response-store=off")
    tracing["OTEL_BSP_SCHEDULE_DELAY"] = EXPORT_SECONDS * 1000
    traced = live.add_router(
        "--response-store=off", prefix=["env", *(f"{name}={value}" for name, value in tracing.items())]
    )
    await live.until(up)

    ratios = []
    for turn in range(flags.rounds + 1):  # the first warms up
        numbers, cost = range(turn * flags.streams, (turn + 1) * flags.streams), {}
        collector.payloads.clear()
        psutil.cpu_percent()
        for router in (plain, traced) if turn % 2 else (traced, plain):
            cost[router is traced], tokens = await one_round(live, router, numbers)
        roots = [span for span in collector.spans() if not span.parent]
        assert len(roots) == flags.streams, f"only {len(roots)} traces arrived"
        if turn:
            ratios.append(cost[True] / cost[False])
            print(
                f"{cost[False]:5.1f} us a token plain, {cost[True]:5.1f} traced: {ratios[-1]:.3f};"
                f" {tokens:.0f} tokens a request; the machine was {psutil.cpu_percent():.0f}% busy",
                flush=True,
            )
    return statistics.median(ratios)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--protocol", choices=["http/protobuf", "grpc"], default="http/protobuf")
    parser.add_argument("--streams", type=int, default=128)
    parser.add_argument("--step", type=float, default=0.04, help="seconds between a stream's tokens")
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]
    connector = aiohttp.TCPConnector(limit=0)
    async with collecting() as collector, aiohttp.ClientSession(connector=connector) as http:
        with Processes() as processes:
            ratio = await measure(LiveFleet(processes, http, flags.step), collector, flags)
    print(f"Tracing adds {ratio - 1:.1%} (the median round), and may add {MOST - 1:.0%}.")
    return int(ratio > MOST)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))

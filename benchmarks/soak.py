"""Many open streams, then many requests with hang-ups and worker restarts: right answers and level memory.

The router and the shims are the real commands. The engines are scripted.
"""

import argparse
import asyncio
import collections
import contextlib
import itertools
import random
import resource
import signal
import sys
import time

import aiohttp
import psutil
import uvloop

from support.live_fleet import LiveFleet, idle, up
from support.processes import Processes

WARM_UP = 0.2  # of the requests
RESTART_SECONDS = 8
TURN_MEMORY = "4MiB"  # The warm-up fills it, so that any later growth is a leak.


@contextlib.asynccontextmanager
async def fleet(step_seconds):
    timeout = aiohttp.ClientTimeout(total=600)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout) as http:
        with Processes() as processes:
            live = LiveFleet(processes, http, step_seconds)
            for role in ("prefill", "prefill", "decode", "decode"):
                live.add_shim(role)
            live.add_router("--response-store=memory", f"--turn-memory={TURN_MEMORY}")
            await live.until(up)
            yield live


def memory(live):
    return psutil.Process(live.routers[0].process.pid).memory_info().rss


async def hold(streams):
    """Returns the router's bytes for each open stream, and the wrong answers."""
    async with fleet(step_seconds=0.25) as live:
        (router,) = live.routers
        await asyncio.gather(*(live.fault_in_answer(router, number, 1) for number in range(20)))
        before = peak = memory(live)
        answers = asyncio.gather(*(live.fault_in_answer(router, number, 20) for number in range(streams)))
        most_open = 0
        while not answers.done():
            most_open = max(most_open, (await live.admin(router))["open_requests"])
            peak = max(peak, memory(live))
            await asyncio.wait([answers], timeout=0.5)
        assert most_open == streams, f"only {most_open} streams were open at once"
        return (peak - before) / streams, list(filter(None, answers.result()))


async def churn(requests, clients):
    """Returns what happened, the router's memory after warm-up and at the end, and the wrong answers."""
    dice, numbers = random.Random(0), itertools.count()
    counts, levels, faults = collections.Counter(), [], []

    async def client(live):
        while (number := next(numbers)) < requests:
            if number == int(requests * WARM_UP):
                levels.append(memory(live))
            fields = {"n": dice.choice([1, 1, 1, 2]), "stream": dice.random() < 0.8}
            fields["tool_choice"] = dice.choice(["auto", "required"])
            try:
                async with asyncio.timeout(dice.uniform(0, 0.5) if dice.random() < 0.1 else None):
                    fault = await live.fault_in_answer(live.routers[0], number, dice.randint(1, 6), **fields)
                counts["answers"] += 1
                faults.extend([fault] if fault else [])
            except TimeoutError:
                counts["hang-ups"] += 1

    async def restart_workers(live):
        while True:
            await asyncio.sleep(RESTART_SECONDS)
            shim, how = dice.choice(live.shims), dice.choice([signal.SIGKILL, signal.SIGTERM])
            shim.process.send_signal(how)
            await asyncio.to_thread(shim.process.wait)
            live.start(shim)
            counts[f"restarts by {how.name}"] += 1
            await live.until(up)

    async with fleet(step_seconds=0.01) as live:
        restarts = asyncio.create_task(restart_workers(live))
        await asyncio.gather(*(client(live) for _ in range(clients)))
        levels.append(memory(live))
        restarts.cancel()
        await asyncio.sleep(2)  # a heartbeat, so that the loads are the engines' latest
        await live.until(idle, seconds=5)
        assert (await live.admin(live.routers[0]))["open_requests"] == 0
    return counts, levels, faults


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=2000)
    parser.add_argument("--requests", type=int, default=20_000)
    parser.add_argument("--clients", type=int, default=500)
    args = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    each, wrong = await hold(args.streams)
    print(f"{args.streams} open streams: {each / 1000:.0f} KB a stream, {len(wrong)} wrong", flush=True)
    began = time.monotonic()
    counts, (warm, last), faults = await churn(args.requests, args.clients)
    print(
        f"{args.requests} requests in {time.monotonic() - began:.0f} s: {dict(counts)}, {len(faults)} wrong"
    )
    print(f"router memory: {warm / 2**20:.0f} MiB after warm-up, {last / 2**20:.0f} at the end; engines idle")
    for fault in (*wrong, *faults)[:5]:
        print("wrong:", fault)
    return bool(wrong or faults) or each > 100_000 or last > warm * 1.1


if __name__ == "__main__":
    sys.exit(uvloop.run(main()))

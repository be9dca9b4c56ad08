"""128 streams beside a seeded mix of costly requests on every route. It takes about a minute."""

import asyncio
import contextlib
import gc
import itertools
import json
import statistics
import sys
import threading
from pathlib import Path

import psutil
from rig import clients
from rig.engine import Script
from rig.gateway import OURS, deploy
from rig.work import Work, asks, plain_prose

STEP, TOKENS = 0.04, 1000
MOST_GAP_MS, MOST_MEBIBYTES = 50, 1024


def weigh(router, sizes, stop):
    """Proportional sizes count a shared page once, as a container's limit does, and resident ones often."""
    while not stop.wait(0.25):
        proportional = resident = 0
        for process in (router, *router.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                memory = process.memory_full_info()
                proportional, resident = proportional + memory.pss, resident + memory.rss
        sizes.append((proportional / 2**20, resident / 2**20))


async def start_costly_clients(gateway, seconds):
    arguments = ("-m", "rig.costly", gateway.url, f"127.0.0.1:{gateway.grpc_port}", str(seconds))
    pipe = asyncio.subprocess.PIPE
    sender = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, stdin=pipe, stdout=pipe, cwd=Path(__file__).parent
    )
    await sender.stdout.readline()
    return sender


def gaps_over_the_step(streams):
    for stream in streams:
        pieces = zip(stream.times, stream.pieces, strict=True)
        thinking = [time for time, piece in pieces if b'"reasoning_content":"' in piece]
        yield from ((later - earlier - STEP) * 1e3 for earlier, later in itertools.pairwise(thinking))


async def main():
    work = Work(asks(128, "isolation"), 128, STEP, thought=plain_prose(TOKENS, "isolation"))
    async with deploy(OURS) as gateway:
        stage, sizes, stop = gateway.stage, [], threading.Event()
        ids = stage.encode(work.turn)
        stage.script_for_short_limits = Script(ids, STEP, tokens_a_step=25)
        sender = await start_costly_clients(gateway, len(ids) * STEP - 2)
        threading.Thread(target=weigh, args=(psutil.Process(gateway.router.pid), sizes, stop)).start()
        gc.disable()  # The engines and clients run in this process, and its pauses are not the router's.
        try:
            running = asyncio.create_task(gateway.run(work))
            await asyncio.sleep(1)
            streams, (report, _) = await asyncio.gather(running, sender.communicate(b"\n"))
        finally:
            stop.set()
    for stream in streams:
        clients.check(clients.CHAT, stream, work)
    endings = json.loads(report)
    for name, counts in endings.items():
        print(f"{name:28}{counts}")
    gaps = list(gaps_over_the_step(streams))
    p99, sent = statistics.quantiles(gaps, n=100)[-1], sum(sum(one.values()) for one in endings.values())
    print(f"128 whole streams beside {sent} costly requests")
    print(f"gap over the step: p99 {p99:.0f} ms (limit {MOST_GAP_MS}), longest {max(gaps):.0f} ms")
    most, resident = map(max, zip(*sizes, strict=True))
    print(f"router and helpers: {sizes[0][0]:.0f} MiB at first, {most:.0f} at most (limit {MOST_MEBIBYTES})")
    print(f"their resident sizes add up to {resident:.0f} MiB at most")
    sound = all(counts and not {"500", "INTERNAL"} & set(counts) for counts in endings.values())
    return int(not sound or p99 > MOST_GAP_MS or most > MOST_MEBIBYTES)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))

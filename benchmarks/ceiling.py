"""What one router does when it is offered more than it can serve, and whether its memory then goes back.

Requests arrive at a fixed rate, whatever becomes of the earlier ones. The router and the shims are the real
commands, and the engines are scripted. The clients speak bare HTTP, so that they cost less than the router.
"""

import argparse
import asyncio
import gc
import itertools
import json
import resource
import statistics
import sys
import time
from typing import NamedTuple

import aiohttp
import psutil
import uvloop
from rig.work import prose

from support import echo
from support.deployment import Reply
from support.live_fleet import API_KEY, LiveFleet, up
from support.processes import Processes

STEP = 0.02


class Flood(NamedTuple):
    rate: int  # So many requests arrive in a second.
    length: int = 1  # An answer has so many numbers, of about four tokens each.
    padding: str = ""


FLOODS = {
    "long prompts": Flood(150, padding=prose(30_000, "flood")),
    "small requests": Flood(1500),
    "long streams": Flood(250, length=120),
}
REST_SECONDS = 8
MOST_REFUSAL_SECONDS, MOST_MEMORY_KEPT = 2, 0.5  # The second is a share of what the flood added.


class Client(asyncio.Protocol):
    def __init__(self, number, flood):
        self.number, self.flood, self.sent = number, flood, time.monotonic()
        self.pieces, self.ended = [], asyncio.get_running_loop().create_future()

    def connection_made(self, transport):
        question = echo.question(self.number, self.flood.length, self.flood.padding)
        body = json.dumps(question | {"stream": True})
        headers = f"X-Api-Key: {API_KEY}\r\nContent-Length: {len(body)}\r\n"
        transport.write(f"POST /v1/chat/completions HTTP/1.0\r\n{headers}\r\n{body}".encode())

    def data_received(self, data):
        self.pieces.append(data)

    def connection_lost(self, error):
        self.ended.set_result(time.monotonic())

    def reply(self):
        head, _, body = b"".join(self.pieces).partition(b"\r\n\r\n")
        kind = "text/event-stream" if b"text/event-stream" in head else "application/json"
        return Reply(int(head.split()[1]), {"Content-Type": kind}, body)


async def ask(router, number, flood):
    host, port = router.address.split(":")
    client = Client(number, flood)
    await asyncio.get_running_loop().create_connection(lambda: client, host, port)
    await client.ended
    return client


def mebibytes(router):
    return psutil.Process(router.process.pid).memory_info().rss / 2**20


async def offer(router, flood, seconds):
    """Return the clients, and the router's peak memory."""
    asked, peak, began, numbers = [], 0, time.monotonic(), itertools.count()
    while (passed := time.monotonic() - began) < seconds:
        due = itertools.islice(numbers, int(passed * flood.rate) - len(asked))
        asked += [asyncio.create_task(ask(router, number, flood)) for number in due]
        await asyncio.sleep(0.01)
    clients = asyncio.gather(*asked)
    while not clients.done():
        peak = max(peak, mebibytes(router))
        await asyncio.wait([clients], timeout=0.5)
    return clients.result(), peak


def slowest_tenth(clients):
    return statistics.quantiles([one.ended.result() - one.sent for one in clients], n=10)[-1]


async def measure(router, name, seconds):
    """Print the figures of one flood, and return whether they miss their limits."""
    flood = FLOODS[name]
    alone = slowest_tenth(await asyncio.gather(*(ask(router, number, flood) for number in range(8))))
    before = mebibytes(router)
    clients, peak = await offer(router, flood, seconds)
    rested = time.monotonic() + REST_SECONDS
    served, refused = [], []
    for client in clients:
        if (reply := client.reply()).status in (
            429,
            503,
        ):  # The second has waited for the whole queue timeout.
            refused.append(client)
        else:
            assert not reply.error and reply.summary == echo.answer(client.number, flood.length), reply.error
            served.append(client)
    took = max(one.ended.result() for one in served) - clients[0].sent
    print(f"{name}, {flood.rate} a second for {seconds:g} s:")
    print(f"  {len(served)} answered, {len(served) / took:.0f} a second, all right")
    print(f"  nine in ten took at most {slowest_tenth(served):.1f} s, and {alone:.1f} s without the flood")
    wait = slowest_tenth(refused) if len(refused) > 1 else 0
    print(f"  {len(refused)} refused, nine in ten within {wait:.2f} s")
    await asyncio.sleep(rested - time.monotonic())
    after = mebibytes(router)
    print(f"  memory: {before:.0f} MiB before, {peak:.0f} at most, {after:.0f} afterwards", flush=True)
    # Python keeps the memory of small objects for the next burst, so only that of long prompts must go back.
    kept = flood.padding and after - before > MOST_MEMORY_KEPT * (peak - before)
    return wait > MOST_REFUSAL_SECONDS or bool(kept)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flood", choices=FLOODS, action="append", help="default: all")
    parser.add_argument("--seconds", type=float, default=12)
    args = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gc.disable()  # The clients' pauses are not the router's.
    async with aiohttp.ClientSession() as http:
        with Processes() as processes:
            live = LiveFleet(processes, http, STEP)
            for role in ("prefill", "decode"):
                live.add_shim(role)
            # Remembered turns are kept on purpose, up to their own limit.
            router = live.add_router("--response-store=off", "--turn-memory=0")
            await live.until(up)
            return any([await measure(router, name, args.seconds) for name in args.flood or FLOODS])


if __name__ == "__main__":
    sys.exit(uvloop.run(main()))

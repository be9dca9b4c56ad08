"""The memory of a router and its shims while agents' streams with screenshots are all open at once.

The router and the shims are the real commands. The engines are stand-ins for vLLM over HTTP.
"""

import argparse
import asyncio
import contextlib
import io
import json
import sys
import time

import aiohttp
import psutil

from support.deployment import model_folder
from support.processes import Processes, free_port
from support.seeing import MESSAGES, SEEING, body, picture
from support.stand_ins.core import Stage
from support.stand_ins.vllm import VllmHttpStandIn
from support.turns import END

SCREENSHOT = picture(None, size=(500, 400))  # 600 KB


class HeldEngine(VllmHttpStandIn):
    """No answer ends until `finish` is set."""

    sees = True
    finish = None

    async def steps(self, seen, most=None):
        async for token, reason in super().steps(seen, most):
            if reason and self.role == "decode" and seen.images:
                await self.finish.wait()
            yield token, reason


async def weigh(commands, peaks):
    """Keep each command's peak in MiB. Pages that it shares with its children count once."""

    def size(process):
        with contextlib.suppress(psutil.Error):
            return process.memory_full_info().pss
        return 0

    while True:
        for name, process in commands.items():
            family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
            peaks[name] = max(peaks.get(name, 0), await asyncio.to_thread(sum, map(size, family)) // 2**20)
        await asyncio.sleep(0.1)


async def main(streams, screenshots):
    folder, port, finish = model_folder(SEEING), free_port(), asyncio.Event()
    stage, commands, workers, peaks, begun = Stage(folder), {}, [], {}, []
    stage.write(f"Hm.</think>Click the button.{END}")
    request = body(MESSAGES, ["Book a table."], [SCREENSHOT] * screenshots)
    data = json.dumps(request | {"max_tokens": 99, "stream": True}).encode()

    async def ask(http):
        async with http.post(f"http://127.0.0.1:{port}{MESSAGES}", data=io.BytesIO(data)) as response:
            first = await response.content.readany()
            begun.append(response.status)
            if len(begun) == streams:
                print(f"all began within {time.monotonic() - started:.1f} s")
                asyncio.get_running_loop().call_later(1, finish.set)
            text = (first + await response.read()).decode()
            return None if "message_stop" in text else text[-300:]

    async with contextlib.AsyncExitStack() as stack:
        processes = stack.enter_context(Processes())
        for role in ("prefill", "decode"):
            engine, own = await HeldEngine(stage, role, finish=finish).start(), free_port()
            stack.push_async_callback(engine.crash)
            flags = "--engine=vllm", f"--engine-url={engine.url}", f"--port={own}"
            commands[role] = processes.start(role, "--model", folder, *flags)
            workers.append(f"--{role}=127.0.0.1:{own}")
        flags = f"--port={port}", "--response-store=off", *workers
        commands["router"] = processes.start("router", "--model", folder, *flags)
        await asyncio.to_thread(processes.wait_until_ready, f"http://127.0.0.1:{port}")
        stack.callback(asyncio.create_task(weigh(commands, peaks)).cancel)
        await asyncio.sleep(1)
        idle, started = dict(peaks), time.monotonic()
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        faults = list(filter(None, await asyncio.gather(*(ask(http) for _ in range(streams)))))
    print(f"{streams} bodies of {len(data) / 2**20:.1f} MiB, {len(faults)} failed", *faults[:1])
    for name, peak in peaks.items():
        print(f"{name}: {idle.get(name)} MiB idle, {peak} MiB at most")
    return bool(faults)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=100)
    parser.add_argument("--screenshots", type=int, default=8)
    sys.exit(asyncio.run(main(**vars(parser.parse_args()))))

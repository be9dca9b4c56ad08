"""Starting a gateway, and reading what it costs. `SMG` names the peer's program."""

import asyncio
import contextlib
import os
import statistics
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import aiohttp
import grpc
import psutil

from rig import clients
from rig.engine import Engine, Script, Stage
from rig.work import QWEN, Work, add_step, asks
from support.models import build_model
from support.processes import COMMAND, Processes, free_port

OURS, PEERS = "thinkrelay", ("smg", "smg-symphony")
VOCABULARY = "HuggingFaceTB/SmolLM3-3B"  # Its 128,000 tokens and its splitter are those of served models.
_FOLDER = tempfile.TemporaryDirectory()


@cache
def model_folder(family):
    return build_model(family.name, Path(_FOLDER.name, family.name), base=VOCABULARY)


@dataclass
class Cost:
    """Microseconds of CPU for each of the work's units."""

    router: float
    with_shims: float
    reads_a_token: float
    answer_ms: float  # This is the median time from a request to the end of its answer.


class Gateway:
    def __init__(self, stage, http):
        self.stage, self.http = stage, http
        self.port, self.grpc_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.channel = grpc.aio.insecure_channel(f"127.0.0.1:{self.grpc_port}")
        self.router, self.shims, self.start_up_seconds, self.idle_mebibytes = None, [], 0.0, 0.0

    def memory(self):
        """MiB of the router and its children. A page that they share counts once."""
        family = [router := psutil.Process(self.router.pid), *router.children(recursive=True)]
        return sum(member.memory_full_info().pss for member in family) / 2**20

    def script(self, work):
        return Script(self.stage.encode(work.turn), work.step)

    async def run(self, work, api=clients.CHAT):
        self.stage.script = self.script(work)
        return await self.send(work, self.bodies(work, api), api)

    def bodies(self, work, api=clients.CHAT):
        return [api.body(request, work.family.served_as) for request in work.requests]

    async def send(self, work, bodies, api=clients.CHAT):
        streams = []
        for start in range(0, len(bodies), work.together):
            streams += await asyncio.gather(
                *(api.stream(self, body) for body in bodies[start : start + work.together])
            )
        return streams

    async def take_turn(self, work, api):
        """Have every request answered, check the answers, and add them to conversations that go on."""
        streams = await self.run(work, api)
        for request, stream in zip(work.requests, streams, strict=True):
            clients.check(api, stream, work)
            if work.later_turns:
                (thought, arguments), call = api.read(stream), api.calls(stream)[0]
                seed = request["messages"][-1]["content"]
                add_step(request, call["id"], arguments, seed, reasoning_content=thought)
        return streams

    async def cost(self, work, api=clients.CHAT):
        if work.later_turns:
            await self.take_turn(work, api)
        before = _cpu_seconds([self.router]), _cpu_seconds(self.shims)
        streams = [stream for _ in range(work.later_turns or 1) for stream in await self.take_turn(work, api)]
        router, shims = _cpu_seconds([self.router]) - before[0], _cpu_seconds(self.shims) - before[1]
        tokens = len(self.stage.script.ids) * len(streams)
        units = tokens if work.unit == "token" else len(streams)
        reads = sum(len(stream.pieces) for stream in streams)
        wait = statistics.median(stream.times[-1] - stream.sent for stream in streams)
        return Cost(router / units * 1e6, (router + shims) / units * 1e6, reads / tokens, wait * 1e3)


def _cpu_seconds(parents):
    """With their children, by each process's own clock: the usual counters move in steps of 10 ms."""
    pids = [
        member.pid for parent in parents for member in (parent, *psutil.Process(parent.pid).children(True))
    ]
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


async def _start_ours(gateway, processes, engines, environment):
    model, workers = ("--model", gateway.stage.folder), []
    for engine in engines:
        port, url = free_port(), f"grpc://127.0.0.1:{engine.port}"
        flags = ("--port", port, "--engine", "sglang", "--engine-url", url)
        gateway.shims.append(processes.start(engine.role, *model, *flags, env=environment))
        workers += [f"--{engine.role}", f"127.0.0.1:{port}"]
        await _until_listening(port)  # so that the router's start-up is timed alone
    ports = ("--port", gateway.port, "--grpc-port", gateway.grpc_port)
    return [
        *COMMAND,
        "router",
        *model,
        *ports,
        "--served-model-name",
        gateway.stage.family.served_as,
        *workers,
    ]


def _smg_command(name, gateway, engines):
    command = [os.environ["SMG"], "launch", "--model-path", gateway.stage.folder, "--pd-disaggregation"]
    command += ["--host", "127.0.0.1", "--port", gateway.port, "--log-level", "warn"]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    command += ["--tokenizer-cache-enable-l1"]  # off by default, and SMG at its best is the peer
    for engine in engines:
        command += [
            f"--{engine.role}",
            f"grpc://127.0.0.1:{engine.port}",
            *["8998"] * (engine.role == "prefill"),
        ]
    if name == "smg-symphony":
        return [*command, "--parser", "symphony"]
    thoughts, calls = gateway.stage.family.parsers
    return [*command, "--reasoning-parser", thoughts, "--tool-call-parser", calls]


async def _until_listening(port):
    async with asyncio.timeout(120):
        while True:
            with contextlib.suppress(OSError):
                (await asyncio.open_connection("127.0.0.1", port))[1].close()
                return
            await asyncio.sleep(0.02)


async def _until_answering(gateway):
    await _until_listening(gateway.port)
    work = Work(asks(1, "first"), 1, family=gateway.stage.family)
    async with asyncio.timeout(120):
        while not clients.CHAT.read((await gateway.run(work))[0])[0]:
            await asyncio.sleep(0.05)


@contextlib.asynccontextmanager
async def deploy(name, family=QWEN, pairs=1):
    """Warmed up, with `pairs` prefill and as many decode engines."""
    state = {"XDG_STATE_HOME": tempfile.mkdtemp(dir=_FOLDER.name)}
    stage, environment = Stage(model_folder(family), family), os.environ | state
    engines = [await Engine(stage, role).start() for role in ("prefill", "decode") for _ in range(pairs)]
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        gateway = Gateway(stage, http)
        with Processes() as processes:
            if name == OURS:
                command = await _start_ours(gateway, processes, engines, environment)
            else:
                command = _smg_command(name, gateway, engines)
            began, gateway.router = time.monotonic(), processes.spawn(command, env=environment)
            await _until_answering(gateway)
            gateway.start_up_seconds, gateway.idle_mebibytes = time.monotonic() - began, gateway.memory()
            await gateway.cost(Work(asks(48, "warm-up", 1700), 8, family=family))
            yield gateway
        await gateway.channel.close()
    for engine in engines:
        await engine.server.stop(0)

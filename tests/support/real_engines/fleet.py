"""A real prefill engine and a real decode engine, each behind a shim, and a router before them."""

import asyncio
import contextlib
import os
import signal
from pathlib import Path

import aiohttp

from support.deployment import Reply
from support.processes import Processes, free_port
from thinkrelay.engines.remote import Target
from thinkrelay.proto import relay_pb2 as wire

LEASE_SECONDS = 900  # longer than the tests, so that blocks which come free were not merely left to expire
_BUILD = Path(__file__).parents[3] / "build"
_ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",  # or the first request with logprobs waits for a compiler
}


@contextlib.asynccontextmanager
async def serve_roles(engine, folder, roles, *router_flags):
    """`engine` is a `Vllm` or an `Sglang`. The router serves the model in `folder` as "m", at `url`."""
    async with Fleet(engine, folder) as fleet:
        for role in roles:
            fleet.add_engine(role)
            fleet.add_shim(role, fleet.engines[role])
        fleet.url = await fleet.add_router(*router_flags, **fleet.shims)
        yield fleet


def serve_pair(engine, folder, *router_flags):
    return serve_roles(engine, folder, ("prefill", "decode"), *router_flags)


class Fleet(contextlib.AsyncExitStack):
    def __init__(self, engine, folder):
        super().__init__()
        self.engine, self.folder = engine, folder
        self.engines, self.shims = {}, {}  # addresses, by role or name
        self.processes, self.http = self.enter_context(Processes()), aiohttp.ClientSession()
        self.push_async_callback(self.http.close)

    def add_engine(self, role, name=None):
        """Returns a function that kills it. A second engine of a role, and its shim, need a `name`."""
        port = free_port()
        program, *arguments = self.engine.command(self.folder, role, port)
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        process = self.processes.spawn(
            [_BUILD / self.engine.name / "bin" / program, *arguments],
            env=inherited | _ENVIRONMENT | self.engine.environment(),
            start_new_session=True,
        )
        self.callback(_kill_group, process)
        self.engines[name or role] = f"{self.engine.scheme}://127.0.0.1:{port}"
        return lambda: _kill_group(process)

    def add_shim(self, role, url, name=None, flags=()):
        port = free_port()
        process = self.processes.start(
            *(role, "--model", self.folder, "--port", port),
            *("--engine", self.engine.name, "--engine-url", url),
            *("--kv-lease", LEASE_SECONDS, *flags),
        )
        self.shims[name or role] = f"127.0.0.1:{port}"
        return process

    async def add_router(self, *flags, **shims):
        port = free_port()
        self.processes.start(
            *("router", "--model", self.folder, "--served-model-name", "m", *flags),
            *("--port", port, "--grpc-port", free_port()),
            *(word for role, address in shims.items() for word in (f"--{role}", address)),
        )
        await asyncio.to_thread(self.processes.wait_until_ready, f"http://127.0.0.1:{port}", 900)
        return f"http://127.0.0.1:{port}"

    def adapter(self, role):
        kind = wire.Role.Value(f"ROLE_{role.upper()}")
        return self.engine.adapter(Target(self.engines[role], kind, self.folder, lease_seconds=LEASE_SECONDS))

    def post(self, question, url=None, **body):
        body = {"model": "m", "messages": [{"role": "user", "content": question}], "temperature": 0, **body}
        return self.http.post(f"{url or self.url}/v1/chat/completions", json=body)

    async def chat(self, question, **body):
        async with self.post(question, **body) as response:
            return Reply(response.status, response.headers, await response.read())


def _kill_group(process):
    """An engine's scheduler and workers are processes too."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)

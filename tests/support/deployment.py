"""A router and its shims in the test's own event loop, over real sockets, in front of scripted engines."""

import asyncio
import contextlib
import json
import tempfile
import time
from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path

import aiohttp

from support.models import build_model
from support.processes import free_port
from support.scripted import Script, ScriptedEngine
from thinkrelay.decode_worker_shim.role import DecodeRole
from thinkrelay.model import Model
from thinkrelay.prefill_worker_shim.role import PrefillRole
from thinkrelay.relay.checkpoint import tokenizer_fingerprint
from thinkrelay.relay.security import LinkSecurity
from thinkrelay.router.live_models import ModelConfig
from thinkrelay.router.server import RouterConfig, running_router
from thinkrelay.worker.role import PlainRole
from thinkrelay.worker.shim import ShimConfig, serve_shim

MODEL = "test-model"
HELLO = [{"role": "user", "content": "Hello"}]
_ROLES = {"prefill": PrefillRole, "decode": DecodeRole, "plain": PlainRole}
_FOLDERS = tempfile.TemporaryDirectory()


@cache
def model_folder(family):
    return build_model(family, Path(_FOLDERS.name, getattr(family, "template", family)))


@cache
def loaded(family):
    folder = model_folder(family)
    return Model.load(folder, name=folder.name), tokenizer_fingerprint(folder)


async def until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.01)


class ShimInLoop:
    engine_timeout = 0.5

    def __init__(
        self, role, engine, tokenizer, security, host="127.0.0.1", port=None, drain_timeout=30, **settings
    ):
        self.role, self.engine, self.address = _ROLES[role](), engine, f"{host}:{port or free_port()}"
        self._config = ShimConfig(
            self.role,
            tokenizer,
            self.address,
            security,
            self.engine_timeout,
            drain_timeout,
            **settings,
        )
        self.start()

    def start(self):
        self._stop = asyncio.Event()
        self._task = asyncio.create_task(serve_shim(self.engine, self._config, self._stop))

    async def drain(self):
        self._stop.set()
        await self._task

    async def kill(self):
        self._task.cancel()
        await asyncio.wait([self._task])


@dataclass
class Choice:
    reasoning: str = ""
    content: str = ""
    calls: list = field(default_factory=list)
    logprobs: list = field(default_factory=list)
    finish_reasons: list = field(default_factory=list)

    def add(self, choice):
        part = choice.get("delta") or choice.get("message") or {}
        self.reasoning += part.get("reasoning_content") or ""
        self.content += part.get("content") or ""
        for call in part.get("tool_calls") or ():
            if "id" in call:
                self.calls.append([call["function"]["name"], ""])
            self.calls[-1][1] += call["function"]["arguments"]
        self.logprobs += (choice.get("logprobs") or {}).get("content", ())
        self.finish_reasons += filter(None, [choice["finish_reason"]])

    @property
    def summary(self):
        calls = [(name, json.loads(arguments)) for name, arguments in self.calls]
        return self.reasoning.strip(), self.content.strip(), calls, self.finish_reasons


class Reply:
    """A Chat Completions answer, streamed or whole."""

    def __init__(self, status, headers, body):
        self.status, self.headers, self.text = status, headers, body.decode()
        self.choices, self.error, self.usage, self.explain = {}, None, None, None
        streamed = headers["Content-Type"] == "text/event-stream"
        parts = (
            [line[6:] for line in body.split(b"\n") if line.startswith(b"data: {")] if streamed else [body]
        )
        for part in map(json.loads, parts):
            for key in ("error", "usage", "explain"):
                setattr(self, key, part.get(key) or getattr(self, key))
            for choice in part.get("choices", ()):
                self.choices.setdefault(choice["index"], Choice()).add(choice)

    @property
    def summary(self):
        assert self.status == 200 and not self.error, (self.status, self.error)
        return self.choices[0].summary


class Deployment:
    """`script` is what the engines write next. Set it with `write`."""

    def __init__(self, family, stack):
        self.model, self.tokenizer = loaded(family)
        self.script, self.shims, self._stack = Script([[]]), [], stack
        self.http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        stack.push_async_callback(self.http.close)

    def encode(self, text):
        return self.model.tokenizer.encode(text, add_special_tokens=False).ids

    def write(self, *outputs, **settings):
        """One text a choice, each with its end token unless it is to be cut."""
        self.script = Script([self.encode(output) for output in outputs], **settings)
        return self.script

    def add_shim(self, role, *, tokenizer=None, security=None, engine=None, **settings):
        """`engine` is a scripted engine, or the capabilities of a new one."""
        scripted = engine if isinstance(engine, ScriptedEngine) else ScriptedEngine(self, **(engine or {}))
        shim = ShimInLoop(role, scripted, tokenizer or self.tokenizer, security or LinkSecurity(), **settings)
        self._stack.push_async_callback(shim.kill)
        self.shims.append(shim)
        return shim

    def pool(self, role):
        return [shim for shim in self.shims if isinstance(shim.role, _ROLES[role])]

    def busy(self, role="decode"):
        return [shim for shim in self.pool(role) if shim.engine.running]

    def model_config(self, *names, **settings):
        workers = [(shim.address, shim.role.kind) for shim in self.shims]
        return ModelConfig(names or (MODEL,), self.model, self.tokenizer, **{"workers": workers} | settings)

    async def add_router(self, wait=True, **settings):
        """The latest router is the one that `url`, `grpc_address`, `router` and `fleet` speak of."""
        own = {one.name: settings.pop(one.name) for one in fields(ModelConfig) if one.name in settings}
        usual = {"port": free_port(), "grpc_port": free_port(), "drain_timeout": 1}
        models = [self.model_config(*own.pop("names", ()), **own)]
        config = RouterConfig(**{"models": models} | usual | settings)
        self.router = await self._stack.enter_async_context(running_router(config))
        self.fleet = next(iter(self.router.models)).fleet
        self.url = f"{'https' if config.tls else 'http'}://127.0.0.1:{config.port}"
        self.grpc_address = f"127.0.0.1:{config.grpc_port}"
        if wait:
            await self.all_ready()
        return self.url

    async def all_ready(self):
        workers = self.fleet.workers
        await until(lambda: workers and all(worker.usable for worker in workers.values()))

    def post(self, url=None, headers=None, ssl=True, **body):
        body = {"model": MODEL, "messages": HELLO, **body}
        return self.http.post(f"{url or self.url}/v1/chat/completions", json=body, headers=headers, ssl=ssl)

    async def chat(self, **body):
        if body.get("stream"):
            body.setdefault("stream_options", {"include_usage": True})
        async with self.post(**body) as response:
            return Reply(response.status, response.headers, await response.read())


@contextlib.asynccontextmanager
async def deploy(family="qwen3", prefill=1, decode=1, plain=0, engine=None, **router):
    """`engine` holds the engines' capabilities, and the rest goes to `RouterConfig` or `ModelConfig`."""
    async with contextlib.AsyncExitStack() as stack:
        deployment = Deployment(family, stack)
        for role, count in {"prefill": prefill, "decode": decode, "plain": plain}.items():
            for _ in range(count):
                deployment.add_shim(role, engine=engine, security=router.get("link"))
        if deployment.shims:
            await deployment.add_router(**router)
        yield deployment

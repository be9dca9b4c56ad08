"""Released and current processes side by side, as in a rolling upgrade, driven only from outside."""

import asyncio
import contextlib
import itertools
import json
import shutil
from dataclasses import dataclass, field

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.deployment import HELLO, MODEL, Reply, model_folder, until
from support.processes import Processes, free_port, thinkrelay
from support.stand_ins.core import Stage
from support.stand_ins.sglang import SglangSchedulerStandIn
from support.stand_ins.vllm import VllmHttpStandIn
from support.turns import END, NOTE, THOUGHT, TOOLS, call, expected, turn

AGES, ROLES = ("old", "new"), ("prefill", "decode")
# SGLang's legs meet while both run, and vLLM's prefill hands its blocks off when it is done.
ENGINES = {"sglang": SglangSchedulerStandIn, "vllm": VllmHttpStandIn}
FORCED = {"model": MODEL, "messages": HELLO, "tools": TOOLS, "tool_choice": "required"}
ADMIN = {"x-api-key": "admin"}


@dataclass
class Router:
    http: aiohttp.ClientSession
    captures: object
    port: int = field(default_factory=free_port)
    grpc_port: int = field(default_factory=free_port)

    async def ask(self, method, path, body=None):
        url = f"http://127.0.0.1:{self.port}{path}"
        async with self.http.request(method, url, json=body, headers=ADMIN) as response:
            return response.status, response.headers, await response.read()

    async def chat(self, **body):
        return Reply(*await self.ask("POST", "/v1/chat/completions", FORCED | body))

    async def states(self):
        workers = json.loads((await self.ask("GET", "/admin/workers"))[2])["workers"]
        return {worker["address"]: worker["state"] for worker in workers}

    async def use(self, shims):
        """Make these, a role by address, its only workers. As in an upgrade, the new ones join first."""
        async with asyncio.timeout(120):
            while True:
                with contextlib.suppress(aiohttp.ClientConnectionError):
                    for address, role in shims.items():
                        await self.ask("POST", "/admin/workers", {"address": address, "role": role})
                    states = await self.states()
                    assert "refused" not in states.values(), await self.ask("GET", "/admin/workers")
                    if all(states[address] == "ready" for address in shims):
                        break
                await asyncio.sleep(0.05)
        for address in states.keys() - shims.keys():
            await self.ask("DELETE", f"/admin/workers/{address}")


@dataclass
class Fleet:
    stage: Stage
    routers: dict = field(default_factory=dict)
    engines: dict = field(default_factory=dict)  # this and the next are by engine, role and age
    shims: dict = field(default_factory=dict)

    async def router(self, name, prefill="new", decode="new", engine="sglang"):
        ages = {"prefill": prefill, "decode": decode}
        await self.routers[name].use({self.shims[engine, role, age]: role for role, age in ages.items()})
        return self.routers[name]


@pytest.fixture(scope="module")
async def fleet(old, new, tmp_path_factory):
    fleet, sides = Fleet(Stage(model_folder("qwen3"))), {"old": old, "new": new}
    model, own_format = ("--model", fleet.stage.folder), tmp_path_factory.mktemp("format") / "own.toml"
    own_format.write_text('version = 1\nname = "own"\nextends = "qwen3"\n')
    async with contextlib.AsyncExitStack() as stack:
        http = await stack.enter_async_context(aiohttp.ClientSession())
        processes = stack.enter_context(Processes())
        for key in itertools.product(ENGINES, ROLES, AGES):
            (kind, role, age), port = key, free_port()
            fleet.engines[key] = engine = await ENGINES[kind](fleet.stage, role).start()
            stack.push_async_callback(engine.crash)
            fleet.shims[key] = f"127.0.0.1:{port}"
            flags = ("--engine", kind, "--engine-url", engine.url, "--engine-timeout", 60)
            processes.start(role, *model, "--port", port, *flags, env=sides[age].environment)
        launches = {"old": (old,), "new": (new,), "old with a format file": (old, "--format", own_format)}
        for name, (side, *flags) in launches.items():
            fleet.routers[name] = router = Router(http, tmp_path_factory.mktemp("captures"))
            flags += ["--port", router.port, "--grpc-port", router.grpc_port, "--served-model-name", MODEL]
            flags += ["--admin-key", "admin", "--inspector", "--capture", router.captures]
            processes.start("router", *model, *flags, "--capture-keep", "all", env=side.environment)
        yield fleet


@pytest.mark.parametrize(("router", "prefill", "decode"), list(itertools.product(AGES, repeat=3)))
@pytest.mark.parametrize("engine", ENGINES)
async def test_any_mix_answers_and_forces_a_call_after_a_thought(fleet, engine, router, prefill, decode):
    router, writer = (
        await fleet.router(router, prefill, decode, engine),
        fleet.engines[engine, "decode", decode],
    )
    for stream in (False, True):
        fleet.stage.write(f"<think>\nHm.\n</think>\n\nHello.{END}")
        assert (await router.chat(tool_choice="auto", stream=stream)).summary == (
            "Hm.",
            "Hello.",
            [],
            ["stop"],
        )
        assert not writer.seen[-1].grammar
        fleet.stage.write(turn())
        assert (await router.chat(stream=stream)).summary == expected()
        # The grammar either waits for the thought's end or admits the thought, and it always holds the call.
        seen = writer.seen[-1]
        assert seen.constrained.strip() == (call() if seen.waits else turn().removesuffix(END))


@pytest.mark.parametrize(("first", "second"), [AGES, AGES[::-1]])
@pytest.mark.parametrize("age", AGES)
async def test_a_stream_moves_to_the_other_releases_shims(fleet, age, first, second):
    router = await fleet.router(age, first, first)
    ids = fleet.stage.write(turn(), stall_at=20)
    async with router.http.post(
        f"http://127.0.0.1:{router.port}/v1/chat/completions", json=FORCED | {"stream": True}
    ) as response:
        read = b""
        while "Step 1" not in str(Reply(200, response.headers, read).choices):
            read += await response.content.readline()
        await until(lambda: fleet.stage.stalled)
        await fleet.router(age, second, second)
        assert Reply(response.status, response.headers, read + await response.read()).summary == expected()
    assert fleet.engines["sglang", "decode", second].seen[-1].prompt[-1] in ids[1:20]


async def test_the_released_client_talks_to_a_new_router(fleet, old):
    router = await fleet.router("new")
    fleet.stage.write(turn())
    answer = await asyncio.to_thread(
        old.run, "force_a_call", f"127.0.0.1:{router.grpc_port}", json.dumps(TOOLS)
    )
    assert answer == [THOUGHT, [["note", {"text": NOTE}]]]


CHAT = {"model": MODEL, "messages": HELLO, "max_tokens": 200}
PROMPT, INPUT = {"model": MODEL, "prompt": "Hello"}, {"model": MODEL, "input": "Hello"}
ROUTES = [
    *(("GET", path, None, 200) for path in ("/health", "/healthz", "/readyz", "/metrics", "/admin/workers")),
    *(("GET", path, None, 200) for path in ("/v1/models", f"/v1/models/{MODEL}")),
    *(("GET", path, None, 200) for path in ("/inspector", "/inspector/api/answers")),
    *(("POST", path, CHAT, 200) for path in ("/v1/chat/completions", "/inspector/api/chat")),
    *(("POST", path, CHAT, 200) for path in ("/v1/messages", "/v1/messages/count_tokens")),
    *(("POST", path, INPUT, 200) for path in ("/v1/responses", "/v1/responses/input_tokens")),
    *(("POST", path, PROMPT, 200) for path in ("/v1/completions", "/tokenize", "/v1/tokenize")),
    *(("POST", path, {"model": MODEL, "tokens": [100]}, 200) for path in ("/detokenize", "/v1/detokenize")),
    ("POST", "/v1/chat/completions", CHAT | {"model": "other"}, 404),
    ("POST", "/v1/chat/completions", CHAT | {"messages": []}, 400),
    ("POST", "/v1/messages", CHAT | {"messages": []}, 400),
    ("POST", "/v1/completions", PROMPT | {"prompt": [100] * 140_000}, 400),
    ("GET", "/v1/chat/completions", None, 405),
    ("GET", "/nowhere", None, 404),
    ("POST", "/admin/workers/127.0.0.1:1/drain", None, 404),
    ("DELETE", "/admin/workers/127.0.0.1:1", None, 404),
]


def shape(value, path=""):
    """The paths in a JSON value, with the values that programs branch on."""
    if isinstance(value, dict):
        return {path}.union(*(shape(item, f"{path}.{key}") for key, item in value.items()))
    if isinstance(value, list):
        return {path}.union(*(shape(item, f"{path}[]") for item in value))
    return {f"{path}={value}" if path.endswith((".code", ".type", ".object", "_reason")) else path}


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    ROUTES,
    ids=[f"{route[0]} {route[1]} {route[3]}" for route in ROUTES],
)
async def test_routes_keep_their_statuses_fields_and_error_codes(fleet, method, path, body, status):
    shapes = {}
    for age in AGES:
        router = await fleet.router(age)
        fleet.stage.write(f"<think>\nHm.\n</think>\n\nHello.{END}")
        answered, headers, content = await router.ask(method, path, body)
        assert answered == status, (age, content)
        kind = headers["Content-Type"].partition(";")[0]
        shapes[age] = {kind} | (shape(json.loads(content)) if kind == "application/json" else set())
    assert not shapes["old"] - shapes["new"]


async def test_metrics_keep_their_names_types_and_labels(fleet):
    series = {}
    for age in AGES:
        router = await fleet.router(age)
        fleet.stage.write(turn())
        assert (await router.chat(stream=True)).summary == expected()
        families = text_string_to_metric_families((await router.ask("GET", "/metrics"))[2].decode())
        series[age] = {
            (family.type, sample.name, label)
            for family in families
            for sample in family.samples
            for label in (None, *sample.labels)
        }
    assert ("counter", "thinkrelay_requests_total", "ending") in series["old"]
    assert not series["old"] - series["new"]


@pytest.mark.parametrize("name", ["old", "old with a format file"])
async def test_released_captures_open_and_replay_the_same(fleet, old, name, tmp_path):
    router, files = await fleet.router(name), []
    broken = turn().replace("\n</tool_call>", "")
    for output, body in ((turn(), {}), (broken, {"stream": True}), (turn(), {"max_tokens": 90})):
        fleet.stage.write(output)
        pattern = f"*{(await router.chat(tool_choice='auto', **body)).headers['X-Request-Id']}*.json"
        await until(lambda pattern=pattern: list(router.captures.glob(f"[!.]{pattern}")))
        files += router.captures.glob(f"[!.]{pattern}")
    assert bool(json.loads(files[0].read_text()).get("format_table")) == (name != "old")
    for file in (*files, *old.source.glob("tests/diagnostics/cases/*.json")):
        shutil.copy(file, tmp_path)

    replayed = thinkrelay("replay", "--strict", "--json", tmp_path)
    verdicts = [json.loads(line)["verdict"] for line in replayed.stdout.splitlines()]
    assert verdicts == ["same"] * 5, replayed.stdout + replayed.stderr
    then, now = (
        json.loads(thinkrelay("explain", "--json", files[1], env=environment).stdout)
        for environment in (old.environment, None)
    )
    assert not shape(then) - shape(now)
    assert all(now[key] == then[key] for key in ("returned", "tokens", "suspicious", "changes"))


@pytest.mark.parametrize(("prefill", "decode"), list(itertools.product(AGES, repeat=2)))
async def test_a_field_that_a_released_shim_would_ignore_is_refused(fleet, prefill, decode):
    router = await fleet.router("new", prefill, decode)
    fleet.stage.write(turn())
    reply = await router.chat(min_tokens=3)
    if prefill == decode == "new":
        assert (
            reply.summary == expected() and fleet.engines["sglang", "decode", "new"].seen[-1].min_tokens == 3
        )
    else:
        assert (reply.status, reply.error["param"]) == (400, "min_tokens")

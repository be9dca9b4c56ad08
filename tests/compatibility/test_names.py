"""What the last release's manual shows is still there: flags, Python and gRPC names, routes and metrics."""

import importlib
import json
import tomllib
from pathlib import Path

import pytest
from compatibility.grpc_names import grpc_names
from prometheus_client.parser import text_string_to_metric_families

from support.deployment import HELLO, MODEL, deploy
from support.turns import END
from thinkrelay.cli.main import thinkrelay
from thinkrelay.proto import api_pb2

HERE = Path(__file__).parent
NAMES = tomllib.loads((HERE / "names.toml").read_text())


@pytest.mark.parametrize("command", NAMES["flags"])
def test_a_command_keeps_its_flags(command):
    flags = thinkrelay.get_command(None, command).params
    assert set(NAMES["flags"][command]) <= {
        name for flag in flags for name in flag.opts + flag.secondary_opts
    }


@pytest.mark.parametrize("command", ["demo", "serve", "router", "prefill", "decode", "worker"])
def test_a_command_that_serves_keeps_its_variables(command):
    flags = (flag.removeprefix("--") for flag in NAMES["flags"][command] if not flag.startswith("--no-"))
    shown = {f"THINKRELAY_{flag.upper().replace('-', '_')}" for flag in flags}
    assert shown <= {flag.envvar for flag in thinkrelay.get_command(None, command).params}


@pytest.mark.parametrize("module", NAMES["python"])
def test_a_module_keeps_its_names(module):
    def exists(name, member=None):
        value = getattr(importlib.import_module(module), name, None)
        return value is not None and member in (None, *dir(value), *getattr(value, "__annotations__", ()))

    assert [name for name in NAMES["python"][module] if not exists(*name.split("."))] == []


def test_the_grpc_api_keeps_its_names_numbers_and_types():
    assert set((HERE / "grpc_names.txt").read_text().splitlines()) <= set(grpc_names(api_pb2.DESCRIPTOR))


CHAT = {"model": MODEL, "messages": HELLO, "max_tokens": 200}
PROMPT, INPUT = {"model": MODEL, "prompt": "Hello"}, {"model": MODEL, "input": "Hello"}
ROUTES = [
    *(("GET", path, None) for path in ("/health", "/healthz", "/readyz", "/metrics", "/admin/workers")),
    *(("GET", path, None) for path in ("/v1/models", f"/v1/models/{MODEL}", "/inspector")),
    *(("POST", path, CHAT) for path in ("/v1/chat/completions", "/v1/messages", "/v1/messages/count_tokens")),
    *(("POST", path, INPUT) for path in ("/v1/responses", "/v1/responses/input_tokens")),
    *(("POST", path, PROMPT) for path in ("/v1/completions", "/tokenize", "/v1/tokenize")),
    *(("POST", path, {"model": MODEL, "tokens": [100]}) for path in ("/detokenize", "/v1/detokenize")),
]


@pytest.fixture(scope="module")
async def ask():
    async with deploy(admin_key="admin", inspector=True) as live:

        async def ask(method, path, body=None):
            live.write(f"<think>\nHm.\n</think>\n\nHello.{END}")
            async with live.http.request(
                method, live.url + path, json=body, headers={"x-api-key": "admin"}
            ) as reply:
                return reply.status, await reply.text()

        yield ask


@pytest.mark.parametrize(("method", "path", "body"), ROUTES, ids=[path for _, path, _ in ROUTES])
async def test_a_route_answers(ask, method, path, body):
    status, text = await ask(method, path, body)
    assert status == 200, text


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        ({"model": "other"}, 404, "model_not_found"),
        ({"prompt": [100] * 140_000}, 400, "context_length_exceeded"),
    ],
)
async def test_an_error_keeps_its_code(ask, body, status, code):
    answered, text = await ask("POST", "/v1/completions", PROMPT | body)
    assert (answered, json.loads(text)["error"]["code"]) == (status, code)


async def test_the_metrics_keep_their_names(ask):
    families = text_string_to_metric_families((await ask("GET", "/metrics"))[1])
    served = {family.name + "_total" * (family.type == "counter") for family in families}
    assert set(NAMES["metrics"]) - served == set()

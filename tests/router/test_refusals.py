"""A bad request gets a 4xx that names the field, and no worker hears of it."""

import codecs
import io
import json

import pytest

from support.deployment import HELLO, MODEL, deploy
from support.turns import END, TOOLS
from thinkrelay.router import limits
from thinkrelay.router.limits import Limits


@pytest.fixture(scope="module")
async def d():
    async with deploy(limits=Limits(body_bytes=5_000_000)) as deployment:
        yield deployment


def nested(depth):
    schema = {"type": "string"}
    for _ in range(depth):
        schema = {"type": "array", "items": schema}
    return schema


def tool(name="f", **function):
    return {"type": "function", "function": {"name": name, **function}}


def shaped(schema):
    return {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}


IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}
BAD_FIELDS = [
    ({"messages": []}, "messages"),
    ({"messages": "Hello"}, "messages"),
    ({"messages": [{"role": "wizard", "content": "x"}]}, "messages[0].role"),
    ({"messages": [{"role": "user", "content": [IMAGE]}]}, "messages[0].content[0]"),
    ({"messages": [{"role": "user", "content": 7}]}, "messages[0].content"),
    ({"messages": HELLO * (limits.MESSAGES + 1)}, "messages"),
    ({"messages": [{"role": "user", "content": "word " * 140_000}]}, "messages"),
    ({"max_tokens": 0}, "max_tokens"),
    ({"max_completion_tokens": -1}, "max_completion_tokens"),
    ({"temperature": 9}, "temperature"),
    ({"temperature": "warm"}, "temperature"),
    ({"seed": 2**70}, "seed"),
    ({"n": 0}, "n"),
    ({"n": 129}, "n"),
    ({"logit_bias": {"99999999": 1}}, "logit_bias"),
    ({"top_logprobs": 3}, "top_logprobs"),
    ({"stop": ["x" * 2000]}, "stop"),
    ({"thinking_token_budget": -4}, "thinking_token_budget"),
    ({"tool_choice": "required"}, "tool_choice"),
    ({"tools": TOOLS, "tool_choice": tool("other")}, "tool_choice"),
    ({"tools": TOOLS, "tool_choice": "always"}, "tool_choice"),
    ({"tools": TOOLS * 2}, "tools[1]"),
    ({"tools": [tool("")]}, "tools[0]"),
    ({"tools": [{"type": "custom"}]}, "tools[0].type"),
    ({"tools": [tool(f"f{n}") for n in range(limits.TOOLS + 1)]}, "tools"),
    ({"tools": [tool(parameters=nested(limits.SCHEMA_DEPTH))]}, "tools[0]"),
    ({"tools": [tool(parameters={"description": "x" * limits.SCHEMA_BYTES})]}, "tools[0]"),
    ({"response_format": {"type": "json_schema"}}, "response_format.json_schema.schema"),
    ({"response_format": shaped({"$ref": "#/$defs/gone"})}, "response_format"),
    ({"response_format": shaped({"type": "string", "pattern": "(("})}, "response_format"),
    ({"chat_template_kwargs": {"messages": []}}, "chat_template_kwargs"),
    ({"modalities": ["audio"]}, "modalities"),
    ({"guided_regex": "a+"}, "guided_regex"),
    ({"min_tokens": 9, "max_tokens": 8}, "min_tokens"),
    ({"stop_token_ids": [10**9]}, "stop_token_ids"),
    ({"priority": 2**40}, "priority"),
    ({"structured_outputs": {"regex": "(a"}}, "structured_outputs"),
    ({"structured_outputs": {"choice": []}}, "structured_outputs.choice"),
    ({"structured_outputs": {"json": "{"}}, "structured_outputs.json"),
    ({"structured_outputs": {"json": "{" + " " * 2**22 + "}"}}, "structured_outputs.json"),
    ({"structured_outputs": {"json": {}, "regex": "a"}}, "structured_outputs"),
    ({"structured_outputs": {"grammar": "root ::= missing"}}, "structured_outputs"),
    ({"structured_outputs": {"grammar": 'root ::= "a"', "regex": "a"}}, "structured_outputs"),
    ({"structured_outputs": {"structural_tag": "{"}}, "structured_outputs.structural_tag"),
    ({"structured_outputs": {"structural_tag": {}}}, "structured_outputs"),
    ({"structured_outputs": {"grammar": 'start: "a"'}}, "structured_outputs"),
    ({"structured_outputs": {"structural_tag": {"format": {"type": "sequence"}}}}, "structured_outputs"),
    (
        {"response_format": {"type": "structural_tag", "format": {"type": "token", "token": 1}}},
        "response_format",
    ),
    ({"response_format": {"type": "structural_tag", "structures": [{}], "triggers": []}}, "response_format"),
    ({"add_generation_prompt": False}, "add_generation_prompt"),
]


@pytest.mark.parametrize(
    ("fields", "field"), BAD_FIELDS, ids=[f"{n}-{case[1]}" for n, case in enumerate(BAD_FIELDS)]
)
async def test_the_field_at_fault_is_named(d, fields, field):
    script = d.write(f"Hi{END}")
    reply = await d.chat(**fields)
    assert (reply.status, reply.error["type"]) == (400, "invalid_request_error")
    assert reply.error["param"].startswith(field), reply.error
    assert not script.prefills


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"structured_outputs": {"grammar": "root ::= missing"}}, "structured_outputs"),
        *(
            (
                {"response_format": {"type": "structural_tag", "format": {}}, "structured_outputs": no_form},
                "response_format",
            )
            for no_form in ({}, {"regex": None, "json_object": False})
        ),
    ],
)
async def test_a_form_that_does_not_compile_is_refused_under_its_own_name_alone(d, fields, field):
    error = (await d.chat(**fields)).error
    named = [name for name in ("response_format", "structured_outputs") if name in error["message"]]
    assert (error["param"], named) == (field, [field])


GOOD = json.dumps({"model": MODEL, "messages": HELLO}).encode()
BODIES = {
    "plain": (GOOD, 200),
    "with a byte order mark": (codecs.BOM_UTF8 + GOOD, 200),
    "with nulls and harmless fields": (GOOD[:-1] + b', "stop": null, "audio": null, "store": false}', 200),
    "empty": (b"", 400),
    "cut": (GOOD[:-5], 400),
    "a list": (b"[]", 400),
    "not UTF-8": (b'{"model": "\xff"}', 400),
    "half a surrogate pair": (GOOD.replace(b"Hello", b"\\ud83d"), 400),
    "NaN": (GOOD[:-1] + b', "top_p": NaN}', 400),
    "deep": (GOOD[:-1] + b', "metadata": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", 400),
    "another model": (GOOD.replace(MODEL.encode(), b"other"), 404),
    "too long": (GOOD + b" " * 5_000_000, 413),
    "too many values": (GOOD[:-1] + b', "metadata": [' + b"0," * limits.JSON_VALUES + b"0]}", 413),
}


@pytest.mark.parametrize("name", BODIES)
async def test_bodies(d, name):
    d.write(f"Hi{END}")
    data, status = BODIES[name]
    async with d.http.post(f"{d.url}/v1/chat/completions", data=io.BytesIO(data)) as response:
        assert (response.status, "error" in await response.json()) == (status, status != 200)


@pytest.mark.parametrize(("path", "status"), [("/v1/chat/completions", 405), ("/v2/nothing", 404)])
async def test_a_wrong_route_gets_a_json_error(d, path, status):
    async with d.http.get(d.url + path) as response:
        assert response.status == status
        assert path in (await response.json())["error"]["message"]


async def test_a_flood_of_wrong_values_is_refused_without_listing_them(d):
    reply = await d.chat(logit_bias=dict.fromkeys(range(20_000), "much"))
    assert reply.status == 400 and "values of the wrong type" in reply.error["message"]


@pytest.mark.parametrize("extra", [0, 1])
async def test_the_limit_on_a_bodys_depth_is_the_one_named(d, extra):
    d.write(f"Hi{END}")
    depth = limits.BODY_DEPTH - 1 + extra
    reply = await d.chat(metadata=json.loads("[" * depth + "1" + "]" * depth))
    assert reply.status == (400 if extra else 200)
    assert not extra or f"more than {limits.BODY_DEPTH} levels" in reply.error["message"]

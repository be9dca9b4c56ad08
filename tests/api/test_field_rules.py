"""Null, unknown and unsupported fields, hosted tools, and what operators set, on every API."""

import logging
import typing

import pytest
from pydantic import BaseModel
from typing_extensions import get_type_hints, is_typeddict

from support.deployment import HELLO, deploy
from support.turns import END, TOOLS
from thinkrelay.router import limits
from thinkrelay.router.api.chat.request import ChatBody
from thinkrelay.router.api.completions import CompletionBody
from thinkrelay.router.api.messages.request import MessagesBody
from thinkrelay.router.api.responses.request import ResponsesBody
from thinkrelay.router.api.services import ApiOptions
from thinkrelay.router.api.tokens import DetokenizeBody, TokenizeBody

CHAT, RESPONSES, MESSAGES = CONVERSATIONS = ("/v1/chat/completions", "/v1/responses", "/v1/messages")
BODIES = {
    CHAT: {"messages": HELLO},
    RESPONSES: {"input": HELLO},
    MESSAGES: {"messages": HELLO},
    "/v1/completions": {"prompt": "Hello"},
}
ORIGIN = "https://chat.example.com"
CLOSED = "</think>\n\n"


@pytest.fixture(scope="module")
async def strict():
    """Its operator has set everything, and its engines honour no optional field."""
    settings = {"strict_fields": True, "template_defaults": {"enable_thinking": False}}
    async with deploy(engine={"features": []}, api=ApiOptions(cors_origins=(ORIGIN,)), **settings) as d:
        yield d


async def ask(d, path, **fields):
    d.write(f"Hi{END}")
    async with d.http.post(d.url + path, json=BODIES[path] | fields) as response:
        await response.read()
        return response


def prompt(d):
    return d.model.decode(d.script.prefills[-1].prompt)


@pytest.mark.parametrize("path", BODIES)
async def test_an_unknown_field_is_ignored_and_named_as_text_unless_fields_are_strict(
    d, strict, path, stream
):
    fields = {"novel": 1, "a\r\nSet-Cookie: é": 2, "unset": None, "stream_options": {"inner": 3}}
    response = await ask(d, path, stream=stream, **fields)
    names = "novel, a%0D%0ASet-Cookie%3A%20%C3%A9, stream_options.inner"
    assert (response.status, response.headers["X-Ignored-Fields"]) == (200, names)
    assert "X-Ignored-Fields" not in (await ask(d, path, stream=stream)).headers
    refusal = await ask(strict, path, stream=stream, **fields)
    message = (await refusal.json())["error"]["message"]
    assert refusal.status == 400 and all(name in message for name in names.split(", "))


async def test_unknown_fields_are_counted_and_logged_once_within_bounds(caplog):
    async with deploy() as d:
        for batch in (0, 0, 1):
            response = await ask(d, CHAT, **{f"{batch}-{n}-{'x' * 500}": 1 for n in range(200)})
            assert response.status == 200 and len(response.headers["X-Ignored-Fields"]) < 1200
        async with d.http.get(f"{d.url}/metrics") as metrics:
            assert 'ignored_fields_total{model="test-model"} 600.0' in await metrics.text()
        assert (
            await ask(d, CHAT, **dict.fromkeys(map(str, range(limits.UNKNOWN_FIELDS + 1)), 1))
        ).status == 400
    logged = [
        r.fields["field"] for r in caplog.records if r.levelno == logging.WARNING and "ignored" in r.msg
    ]
    assert len(logged) == len(set(logged)) == 256


@pytest.mark.parametrize("path", BODIES)
async def test_one_refusal_names_every_field_that_asks_for_what_cannot_be_done(strict, path):
    asking = {"bad_words": ["x"], "best_of": 2, "prompt_logprobs": 0, "priority": 1, "cache_salt": "s"}
    for fields in (asking, {"priority": 1, "min_tokens": 2}):
        response = await ask(strict, path, **fields)
        message = (await response.json())["error"]["message"]
        assert response.status == 400 and all(f"{name}: " in message for name in fields)
        assert not strict.script.prefills
    idle = {"bad_words": [], "best_of": 1, "prompt_logprobs": None, "priority": 0, "cache_salt": ""}
    idle |= {"min_tokens": 0, "structured_outputs": {"grammar": None}, "return_token_ids": False, "n": 1}
    assert (await ask(strict, path, **idle)).status == 200


def optional_fields(shape, seen):
    """Every field that may be left out, at any depth, with its type."""
    is_model = isinstance(shape, type) and issubclass(shape, BaseModel)
    if not (is_model or is_typeddict(shape)):
        for inner in typing.get_args(shape):
            yield from optional_fields(inner, seen)
    elif shape not in seen:
        seen.add(shape)
        hints = (
            {n: f.annotation for n, f in shape.model_fields.items()} if is_model else get_type_hints(shape)
        )
        for name, hint in hints.items():
            if not (shape.model_fields[name].is_required() if is_model else name in shape.__required_keys__):
                yield f"{shape.__name__}.{name}", hint
            yield from optional_fields(hint, seen)


def test_whatever_may_be_left_out_may_be_null():
    bodies, seen = (
        (ChatBody, CompletionBody, MessagesBody, ResponsesBody, TokenizeBody, DetokenizeBody),
        set(),
    )
    found = dict(field for body in bodies for field in optional_fields(body, seen))
    assert "_Source.data" in found
    takes_null = {
        name for name, hint in found.items() if hint is typing.Any or type(None) in typing.get_args(hint)
    }
    assert found.keys() == takes_null


@pytest.mark.parametrize("path", CONVERSATIONS)
async def test_nulls_give_the_prompt_that_leaving_them_out_gives(d, path):
    await ask(d, path)
    plain = prompt(d)
    nulls = {"chat_template_kwargs": {"enable_thinking": None}, "logit_bias": {"5": None}, "model": None}
    nulls |= {"thinking": {"type": None}, "reasoning": {"effort": None}}
    assert (await ask(d, path, **nulls)).status == 200 and prompt(d) == plain


@pytest.mark.parametrize(
    ("path", "tools"),
    [
        (CHAT, [{"type": "web_search"}, *TOOLS]),
        (RESPONSES, [{"type": "web_search"}, {"type": "function", "name": "note"}]),
        (
            MESSAGES,
            [{"type": "web_search_20250305", "name": "web_search"}, {"name": "note", "input_schema": {}}],
        ),
    ],
)
async def test_a_hosted_tool_is_left_out_if_offered_and_refused_if_forced(d, path, tools):
    response = await ask(d, path, tools=tools)
    assert (response.status, response.headers["X-Ignored-Fields"]) == (200, "tools[0]")
    assert "note" in prompt(d) and "web_search" not in prompt(d)
    assert path != RESPONSES or (await response.json())["tools"] == tools[1:]
    forced = {"type": "tool", "name": "web_search"} if path == MESSAGES else {"type": "web_search"}
    assert (await ask(d, path, tools=tools, tool_choice=forced)).status == 400


async def test_chat_keeps_text_parts_apart_and_notes_an_image_in_a_result(d):
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    called = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "note"}}]}
    result = {"role": "tool", "tool_call_id": "c", "content": [parts[0], image]}
    await ask(d, CHAT, messages=[{"role": "user", "content": parts}, called, result], tools=TOOLS)
    assert "one\ntwo" in prompt(d) and "one\n[image left out" in prompt(d) and "AAAA" not in prompt(d)


def switches(on):
    return [
        *({name: on} for name in ("enable_thinking", "think", "thinking")),
        {"thinking": {"type": "enabled" if on else "disabled"}},
        {"reasoning": {"enabled": on}},
        {"reasoning": {"effort": "high" if on else "none"}},
        {"reasoning_effort": "high" if on else "none"},
        {"chat_template_kwargs": {"enable_thinking": on}},
    ]


@pytest.mark.parametrize("path", CONVERSATIONS)
async def test_every_switch_outranks_the_templates_default_and_the_operators(d, strict, path):
    for deployment, by_default in ((d, True), (strict, False)):
        for fields in ({}, *switches(not by_default)):
            assert (await ask(deployment, path, **fields)).status == 200
            assert prompt(deployment).endswith(CLOSED) == (bool(fields) == by_default), fields
    assert (await ask(d, path, enable_thinking=True, thinking={"type": "disabled"})).status == 400


@pytest.mark.parametrize(
    "budget",
    [
        {"thinking_budget": 2},
        {"reasoning": {"max_tokens": 2}},
        {"thinking": {"type": "enabled", "budget_tokens": 2}},
    ],
)
async def test_other_servers_names_for_a_budget(d, budget):
    d.write(f"<think>\nOne two three.{END}")
    await d.chat(**budget)
    assert prompt(d).endswith("<think>\n</think>\n\n")


async def test_only_listed_origins_may_call_and_only_the_apis(d, strict, stream):
    async def allowed(deployment, origin, path=CHAT):
        headers = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        async with deployment.http.options(
            deployment.url + path, headers={"Origin": origin, **headers}
        ) as reply:
            return reply.headers.get("Access-Control-Allow-Origin")

    assert await allowed(strict, ORIGIN) == await allowed(strict, ORIGIN, MESSAGES) == ORIGIN
    assert not await allowed(strict, "https://other.example.com")
    assert not await allowed(strict, ORIGIN, "/admin/workers") and not await allowed(d, ORIGIN)
    strict.write(f"Hi{END}")
    for fields, status in (({}, 200), ({"n": 0}, 400)):
        async with strict.post(headers={"Origin": ORIGIN}, stream=stream, **fields) as response:
            assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (status, ORIGIN)

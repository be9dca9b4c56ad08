"""What no grammar enforces is checked afterwards, and under a strict schema a breach is never a finish."""

import json
import re

import pytest

from support.agent_apis import called
from support.deployment import HELLO, MODEL
from support.turns import END
from thinkrelay.router.generation import answer_check

SCHEMA = {"type": "object", "properties": {"v": {"type": "string", "pattern": r"^(?!tmp_)\w+$"}}}
THOUGHT = "<think>\nHm.\n</think>\n\n"


def bodies(strict):
    """For each API, its path and a body with a tool and one with a response schema."""
    tool = {"name": "f", "parameters": SCHEMA, "strict": strict}
    shape = {"name": "a", "schema": SCHEMA, "strict": strict}
    chat, responses = {"messages": HELLO}, {"input": "Hello"}
    return [
        ("chat/completions", chat | {"tools": [{"type": "function", "function": tool}]}),
        ("chat/completions", chat | {"response_format": {"type": "json_schema", "json_schema": shape}}),
        ("responses", responses | {"tools": [tool | {"type": "function"}]}),
        ("responses", responses | {"text": {"format": shape | {"type": "json_schema"}}}),
        ("messages", chat | {"tools": [{"name": "f", "input_schema": SCHEMA, "strict": strict}]}),
        ("messages", chat | {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}}),
    ][: 5 + strict]


async def ending(d, path, body, value, stream, after=END):
    """The error's message, or "finished"."""
    d.write(THOUGHT + (called("f", v=value) if "tools" in body else json.dumps({"v": value})) + after)
    limit = {"max_tokens": 900} if path == "messages" else {}
    async with d.http.post(
        f"{d.url}/v1/{path}", json={"model": MODEL, "stream": stream, **limit, **body}
    ) as got:
        text = await got.text()
    parts = [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")] or [
        json.loads(text)
    ]
    parts = [part.get("response") or part.get("delta") or part for part in parts]
    parts = [each for part in parts if isinstance(part, dict) for each in part.get("choices") or [part]]
    errors = [part["error"]["message"] for part in parts if part.get("error")]
    errors += re.findall(r'"schema_enforcement_failed".*"schema_error":"(.*?)"', text)
    finished = any(
        p.get("finish_reason")
        or p.get("stop_reason") in ("end_turn", "tool_use")
        or p.get("status") == "completed"
        for p in parts
    )
    assert finished != bool(errors), text
    return errors[0] if errors else "finished"


async def test_a_breach_is_an_error_only_under_a_strict_schema(d, stream):
    for path, body in bodies(strict=True):
        assert await ending(d, path, body, "kept", stream) == "finished"
        assert "`pattern` at $.v" in await ending(d, path, body, "tmp_1", stream)
    for path, body in bodies(strict=False):
        assert await ending(d, path, body, "tmp_1", stream) == "finished"


async def test_a_stop_string_after_the_call_does_not_skip_the_check(d, stream):
    path, body = bodies(strict=True)[0]
    assert await ending(d, path, body | {"stop": "Bye"}, "kept", stream, "So. Bye now") == "finished"
    assert "`pattern`" in await ending(d, path, body | {"stop": "Bye"}, "tmp_1", stream, "So. Bye now")


@pytest.mark.parametrize("which", [0, 1])
async def test_a_check_runs_in_a_helper_and_one_too_costly_is_an_error(d, monkeypatch, which):
    path, body = bodies(strict=True)[which]
    assert await ending(d, path, body, "kept", False) == "finished"
    monkeypatch.setattr(answer_check, "breaches", None)  # The helper is there, and has its own.
    assert await ending(d, path, body, "kept", False) == "finished"
    assert "`pattern`" in await ending(d, path, body, "tmp_1", False)
    monkeypatch.setattr(answer_check, "CHECK_SECONDS", 0)
    assert "too long to check" in await ending(d, path, body, "kept", False)

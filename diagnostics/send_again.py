"""Sends a capture's request again, on the API that it came by, and compares the two answers."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import aiohttp
from pydantic_core import from_json
from yarl import URL

from thinkrelay.diagnostics.capture import Capture
from thinkrelay.diagnostics.probe_reply import Unreadable
from thinkrelay.diagnostics.replay import Change, answer_changes
from thinkrelay.diagnostics.server_access import CannotAsk, cause, reply_text, route, shown
from thinkrelay.parsers import Call, Collected

_LONGEST_PROBLEM = 240
_STOP_REASONS: dict[str, Any] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
}


@dataclass(frozen=True, slots=True)
class Resent:
    request_id: str
    answer: Collected | None = None  # There is none if the server answered with an error.
    error_code: str = ""
    problem: str = ""


def kept_body(capture: Capture, model: str | None) -> dict[str, Any]:
    """It asks for a whole answer, which is parsed as a stream is, with its thought and with no echo."""
    if capture.body is None or capture.request is None:
        raise CannotAsk("it holds no request: start the router with --capture-requests")
    body = {name: value for name, value in capture.body.items() if name not in ("stream_options", "echo")}
    body |= {"whole": True} if capture.request.api == "grpc" else {"stream": False}
    if isinstance(thinking := body.get("thinking"), dict):
        body["thinking"] = {name: value for name, value in thinking.items() if name != "display"}
    return body | {"model": model} if model else body


async def send(http: aiohttp.ClientSession, base: URL, capture: Capture, model: str | None) -> Resent:
    body = kept_body(capture, model)
    assert capture.request
    if capture.request.api not in _APIS:
        raise CannotAsk(
            f"its request came by the API {capture.request.api!r}, which this release cannot send"
        )
    path, read = _APIS[capture.request.api]
    url, headers = route(base, path), {"anthropic-version": "2023-06-01"} if path == "messages" else {}
    try:
        async with http.post(url, json=body, headers=headers, allow_redirects=False) as response:
            text, request_id = await reply_text(response), response.headers.get("X-Request-Id", "")
    except (aiohttp.ClientError, TimeoutError, Unreadable) as error:
        raise CannotAsk(f"no answer came from {shown(url)}: {cause(error)}") from None
    problem = f"{shown(url)} answered {response.status}: {text[:_LONGEST_PROBLEM]}"
    try:
        reply = json.loads(text)
        if response.status != 200:
            return Resent(request_id, None, str(reply["error"].get("code")), problem)
        if reply.get("stop_reason") == "schema_enforcement_failed":
            return Resent(request_id, None, "constraint_unmet", problem)
        return Resent(request_id, read(reply, capture.request.choice))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise CannotAsk(problem) from None


def differences(capture: Capture, resent: Resent) -> list[Change]:
    """Call ids, outer whitespace and the layout of JSON are no difference."""
    error = capture.request.error if capture.request else None
    if resent.answer is None:
        if resent.error_code != error:
            raise CannotAsk(resent.problem)
        return []
    api = capture.request.api if capture.request else ""
    changes = list(answer_changes(_tidied(capture.returned, api), _tidied(resent.answer, api)))
    return [Change("error", error, None), *changes] if error else changes


def _tidied(answer: Collected, api: str) -> Collected:
    calls = [Call("", call.name, _laid_out(call.arguments, api)) for call in answer.calls]
    return Collected(answer.reasoning.strip(), answer.content.strip(), calls, answer.finish_reason)


def _laid_out(arguments: str, api: str) -> str:
    try:
        # Of a custom tool's call that was cut, Responses gives the text so far.
        value = from_json(arguments, allow_partial="trailing-strings" if api == "responses" else "off")
        return json.dumps(value, ensure_ascii=False)
    except (ValueError, TypeError):
        return arguments.strip()


def _chat(reply: Any, index: int) -> Collected:
    choice = reply["choices"][index]
    message = choice["message"]
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    return Collected(
        message.get("reasoning_content") or message.get("reasoning") or "",
        message.get("content") or "",
        [Call("", function["name"], function["arguments"]) for function in functions],
        choice["finish_reason"],
    )


def _completions(reply: Any, index: int) -> Collected:
    choice = reply["choices"][index]
    return Collected(content=choice["text"], finish_reason=choice["finish_reason"])


def _messages(reply: Any, _: int) -> Collected:
    blocks = reply["content"]
    return Collected(
        "".join(block["thinking"] for block in _of_type(blocks, "thinking")),
        "".join(block["text"] for block in _of_type(blocks, "text")),
        list(map(_messages_call, _of_type(blocks, "tool_use"))),
        _STOP_REASONS.get(reply["stop_reason"], "stop"),
    )


def _messages_call(block: Any) -> Call:
    """Arguments that are no JSON object come wrapped in one."""
    given = block["input"]
    is_wrapped = list(given) == ["raw_arguments"] and isinstance(given["raw_arguments"], str)
    return Call("", block["name"], given["raw_arguments"] if is_wrapped else json.dumps(given))


def _responses(reply: Any, _: int) -> Collected:
    def text(kind: str) -> str:
        items = _of_type(reply["output"], kind)
        return "".join(part.get("text", "") for item in items for part in item.get("content") or ())

    calls = list(map(_responses_call, _of_type(reply["output"], "function_call", "custom_tool_call")))
    cut = reply["status"] == "incomplete"
    ending: Any = "length" if cut else "tool_calls" if calls else "stop"
    return Collected(text("reasoning"), text("message"), calls, ending)


def _responses_call(item: Any) -> Call:
    """A capture has a namespace's member and a custom tool as the plain functions that the model saw."""
    prefix = f"{namespace.removesuffix('__')}__" if (namespace := item.get("namespace")) else ""
    arguments = item["arguments"] if "arguments" in item else json.dumps({"input": item["input"]})
    return Call("", prefix + item["name"], arguments)


def _of_type(parts: Any, *types: str) -> Iterator[Any]:
    return (part for part in parts if part["type"] in types)


_APIS: dict[str, tuple[str, Callable[[Any, int], Collected]]] = {
    "chat": ("chat/completions", _chat),
    "completions": ("completions", _completions),
    "messages": ("messages", _messages),
    "responses": ("responses", _responses),
}

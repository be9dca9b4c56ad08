"""Plain dicts, in the shapes of Chat Completions, as a ChatRequest."""

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, Literal, TypedDict

from thinkrelay.client.answers import Choice
from thinkrelay.client.errors import invalid
from thinkrelay.proto import api_pb2 as api

Json = Mapping[str, Any]
Messages = str | Sequence[Json | Choice]  # a string is one user message


class Options(TypedDict, total=False):
    """What a call takes beside its messages. None is the same as leaving an option out."""

    model: str | None
    tools: Sequence[Json] | None
    tool_choice: Literal["auto", "none", "required"] | Json | None
    allowed_tools: Sequence[str] | None
    parallel_tool_calls: bool | None
    response_schema: Json | None
    response_regex: str | None
    response_choices: Sequence[str] | None
    response_tag: Json | None
    stop: str | Sequence[str] | None
    include_stop_str_in_output: bool | None
    return_token_ids: bool | None
    n: int | None

    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    top_k: int | None
    min_p: float | None
    frequency_penalty: float | None
    presence_penalty: float | None
    repetition_penalty: float | None
    seed: int | None
    logit_bias: Mapping[int, float] | None
    top_logprobs: int | None
    prompt_logprobs: int | None
    ignore_eos: bool | None
    min_tokens: int | None
    stop_token_ids: Sequence[int] | None
    bad_words: Sequence[str] | None
    priority: int | None
    cache_salt: str | None

    thinking: bool | None
    reasoning_effort: str | None
    thinking_token_budget: int | None
    include_reasoning: bool | None
    chat_template_kwargs: Json | None
    continue_final_message: bool | None
    preserve_thinking: bool | None
    add_special_tokens: bool | None
    store: bool | None
    session: str | None
    explain: bool | None

    timeout: float | None  # in seconds, for the whole call
    metadata: Mapping[str, str] | None  # such as `traceparent`


def chat_request(messages: Messages, options: Options) -> api.ChatRequest:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected option {min(unknown)!r}")
    request = api.ChatRequest()
    for index, message in enumerate(
        [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    ):
        with _blaming(f"messages[{index}]"):
            request.messages.append(_message(message))
    for index, tool in enumerate(options.get("tools") or ()):
        with _blaming(f"tools[{index}]"):
            request.tools.append(_tool(tool))
    for name, value in options.items():
        if value is not None and name not in ("tools", "timeout", "metadata"):
            with _blaming(name):
                request.MergeFrom(api.ChatRequest(**_fields(name, value)))
    return request


@contextlib.contextmanager
def _blaming(field: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise invalid(field, f"needs {error}") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise invalid(field, str(error)) from None


def _fields(option: str, value: Any) -> dict[str, Any]:
    if option == "bad_words":
        value = _strings(value)
    if option in api.Sampling.DESCRIPTOR.fields_by_name:
        return {"sampling": {option: value}}
    match option:
        case "response_schema" | "response_tag" | "chat_template_kwargs":
            return {f"{option}_json": _json(value)}
        case "response_choices" if not value:
            raise ValueError("is empty, so no answer could meet it")
        case "stop" | "response_choices":
            return {option: _strings(value)}
        case "allowed_tools" if not value:
            raise ValueError('is empty; to allow no call, pass tool_choice="none"')
        case "allowed_tools":
            return {"tool_choice": {"allowed": _strings(value)}}
        case "tool_choice" if isinstance(value, Mapping):
            return {"tool_choice": {"name": _function(value)["name"], "mode": api.TOOL_MODE_REQUIRED}}
        case "tool_choice" if value not in ("auto", "none", "required"):
            raise ValueError('must be "auto", "none", "required" or {"name": TOOL}')
        case "tool_choice":
            return {"tool_choice": {"mode": f"TOOL_MODE_{value.upper()}"}}
    return {option: value}


def _message(message: Json | Choice) -> api.Message:
    if isinstance(message, Choice):
        message = {"role": "assistant", **asdict(replace(message, logprobs=[], token_ids=[]))}
    role = f"ROLE_{message['role'].upper()}"
    if role not in api.Role.keys():  # noqa: SIM118 - not a dict
        raise ValueError(f"{message['role']!r} is not a role")
    if message.get("function_call") or message.get("audio"):
        raise ValueError("`function_call` and `audio` are not supported")
    content = message.get("content") or ""
    parts = [] if isinstance(content, str) else list(map(_part, content))
    if parts and all(part.HasField("text") for part in parts):  # Texts alone are joined as they are.
        content, parts = "".join(part.text for part in parts), []
    return api.Message(
        role=role,
        content="" if parts else content,
        parts=parts,
        reasoning=message.get("reasoning_content") or message.get("reasoning"),
        tool_calls=map(_call, message.get("tool_calls") or ()),
        tool_call_id=message.get("tool_call_id"),
        name=message.get("name"),
    )


def _part(part: object) -> api.Part:
    match part:
        case {"text": str(text)}:
            return api.Part(text=text)
        case {"image": bytes(data)}:
            return api.Part(image=data)
        case {"image_url": {"url": str(url)} | str(url)}:
            return api.Part(image_url=url)
    raise ValueError("content must be a string, or a list of parts with `text`, `image_url` or `image` bytes")


def _call(call: Json) -> api.ToolCall:
    function = _function(call)
    return api.ToolCall(
        id=call.get("id"), name=function["name"], arguments_json=_json(function.get("arguments"))
    )


def _tool(tool: Json) -> api.Tool:
    function = _function(tool)
    if unknown := function.keys() - {"type", "name", "description", "parameters", "strict"}:
        raise ValueError(f"has the unknown key {min(unknown)!r}")
    return api.Tool(
        name=function["name"],
        description=function.get("description"),
        parameters_json=_json(function.get("parameters")),
        strict=function.get("strict"),
    )


def _function(entry: Json) -> Json:
    """With or without the wrapping that Chat Completions puts round it."""
    if entry.get("type", "function") != "function":
        raise ValueError(f"only functions are supported, not {entry['type']!r}")
    function: Json = entry.get("function", entry)
    return function


def _strings(value: str | Sequence[str]) -> Sequence[str]:
    return [value] if isinstance(value, str) else value


def _json(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, allow_nan=False)

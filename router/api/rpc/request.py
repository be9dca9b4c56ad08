"""A ChatRequest's translation to a `Request`."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import Message as ProtoMessage
from google.protobuf.unknown_fields import UnknownFieldSet

from thinkrelay.model import Conversation, ImagePart, Message, PastCall, Role
from thinkrelay.model.conversation import ALL_THOUGHTS
from thinkrelay.parsers import OutputSpec, Tool, ToolChoice
from thinkrelay.proto import api_pb2 as api
from thinkrelay.router import limits
from thinkrelay.router.api import field_rule
from thinkrelay.router.api.message_parts import Piece, message_of, without_attribution
from thinkrelay.router.errors import invalid, unhonoured
from thinkrelay.router.prepare.validation import at_most, json_object
from thinkrelay.router.request import Caller, Request, Sampling

FIELDS = {
    "response_format": "response_schema_json",
    "chat_template_kwargs": "chat_template_kwargs_json",
    "echo": "sampling.prompt_logprobs",
    **{field.name: f"sampling.{field.name}" for field in dataclasses.fields(Sampling)},
}
TOOL_MODES: dict[api.ToolMode, ToolChoice] = {
    api.TOOL_MODE_AUTO: "auto",
    api.TOOL_MODE_NONE: "none",
    api.TOOL_MODE_REQUIRED: "required",
}
_ROLES: dict[api.Role, Role] = {
    api.ROLE_SYSTEM: "system",
    api.ROLE_DEVELOPER: "developer",
    api.ROLE_USER: "user",
    api.ROLE_ASSISTANT: "assistant",
    api.ROLE_TOOL: "tool",
}
_EFFORT = re.compile("[a-z_]{0,32}")


def to_request(asked: api.ChatRequest, caller: Caller, strict_fields: bool) -> Request:
    """Lists are counted before they are translated, which takes longer than refusing them."""
    _check_unknown_fields(asked, caller, strict_fields)
    at_most("messages", len(asked.messages), limits.MESSAGES)
    if not _EFFORT.fullmatch(asked.reasoning_effort):
        raise invalid("reasoning_effort", "must be one lower-case word, such as 'low' or 'high'")
    caller.session = caller.session or asked.session
    conversation = Conversation(
        messages=without_attribution([_message(index, one) for index, one in enumerate(asked.messages)]),
        output=to_output(asked, asked.sampling.min_tokens),
        template_kwargs=_object_if_set("chat_template_kwargs_json", asked.chat_template_kwargs_json) or {},
        reasoning_effort=asked.reasoning_effort or None,
        thinking=asked.thinking if asked.HasField("thinking") else None,
        continue_final_message=asked.continue_final_message,
    )
    if asked.HasField("preserve_thinking"):
        conversation.kept_thoughts = ALL_THOUGHTS if asked.preserve_thinking else 1
    if forms := _answer_forms(asked):
        caller.field_names["response_format"] = forms[0]
    return Request(
        caller=caller,
        model=asked.model,
        input=conversation,
        sampling=_sampling(asked.sampling),
        n=asked.n if asked.HasField("n") else 1,
        stream=not asked.whole,
        thinking_budget=asked.thinking_token_budget if asked.HasField("thinking_token_budget") else None,
        include_reasoning=includes_reasoning(asked),
        explain=asked.explain,
        add_special_tokens=asked.add_special_tokens or None,
        reports_tokens=asked.return_token_ids,
        may_be_stored=asked.store or not asked.HasField("store"),
    )


def includes_reasoning(asked: api.ChatRequest | api.ParserState) -> bool:
    return asked.include_reasoning or not asked.HasField("include_reasoning")


def _answer_forms(asked: api.ChatRequest | api.ParserState) -> list[str]:
    """The fields that are set, of those that each give the whole answer's form."""
    return [field.name for field, _ in asked.ListFields() if field.name.startswith("response_")]


def to_output(asked: api.ChatRequest | api.ParserState, min_tokens: int) -> OutputSpec:
    at_most("tools", len(asked.tools), limits.TOOLS)
    at_most("stop", len(asked.stop), limits.STOP_STRINGS)
    tools = tuple(_tool(index, tool) for index, tool in enumerate(asked.tools))
    choice = asked.tool_choice
    mode = TOOL_MODES.get(choice.mode or (api.TOOL_MODE_REQUIRED if choice.name else api.TOOL_MODE_AUTO))
    if mode is None:
        raise invalid("tool_choice.mode", f"{choice.mode} is not a ToolMode")
    if choice.name and mode != "required":
        raise invalid("tool_choice.name", "forces a call, so the mode must be TOOL_MODE_REQUIRED or unset")
    if len(forms := _answer_forms(asked)) > 1:
        raise invalid(forms[1], f"give only one of `{forms[0]}` and `{forms[1]}`")
    stop = tuple(filter(None, asked.stop))
    return OutputSpec(
        tools=tools,
        tool_choice=mode,
        named_tool=choice.name or None,
        allowed_tools=tuple(dict.fromkeys(choice.allowed)) or None,
        parallel_calls=asked.parallel_tool_calls or not asked.HasField("parallel_tool_calls"),
        response_schema=_object_if_set("response_schema_json", asked.response_schema_json),
        strict_response=bool(asked.response_schema_json),
        response_regex=asked.response_regex if asked.HasField("response_regex") else None,
        response_choices=tuple(asked.response_choices),
        response_tag=_object_if_set("response_tag_json", asked.response_tag_json),
        stop=stop,
        keeps_stop=asked.include_stop_str_in_output,
        stop_after=min_tokens if stop else 0,
    )


def _check_unknown_fields(asked: api.ChatRequest, caller: Caller, strict: bool) -> None:
    """A newer client's fields have no names on the wire, so they go by number, as in `sampling.#20`."""
    known = api.ChatRequest()
    known.CopyFrom(asked)
    known.DiscardUnknownFields()
    if known.ByteSize() == asked.ByteSize():
        return
    names = dict.fromkeys(_unknown_fields(asked))
    field_rule.check_count(len(names))
    if strict:
        raise unhonoured(dict.fromkeys(names, field_rule.UNKNOWN))
    field_rule.ignore(caller, names)


def _unknown_fields(message: ProtoMessage, within: str = "") -> Iterator[str]:
    unknown = UnknownFieldSet(message)
    field_rule.check_count(len(unknown))
    yield from (f"{within}#{unknown[index].field_number}" for index in range(len(unknown)))
    for field, value in message.ListFields():
        if field.message_type and not field.message_type.GetOptions().map_entry:
            for inner in value[: limits.MESSAGES] if field.is_repeated else [value]:
                yield from _unknown_fields(inner, f"{within}{field.name}.")


def _message(index: int, message: api.Message) -> Message:
    role = _ROLES.get(message.role)
    if role is None:
        raise invalid(f"messages[{index}].role", "must be set to a Role, such as ROLE_USER")
    calls: tuple[PastCall, ...] = ()
    if made := message.tool_calls:
        at_most(f"messages[{index}].tool_calls", len(made), limits.MESSAGES)
        calls = tuple(PastCall(call.id, call.name, call.arguments_json or "{}") for call in made)
    read = Message(role, message.content, message.reasoning, calls, message.tool_call_id, message.name)
    if parts := message.parts:
        at_most(field := f"messages[{index}].parts", len(parts), limits.MESSAGES)
        pieces = [_piece(part, f"{field}[{position}]") for position, part in enumerate(parts)]
        whole = message_of(role, [read.content, *pieces])
        read.content, read.images = whole.content, whole.images
    return read


def _piece(part: api.Part, field: str) -> Piece:
    if (kind := part.WhichOneof("kind")) is None:
        raise invalid(field, "needs `text`, `image` or `image_url`")
    return part.text if kind == "text" else ImagePart(part.image or part.image_url, field)


def _tool(index: int, tool: api.Tool) -> Tool:
    parameters = _object_if_set(f"tools[{index}].parameters_json", tool.parameters_json)
    return Tool(
        tool.name, parameters, tool.description if tool.HasField("description") else None, tool.strict
    )


def _sampling(sampling: api.Sampling) -> Sampling:
    at_most("sampling.logit_bias", len(sampling.logit_bias), limits.LOGIT_BIASES)
    given = {field.name: value for field, value in sampling.ListFields()}
    given |= {"logit_bias": dict(sampling.logit_bias), "stop_token_ids": sampling.stop_token_ids[:] or ()}
    given["bad_words"] = sampling.bad_words[:] or ()
    return Sampling(**given)


def _object_if_set(field: str, text: str) -> dict[str, Any] | None:
    return json_object(field, text) if text else None

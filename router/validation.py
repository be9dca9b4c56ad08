"""The checks on a `Request` that hold whichever API it came through."""

from collections.abc import Collection
from typing import Any

from pydantic_core import to_json

from thinkrelay.model import Conversation
from thinkrelay.parsers import OutputSpec, Tool
from thinkrelay.router import limits
from thinkrelay.router.errors import invalid
from thinkrelay.router.request import RawPrompt, Request, Sampling

_RANGES: dict[str, tuple[float, float]] = {
    "max_tokens": (1, 2**63),
    "temperature": (0, 2),
    "top_p": (0, 1),
    "top_k": (-1, 2**31 - 1),
    "min_p": (0, 1),
    "frequency_penalty": (-2, 2),
    "presence_penalty": (-2, 2),
    "repetition_penalty": (0.01, 2),
    "seed": (-(2**63), 2**63 - 1),
    "top_logprobs": (0, limits.TOP_LOGPROBS),
}


def validate(request: Request, most_choices: int, vocabulary_size: int) -> None:
    _within("n", request.n, 1, most_choices)
    _within("thinking_token_budget", request.thinking_budget, 0, 2**31 - 1)
    _check_sampling(request.sampling, vocabulary_size)
    if isinstance(request.input, RawPrompt):
        _check_raw_prompt(request.input, vocabulary_size)
    else:
        _check_conversation(request.input)


def allowed_tools(tools: tuple[Tool, ...], names: Collection[str]) -> tuple[Tool, ...]:
    if unknown := set(names) - {tool.name for tool in tools}:
        raise invalid("tool_choice", f"names {min(unknown)[:256]!r}, which is not among the tools")
    return tuple(tool for tool in tools if tool.name in names)


def _within(field: str, value: float | None, least: float, most: float) -> None:
    if value is not None and not least <= value <= most:
        bounds = f"at least {least}" if value < least and most > 2**30 else f"from {least} to {most}"
        raise invalid(field, f"must be {bounds}, not {value}")


def _at_most(field: str, count: int, most: int, things: str) -> None:
    if count > most:
        raise invalid(field, f"has {count} {things}, and the limit is {most}")


def _check_sampling(sampling: Sampling, vocabulary_size: int) -> None:
    for field, (least, most) in _RANGES.items():
        _within(field, getattr(sampling, field), least, most)
    _at_most("logit_bias", len(sampling.logit_bias), limits.LOGIT_BIASES, "entries")
    for token, bias in sampling.logit_bias.items():
        if not 0 <= token < vocabulary_size:
            raise invalid("logit_bias", f"{token} is not a token id of this model")
        _within("logit_bias", bias, -100, 100)


def _check_raw_prompt(raw: RawPrompt, vocabulary_size: int) -> None:
    _check_stop(raw.stop)
    if not raw.prompt:
        raise invalid("prompt", "is empty")
    if not isinstance(raw.prompt, str) and not 0 <= min(raw.prompt) <= max(raw.prompt) < vocabulary_size:
        raise invalid("prompt", f"token ids must be from 0 to {vocabulary_size - 1}")


def _check_conversation(conversation: Conversation) -> None:
    if not conversation.messages:
        raise invalid("messages", "at least one message is needed")
    _at_most("messages", len(conversation.messages), limits.MESSAGES, "messages")
    _check_size("chat_template_kwargs", conversation.template_kwargs)
    _check_stop(conversation.output.stop)
    _check_size("response_format", conversation.output.response_schema)
    _check_tools(conversation.output)


def _check_stop(stop: tuple[str, ...]) -> None:
    _at_most("stop", len(stop), limits.STOP_STRINGS, "strings")
    for text in stop:
        if not text:
            raise invalid("stop", "a stop string cannot be empty")
        _at_most("stop", len(text), limits.STOP_LENGTH, "characters in one string")


def _check_tools(output: OutputSpec) -> None:
    _at_most("tools", len(output.tools), limits.TOOLS, "tools")
    names: set[str] = set()
    for index, tool in enumerate(output.tools):
        if not (0 < len(tool.name) <= 256 and tool.name.isprintable()):
            raise invalid(f"tools[{index}]", "a tool's name must be 1 to 256 printable characters")
        if tool.name in names:
            raise invalid(f"tools[{index}]", f"another tool is also named {tool.name!r}")
        names.add(tool.name)
        _check_size(f"tools[{index}]", tool.parameters)
    if output.tool_choice == "required" and not names:
        raise invalid("tool_choice", "asks for a call, but the request has no tools")
    if output.named_tool is not None and output.named_tool not in names:
        raise invalid("tool_choice", f"names {output.named_tool[:256]!r}, which is not among the tools")


def _check_size(field: str, value: dict[str, Any] | None) -> None:
    if not value:
        return
    text = to_json(value)
    _at_most(field, len(text), limits.SCHEMA_BYTES, "bytes")
    if text.count(b"{") + text.count(b"[") > limits.SCHEMA_DEPTH:  # With fewer, it cannot be too deep.
        _at_most(field, _depth(value), limits.SCHEMA_DEPTH, "levels of nesting")


def _depth(value: object) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    return depth

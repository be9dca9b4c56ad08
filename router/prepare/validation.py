"""The checks on a `Request` that hold whichever API it came through."""

from typing import Any

from pydantic_core import from_json, to_json

from thinkrelay.model import Conversation
from thinkrelay.parsers import OutputSpec, Tool
from thinkrelay.router import limits
from thinkrelay.router.errors import ApiError, invalid
from thinkrelay.router.request import RawPrompt, Request, Sampling

_RANGES: dict[str, tuple[float, float]] = {
    "min_tokens": (0, 2**31 - 1),
    "priority": (-(2**31), 2**31 - 1),
    "temperature": (0, 2),
    "top_p": (0, 1),
    "top_k": (-1, 2**31 - 1),
    "min_p": (0, 1),
    "frequency_penalty": (-2, 2),
    "presence_penalty": (-2, 2),
    "repetition_penalty": (0.01, 2),
    "seed": (-(2**63), 2**63 - 1),
    "top_logprobs": (0, limits.TOP_LOGPROBS),
    "prompt_logprobs": (0, limits.TOP_LOGPROBS),
}


def validate(request: Request, most_choices: int, vocabulary_size: int, may_be_empty: bool = False) -> None:
    """Raises a 400 for the first fault, but leaves each tool to `check_tools`.

    A raw text `may_be_empty` if it is only to be tokenized.
    """
    if not 1 <= request.n <= most_choices:
        raise invalid("n", f"must be from 1 to {most_choices} (the router's --max-choices), not {request.n}")
    _within("max_tokens", request.sampling.max_tokens, 0 if request.echo else 1, 2**63)
    _within("thinking_token_budget", request.thinking_budget, 0, 2**31 - 1)
    _check_sampling(request.sampling, vocabulary_size)
    if not isinstance(request.input, RawPrompt):
        _check_conversation(request.input)
    elif request.input.prompt or not may_be_empty:
        for raw in (request.input, *request.more_prompts):
            _check_raw_prompt(raw, vocabulary_size)


def check_scoring(request: Request, prompt_tokens: int) -> None:
    if request.sampling.scores_prompt:
        if request.images:
            raise invalid("echo", "a prompt with images has no logprobs")
        count = prompt_tokens * request.n * (1 + (request.sampling.prompt_logprobs or 0))
        most = limits.STREAMED_PROMPT_LOGPROBS if request.stream else limits.PROMPT_LOGPROBS
        at_most("echo", count, most, "logprobs to give for the prompts")


def at_most(field: str, count: int, most: int, things: str = "items") -> None:
    if count > most:
        raise invalid(field, f"has {count} {things}, and the limit is {most}")


def limit_json_values(data: bytes) -> None:
    """Refuse a text whose values would take far more memory than its bytes."""
    most = limits.JSON_VALUES
    if len(data) > most and data.count(b",") + data.count(b"[") + data.count(b"{") > most:
        raise ApiError(413, "request_too_large", f"The body has over {most} JSON values.")


def json_object(field: str, text: str) -> dict[str, Any]:
    """Read a schema, or any other object that a request holds as text."""
    if len(text) > 4 * limits.SCHEMA_BYTES:  # The limit is on compact JSON, and this may be indented.
        raise invalid(field, f"has {len(text)} characters, and the limit is {limits.SCHEMA_BYTES} bytes")
    limit_json_values(data := text.encode())
    try:
        value = from_json(data, allow_inf_nan=False)
    except ValueError as error:
        raise invalid(field, f"is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise invalid(field, "must be a JSON object")
    return value


def _within(field: str, value: float | None, least: float, most: float) -> None:
    if value is not None and not least <= value <= most:
        bounds = f"at least {least}" if value < least and most > 2**30 else f"from {least} to {most}"
        raise invalid(field, f"must be {bounds}, not {value}")


def _check_sampling(sampling: Sampling, vocabulary_size: int) -> None:
    for field, (least, most) in _RANGES.items():
        if (value := getattr(sampling, field)) is not None:
            _within(field, value, least, most)
    if sampling.max_tokens is not None and sampling.min_tokens > sampling.max_tokens:
        raise invalid("min_tokens", f"cannot be more than the token limit of {sampling.max_tokens}")
    at_most("stop_token_ids", len(sampling.stop_token_ids), limits.STOP_TOKEN_IDS, "ids")
    for token in sampling.stop_token_ids:
        if not 0 <= token < vocabulary_size:
            raise invalid("stop_token_ids", f"{token} is not a token id of this model")
    at_most("bad_words", len(sampling.bad_words), limits.STOP_STRINGS, "words")
    if not all(0 < len(word.strip()) <= len(word) <= limits.STOP_LENGTH for word in sampling.bad_words):
        raise invalid("bad_words", f"each must have 1 to {limits.STOP_LENGTH} characters, not all blank")
    at_most("logit_bias", len(sampling.logit_bias), limits.LOGIT_BIASES, "entries")
    for token, bias in sampling.logit_bias.items():
        if not 0 <= token < vocabulary_size:
            raise invalid("logit_bias", f"{token} is not a token id of this model")
        _within("logit_bias", bias, -100, 100)


def _check_raw_prompt(raw: RawPrompt, vocabulary_size: int) -> None:
    _check_answer(raw.output)
    if not raw.prompt:
        raise invalid("prompt", "is empty")
    if not isinstance(raw.prompt, str) and not 0 <= min(raw.prompt) <= max(raw.prompt) < vocabulary_size:
        raise invalid("prompt", f"token ids must be from 0 to {vocabulary_size - 1}")


def _check_conversation(conversation: Conversation) -> None:
    if not conversation.messages:
        raise invalid("messages", "at least one message is needed")
    at_most("messages", len(conversation.messages), limits.MESSAGES, "messages")
    _check_size("chat_template_kwargs", conversation.template_kwargs)
    _check_answer(conversation.output)
    _check_tool_choice(conversation.output)


def _check_answer(output: OutputSpec) -> None:
    _check_size("response_format", output.response_schema or output.response_tag)
    if output.demands_text:
        size = len(to_json(output.response_regex or output.response_choices))
        at_most("response_format", size, limits.SCHEMA_BYTES, "bytes")
    at_most("stop", len(output.stop), limits.STOP_STRINGS, "strings")
    for text in output.stop:
        if not text:
            raise invalid("stop", "a stop string cannot be empty")
        at_most("stop", len(text), limits.STOP_LENGTH, "characters in one string")


def check_tools(tools: tuple[Tool, ...]) -> None:
    at_most("tools", len(tools), limits.TOOLS, "tools")
    names: set[str] = set()
    for index, tool in enumerate(tools):
        if not (0 < len(tool.name) <= 256 and tool.name.isprintable()):
            raise invalid(f"tools[{index}]", "a tool's name must be 1 to 256 printable characters")
        if tool.name in names:
            raise invalid(f"tools[{index}]", f"another tool is also named {tool.name!r}")
        names.add(tool.name)
        _check_size(f"tools[{index}]", tool.parameters)


def _check_tool_choice(output: OutputSpec) -> None:
    if output.tool_choice == "required" and not output.tools:
        raise invalid("tool_choice", "asks for a call, but the request has no tools")
    for name in (output.named_tool, *(output.allowed_tools or ())):
        if name is not None and name not in output.tools_by_name:
            raise invalid("tool_choice", f"names {name[:256]!r}, which is not among the tools")
    if output.tool_choice == "required" and not output.callable_tools:
        raise invalid("tool_choice", "asks for a call, but allows no tool that could make it")


def _check_size(field: str, value: dict[str, Any] | None) -> None:
    if not value:
        return
    text = to_json(value)
    at_most(field, len(text), limits.SCHEMA_BYTES, "bytes")
    if text.count(b"{") + text.count(b"[") > limits.SCHEMA_DEPTH:  # With fewer, it cannot be too deep.
        at_most(field, depth_of(value), limits.SCHEMA_DEPTH, "levels of nesting")


def depth_of(value: object) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    return depth

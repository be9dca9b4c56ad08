"""Calls DeepSeek's encoders: the one in a checkpoint, and the library `deepseek-recipe`."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from thinkrelay.model.template.renderer import Json, SourceNames

V32_ENCODER = "encoding_dsv32"
_SWITCHES = ("thinking", "enable_thinking")
VARIABLES = [*_SWITCHES, "reasoning_effort", "response_format"]
_CALL_END = "</｜DSML｜invoke>"
_V4_EFFORTS = ("low", "high", "max")


def call_encoder(encode_messages: Callable[..., str], module: str, variables: Json) -> str:
    """Render with the defaults that vLLM has: V3.2 does not think, and later models think hard."""
    messages = _messages(variables)
    if fields := {key: variables[key] for key in ("tools", "response_format") if variables.get(key)}:
        system = messages.pop(0) if messages[0]["role"] == "system" else {"role": "system", "content": ""}
        messages.insert(0, system | fields)
    thinks = _thinks(variables, default=module != V32_ENCODER)
    options = {key: variables[key] for key in ("drop_thinking",) if key in variables}
    if module != V32_ENCODER:
        options["reasoning_effort"] = variables.get("reasoning_effort") or "high"
    return encode_messages(messages, thinking_mode="thinking" if thinks else "chat", **options)


class DeepSeekLibrary:
    """Renders for DeepSeek V4. Raises ImportError if the library is not installed."""

    reserved: frozenset[str] = frozenset()

    def __init__(self, added_tokens: Iterable[str]) -> None:
        import deepseek_recipe

        self._library = deepseek_recipe
        self._encoding = deepseek_recipe.DeepseekV4Encoding()
        self.source = " ".join(added_tokens)  # The library is compiled, and takes all of these for markup.
        self.names = SourceNames(VARIABLES, [], [])

    def render(self, variables: Json) -> str:
        if (effort := variables.get("reasoning_effort") or "high") not in _V4_EFFORTS:
            raise ValueError(f"reasoning_effort must be one of {', '.join(_V4_EFFORTS)}")
        messages, thinks = _messages(variables), _thinks(variables, default=True)
        functions = (tool["function"] for tool in variables["tools"] or ())
        conversation = self._library.Conversation(
            [self._message(one, thinks, is_last=one is messages[-1]) for one in messages],
            thinking_mode=thinks,
            tools=[self._library.ToolDefinition(**function) for function in functions],
            reasoning_effort=effort,
            response_schema=variables.get("response_format"),
        )
        # The checkpoint's encoder, unlike the library, leaves a blank line in a call with no arguments.
        prompt = self._encoding.render_conversation(conversation).prompt
        return prompt.replace(f'">\n{_CALL_END}', f'">\n\n{_CALL_END}')

    def _message(self, message: Json, thinks: bool, *, is_last: bool) -> Any:
        library, content = self._library, message.get("content", "")
        if message["role"] == "assistant":
            calls = [
                library.ToolCall(call["id"], **call["function"]) for call in message.get("tool_calls", ())
            ]
            thought = message.get("reasoning_content", "") if thinks else None
            return library.AssistantMessage(content, thought, calls or None, prefix=is_last and not calls)
        if message["role"] == "tool":
            return library.ToolMessage(content, message.get("tool_call_id"))
        return (library.SystemMessage if message["role"] == "system" else library.UserMessage)(content)


def _thinks(variables: Json, *, default: bool) -> bool:
    given = [variables[name] for name in _SWITCHES if name in variables]
    return any(given) if given else default


def _messages(variables: Json) -> list[Json]:
    """Return the messages as both encoders take them.

    What they would drop, move or run together is refused, so that the probes have the history reshaped.
    """
    messages = []
    for number, message in enumerate(variables["messages"]):
        if message["role"] not in ("user", "assistant", "tool") and (number or message["role"] != "system"):
            raise ValueError(f"a {message['role']} message cannot stand here")
        if not isinstance(message.get("content", ""), str):
            raise TypeError("content must be text")
        calls = [call | {"function": _function(**call["function"])} for call in message.get("tool_calls", ())]
        messages.append(message | {"tool_calls": calls} if calls else message)
    if variables["add_generation_prompt"] and messages[-1]["role"] not in ("user", "tool"):
        messages.append({"role": "user", "content": ""})  # An assistant's turn opens only after a user's.
    return messages


def _function(name: str, arguments: object) -> Json:
    if not isinstance(arguments, dict):
        raise TypeError("a call's arguments must be an object")
    return {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}

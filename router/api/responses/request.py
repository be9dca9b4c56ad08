"""A Responses body, and its translation to a `Request`."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from thinkrelay.model import Conversation
from thinkrelay.parsers import OutputSpec
from thinkrelay.parsers.spec import ToolChoice
from thinkrelay.router import limits
from thinkrelay.router.api.conversation_fields import OneAnswerParameters
from thinkrelay.router.api.field_rule import Shape, Unheeded
from thinkrelay.router.api.fields import Items, required, without_nulls
from thinkrelay.router.api.known_fields import KNOWN, Refusal, is_hosted
from thinkrelay.router.api.message_parts import arguments_text
from thinkrelay.router.api.responses.items import ITEM, STATELESS, Item, read_input
from thinkrelay.router.api.responses.tools import TOOL, Toolbox, ToolParam
from thinkrelay.router.errors import invalid
from thinkrelay.router.request import Caller, Request


class _ToolName(TypedDict):
    type: str
    name: NotRequired[str | None]
    namespace: NotRequired[str | None]


class _ToolChoice(TypedDict):
    type: Literal["function", "custom", "allowed_tools"]
    name: NotRequired[str | None]
    namespace: NotRequired[str | None]
    mode: NotRequired[Literal["auto", "required"] | None]
    tools: NotRequired[Annotated[Items[_ToolName], Field(max_length=limits.TOOLS)] | None]


_TOOL_CHOICE = Shape.by(
    "type", {"function custom": Shape("name namespace"), "allowed_tools": Shape("mode tools")}
)


class ResponsesBody(OneAnswerParameters):
    api = "responses"
    without_effect = frozenset({"image"})  # It says how a provider may compress images.
    unsupported = KNOWN | {"prompt": Refusal("this router stores no prompts: use `instructions` and `input`")}
    shapes = {**OneAnswerParameters.shapes, "input": ITEM, "tools": TOOL, "tool_choice": _TOOL_CHOICE}  # noqa: RUF012
    renamed = {"messages": "input", "max_tokens": "max_output_tokens", "response_format": "text.format"}  # noqa: RUF012

    input: str | Annotated[Items[Item], Field(max_length=limits.MESSAGES)] | None = None
    previous_response_id: str | None = None
    tools: Annotated[Items[ToolParam], Field(max_length=limits.TOOLS)] | None = None
    tool_choice: ToolChoice | _ToolChoice | None = None
    include: Items[str] | None = None
    metadata: dict[str, str | None] | None = None

    def find_unheeded(self, found: Unheeded) -> None:
        super().find_unheeded(found)
        if KNOWN["include"].applies_to(self.include):
            found.refused["include"] = KNOWN["include"].why

    def items(self) -> list[Item]:
        given = (self.input or []) if self.previous_response_id else required(self.input, "input")
        if isinstance(given, str):
            return [{"role": "user", "content": given}]
        for item in given:
            # The API lists arguments as text, and an object may hold a number that is too large for orjson.
            if isinstance(arguments := item.get("arguments"), dict):
                item["arguments"] = arguments_text(arguments)
        return given

    def request(self, caller: Caller, toolbox: Toolbox, earlier: list[Item], items: list[Item]) -> Request:
        conversation = Conversation(messages=read_input(earlier, items), output=self._output(toolbox))
        return self._request(caller, conversation, self.sampling())

    @property
    def seals_reasoning(self) -> bool:
        return "reasoning.encrypted_content" in (self.include or ())

    def echo(self, toolbox: Toolbox) -> dict[str, object]:
        """What a response repeats. Not the instructions, which a stream would have to keep to its end."""
        return {
            "tools": toolbox.declared,
            "tool_choice": self.tool_choice or "auto",
            "parallel_tool_calls": self.parallel_tool_calls is not False,
            "max_output_tokens": self.max_output_tokens,
            "temperature": self.temperature,
            "top_p": self.top_p,
            "metadata": without_nulls(self.metadata),
            "previous_response_id": self.previous_response_id or None,
        }

    def _output(self, toolbox: Toolbox) -> OutputSpec:
        choice, named, allowed_names = self.tool_choice or "auto", None, None
        if isinstance(choice, str):
            mode = choice
        elif choice["type"] == "allowed_tools":
            mode = required(choice.get("mode"), "tool_choice.mode")
            allowed = required(choice.get("tools"), "tool_choice.tools")
            meant = (
                toolbox.functions_named(
                    required(tool.get("name"), "tool_choice.tools"), tool.get("namespace")
                )
                for tool in allowed
                if not is_hosted(tool["type"])
            )
            allowed_names = tuple(dict.fromkeys(name for names in meant for name in names))
        else:
            mode, name = "required", required(choice.get("name"), "tool_choice.name")
            named, *others = toolbox.functions_named(name, choice.get("namespace"))
            if others:
                raise invalid("tool_choice", f"{name[:256]!r} could be {named!r} or {others[0]!r}")
        return OutputSpec(
            tools=tuple(toolbox.functions),
            tool_choice=mode,
            named_tool=named,
            allowed_tools=allowed_names,
            parallel_calls=self.parallel_tool_calls is not False,
        )


class StatelessBody(ResponsesBody):
    """The body on a router whose store is off."""

    def find_unheeded(self, found: Unheeded) -> None:
        super().find_unheeded(found)
        if self.previous_response_id:
            found.refused["previous_response_id"] = STATELESS

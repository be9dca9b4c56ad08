"""The extensions that every API with a conversation takes, which are mostly ways to switch thinking."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from thinkrelay.model import Conversation
from thinkrelay.router.api.fields import Items, SamplingParameters, Unheeded, without_nulls
from thinkrelay.router.api.known_fields import is_hosted, only
from thinkrelay.router.errors import invalid
from thinkrelay.router.request import Caller, Request, Sampling

Effort = Annotated[str, Field(pattern=r"^[a-z_]{1,32}$")]


class _Thinking(TypedDict):
    """Anthropic's, which DeepSeek, GLM and Kimi also take on Chat Completions."""

    type: NotRequired[Literal["enabled", "disabled", "adaptive", "between_tools"] | None]
    budget_tokens: NotRequired[int | None]
    display: NotRequired[str | None]


class _Reasoning(TypedDict, total=False):
    """The effort is OpenAI's, and the rest is OpenRouter's."""

    effort: Effort | None
    enabled: bool | None
    max_tokens: int | None
    exclude: bool | None


class ConversationParameters(SamplingParameters):
    tools: Items[Any] | None = None  # Each API has a shape of its own for these.
    chat_template_kwargs: dict[str, Any] | None = None
    include_reasoning: bool | None = None
    explain: bool | None = None
    thinking: bool | _Thinking | None = None
    reasoning: _Reasoning | None = None
    enable_thinking: bool | None = None
    think: bool | None = None
    reasoning_effort: Effort | None = None
    thinking_token_budget: int | None = None
    thinking_budget: int | None = None

    def find_unheeded(self, found: Unheeded, within: str = "") -> None:
        super().find_unheeded(found, within)
        offered = enumerate(self.tools or ())
        found.hosted_tools += [f"tools[{index}]" for index, tool in offered if is_hosted(tool.get("type"))]

    @property
    def thinking_settings(self) -> _Thinking:
        if isinstance(self.thinking, bool):
            return {"type": "enabled" if self.thinking else "disabled"}
        return self.thinking or {}

    def _request(self, caller: Caller, conversation: Conversation, sampling: Sampling) -> Request:
        reasoning, thinking = self.reasoning or {}, self.thinking_settings
        conversation.output = self._with_extensions(conversation.output)
        conversation.template_kwargs = without_nulls(self.chat_template_kwargs)
        conversation.reasoning_effort = (
            conversation.reasoning_effort or reasoning.get("effort") or self.reasoning_effort
        )
        if (switch := self._switch()) is not None:
            conversation.thinking = switch
        budgets = (
            thinking.get("budget_tokens") if thinking.get("type") == "enabled" else None,
            *(self.thinking_token_budget, self.thinking_budget, reasoning.get("max_tokens")),
        )
        return Request(
            caller=caller,
            model=self.model or "",
            input=conversation,
            sampling=sampling,
            n=1 if self.n is None else self.n,
            stream=bool(self.stream),
            thinking_budget=next((budget for budget in budgets if budget is not None), None),
            include_reasoning=self.include_reasoning is not False and not reasoning.get("exclude"),
            explain=bool(self.explain),
            add_special_tokens=self.add_special_tokens,
        )

    def _switch(self) -> bool | None:
        switches = {
            "thinking": {"enabled": True, "disabled": False}.get(self.thinking_settings.get("type") or ""),
            "reasoning.enabled": (self.reasoning or {}).get("enabled"),
            "enable_thinking": self.enable_thinking,
            "think": self.think,
        }
        by_position = {on: name for name, on in switches.items() if on is not None}
        if len(by_position) > 1:
            raise invalid(by_position[False], f"turns thinking off, but `{by_position[True]}` turns it on")
        return next(iter(by_position), None)


class OneAnswerParameters(ConversationParameters):
    """For the APIs whose answer has no list of choices."""

    def find_unheeded(self, found: Unheeded, within: str = "") -> None:
        super().find_unheeded(found, within)
        if self.n not in (None, 1):
            found.refused["n"] = only(1).why

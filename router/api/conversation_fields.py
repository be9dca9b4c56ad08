"""The settings that every API with a conversation takes, under the names that any of them gives."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from thinkrelay.model import Conversation, Message
from thinkrelay.model.conversation import ALL_THOUGHTS
from thinkrelay.router.api.field_rule import Shape, Unheeded
from thinkrelay.router.api.fields import (
    ANSWER_FORMAT,
    AnswerFormat,
    Items,
    SamplingParameters,
    agreed,
    without_nulls,
)
from thinkrelay.router.api.known_fields import KNOWN, Refusal, is_hosted, only, only_clears_thoughts, use
from thinkrelay.router.api.message_parts import without_attribution
from thinkrelay.router.errors import invalid
from thinkrelay.router.request import Caller, Request, Sampling, joined

Effort = Annotated[str, Field(pattern=r"^[a-z_]{1,32}$")]


class _Thinking(TypedDict):
    """Anthropic's, which DeepSeek, GLM and Kimi also take on Chat Completions."""

    type: NotRequired[Literal["enabled", "disabled", "adaptive", "between_tools"] | None]
    budget_tokens: NotRequired[int | None]
    display: NotRequired[str | None]
    clear_thinking: NotRequired[bool | None]
    keep: NotRequired[Literal["all"] | None]


class _Reasoning(TypedDict, total=False):
    """The effort is OpenAI's, and the rest is OpenRouter's."""

    effort: Effort | None
    enabled: bool | None
    max_tokens: int | None
    exclude: bool | None
    context: Literal["auto", "current_turn", "all_turns"] | None


class _Text(TypedDict, total=False):
    format: AnswerFormat | None


class _OutputConfig(_Text, total=False):
    effort: Effort | None


class _TextBlock(TypedDict):
    text: str


# For how many of the last questions each vendor's word keeps the thoughts.
_KEPT = {
    **dict.fromkeys(("all", "all_turns", "preserved"), ALL_THOUGHTS),
    **dict.fromkeys(("current_turn", "interleaved"), 1),
    "disabled": 0,
}
_SWITCH = use("`enable_thinking` at the top of the body", ())
_THINKING = Shape(
    "budget_tokens display clear_thinking keep",
    refused={"enabled": _SWITCH, "exclude": use("`reasoning.exclude`")},
)
_REASONING = Shape(
    "effort enabled max_tokens exclude context",
    refused={
        "type": _SWITCH,
        "mode": only("standard"),
        "experimental": Refusal(),
    },
)


class ConversationParameters(SamplingParameters):
    shapes: ClassVar[Mapping[str, Shape]] = {
        **SamplingParameters.shapes,
        "system": Shape("text"),
        "thinking": _THINKING,
        "reasoning": _REASONING,
        "text": Shape(inner={"format": ANSWER_FORMAT}),
        "output_config": Shape("effort", inner={"format": ANSWER_FORMAT}),
        "output_format": ANSWER_FORMAT,
    }

    system: str | Items[_TextBlock] | None = None
    instructions: str | None = None
    text: _Text | None = None
    output_config: _OutputConfig | None = None
    output_format: AnswerFormat | None = None  # This is the beta's name for `output_config.format`.
    parallel_tool_calls: bool | None = None
    prompt_cache_key: str | None = None
    store: bool | None = None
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
    preserve_thinking: bool | None = None
    clear_thinking: bool | None = None
    reasoning_history: Literal["disabled", "interleaved", "preserved"] | None = None
    context_management: Any = None

    def find_unheeded(self, found: Unheeded) -> None:
        super().find_unheeded(found)
        if (refusal := KNOWN["context_management"]).applies_to(self.context_management):
            found.refused["context_management"] = refusal.why
        offered = enumerate(self.tools or ())
        found.hosted_tools += [f"tools[{index}]" for index, tool in offered if is_hosted(tool.get("type"))]

    @property
    def thinking_settings(self) -> _Thinking:
        if isinstance(self.thinking, bool):
            return {"type": "enabled" if self.thinking else "disabled"}
        return self.thinking or {}

    @property
    def omits_thinking(self) -> bool:
        return self.thinking_settings.get("display") == "omitted"

    def _formats(self) -> dict[str, AnswerFormat | None]:
        return super()._formats() | {
            "text.format": (self.text or {}).get("format"),
            "output_config.format": (self.output_config or {}).get("format"),
            "output_format": self.output_format,
        }

    def _system_text(self) -> str:
        return (
            self.system if isinstance(self.system, str) else joined(one["text"] for one in self.system or ())
        )

    def _request(self, caller: Caller, conversation: Conversation, sampling: Sampling) -> Request:
        """Complete a conversation, which has only what its API spells in a way of its own."""
        reasoning, thinking = self.reasoning or {}, self.thinking_settings
        caller.session = caller.session or self.prompt_cache_key or ""
        if system := joined([self._system_text(), self.instructions or ""]):
            conversation.messages.insert(0, Message("system", system))
        conversation.messages = without_attribution(conversation.messages)
        conversation.kept_thoughts = self._kept_thoughts()
        conversation.output = self._with_extensions(conversation.output)
        conversation.template_kwargs = without_nulls(self.chat_template_kwargs)
        efforts = {
            "output_config.effort": (self.output_config or {}).get("effort"),
            "reasoning.effort": reasoning.get("effort"),
            "reasoning_effort": self.reasoning_effort,
        }
        conversation.reasoning_effort = conversation.reasoning_effort or agreed(efforts)
        if (switch := self._switch()) is not None:
            conversation.thinking = switch
        elif thinking.get("type") == "adaptive" and self.api != "messages":
            conversation.thinking = True  # Messages has done this, if the model can think.
        budgets = {
            "thinking.budget_tokens": None
            if thinking.get("type") == "disabled"
            else thinking.get("budget_tokens"),
            "thinking_token_budget": self.thinking_token_budget,
            "thinking_budget": self.thinking_budget,
            "reasoning.max_tokens": reasoning.get("max_tokens"),
        }
        # Messages still needs an omitted thought, for its signature.
        hidden = reasoning.get("exclude") or (self.omits_thinking and self.api != "messages")
        return Request(
            caller=caller,
            model=self.model or "",
            input=conversation,
            sampling=sampling,
            n=1 if self.n is None else self.n,
            stream=bool(self.stream),
            thinking_budget=agreed(budgets),
            include_reasoning=self.include_reasoning is not False and not hidden,
            explain=bool(self.explain),
            add_special_tokens=self.add_special_tokens,
            may_be_stored=self.store is not False,
        )

    def _kept_thoughts(self) -> int | None:
        thinking = self.thinking_settings
        clears = {
            "thinking.clear_thinking": thinking.get("clear_thinking"),
            "clear_thinking": self.clear_thinking,
        }
        if self.preserve_thinking is not None:
            clears["preserve_thinking"] = not self.preserve_thinking
        words = {
            "thinking.keep": thinking.get("keep"),
            "reasoning.context": (self.reasoning or {}).get("context"),
            "reasoning_history": self.reasoning_history,
        }
        kept = {name: _KEPT.get(word) for name, word in words.items() if word}
        kept |= {name: 1 if on else ALL_THOUGHTS for name, on in clears.items() if on is not None}
        if only_clears_thoughts(self.context_management):
            kept["context_management"] = min(map(_kept_by, self.context_management["edits"]), default=None)
        return agreed(kept)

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


def _kept_by(edit: dict[str, Any]) -> int:
    """Read one of Anthropic's edits that clear thinking."""
    match edit.get("keep"):
        case None:
            return 1
        case "all" | {"type": "all"}:
            return ALL_THOUGHTS
        case {"type": "thinking_turns", "value": int(turns)} if turns > 0:
            return turns
    raise invalid("context_management", "`keep` must be 'all', or a positive number of `thinking_turns`")


class OneAnswerParameters(ConversationParameters):
    """For the APIs whose answer has no list of choices."""

    def find_unheeded(self, found: Unheeded) -> None:
        super().find_unheeded(found)
        if self.n not in (None, 1):
            found.refused["n"] = only(1).why

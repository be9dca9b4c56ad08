"""Fields that several APIs spell alike."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from thinkrelay.model import Conversation
from thinkrelay.router.errors import ApiError, invalid
from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.request import Caller, Request, Sampling

Value = TypeVar("Value")
Items = Annotated[list[Value], Field(fail_fast=True)]
Effort = Annotated[str, Field(pattern=r"^[a-z_]{1,32}$")]

# Both of OpenAI's conversation APIs take these for billing, storage and their own cache.
OPENAI_BOOKKEEPING = frozenset(
    {
        "metadata",
        "prompt_cache_options",
        "prompt_cache_retention",
        "safety_identifier",
        "service_tier",
        "store",
        "user",
    }
)


class Parameters(BaseModel):
    """The top level of a body, where an unknown field is a wish that we would silently not honour."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)
    # These fields change nothing in an answer.
    ignored: ClassVar[frozenset[str]] = frozenset()
    # These fields are accepted only with the value that we behave by anyway.
    fixed: ClassVar[Mapping[str, object]] = {}

    @model_validator(mode="after")
    def _refuse_unknown(self) -> Self:
        for name, value in (self.model_extra or {}).items():
            if value is None or name in self.ignored:
                continue
            if name not in self.fixed:
                raise invalid(name[:64], "this parameter is not supported")
            if value != self.fixed[name]:
                raise invalid(name, f"only {self.fixed[name]!r} is supported")
        return self


class SamplingParameters(Parameters):
    """OpenAI's, and the extensions that vLLM and SGLang made common."""

    model: str = ""
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    repetition_penalty: float | None = None
    seed: int | None = None
    logit_bias: dict[int, float] | None = None
    ignore_eos: bool | None = None
    stop: str | Items[str] | None = None
    n: int | None = None
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None

    def sampling(self, max_tokens: int | None, top_logprobs: int | None) -> Sampling:
        return Sampling(
            max_tokens=max_tokens,
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=self.top_k,
            min_p=self.min_p,
            frequency_penalty=self.frequency_penalty,
            presence_penalty=self.presence_penalty,
            repetition_penalty=self.repetition_penalty,
            seed=self.seed,
            logit_bias=self.logit_bias or {},
            top_logprobs=top_logprobs,
            ignore_eos=bool(self.ignore_eos),
        )

    @property
    def stop_strings(self) -> tuple[str, ...]:
        return tuple(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop or ()))

    @property
    def include_usage(self) -> bool:
        return bool((self.stream_options or {}).get("include_usage"))


class ConversationParameters(SamplingParameters):
    """The extensions that every API with a conversation takes."""

    chat_template_kwargs: dict[str, Any] | None = None
    include_reasoning: bool | None = None
    thinking_token_budget: int | None = None
    explain: bool | None = None

    def _request(self, caller: Caller, conversation: Conversation, sampling: Sampling) -> Request:
        conversation.template_kwargs = self.chat_template_kwargs or {}
        return Request(
            caller=caller,
            model=self.model,
            input=conversation,
            sampling=sampling,
            n=1 if self.n is None else self.n,
            stream=bool(self.stream),
            thinking_budget=self.thinking_token_budget,
            include_reasoning=self.include_reasoning is not False,
            explain=bool(self.explain),
        )


def explanation(generation: Generation) -> dict[str, object]:
    """The field that `explain: true` adds to an answer."""
    return {"explain": generation.explanation()} if generation.request.explain else {}


def required(value: Value | None, field: str) -> Value:
    if value is None:
        raise invalid(field, "Field required")
    return value


@contextlib.contextmanager
def fields_renamed(names: Mapping[str, str]) -> Iterator[None]:
    """The pipeline names a field at fault as Chat Completions does. `names` has this API's words."""
    try:
        yield
    except ApiError as error:
        if error.field and error.field in names:
            if error.message.startswith(f"{error.field}: "):
                error.message = names[error.field] + error.message.removeprefix(error.field)
            error.field = names[error.field]
        raise

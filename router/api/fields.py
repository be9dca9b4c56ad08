"""Request fields that several APIs spell alike."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, model_validator

from thinkrelay.router.errors import invalid
from thinkrelay.router.request import Sampling


class Parameters(BaseModel):
    """The top level of a body, where an unknown field is a wish that we would silently not honour."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)
    # Fields that change nothing in an answer.
    ignored: ClassVar[frozenset[str]] = frozenset()
    # Fields that we accept only with the value that we behave by anyway.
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
    stop: str | list[str] | None = None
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

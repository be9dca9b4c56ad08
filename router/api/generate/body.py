"""What the bodies of both token routes share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from pydantic import field_validator

from thinkrelay.model import ImagePart
from thinkrelay.parsers import OutputSpec
from thinkrelay.router.api.field_rule import Parameters
from thinkrelay.router.api.fields import SamplingParameters
from thinkrelay.router.api.known_fields import KNOWN, Refusal
from thinkrelay.router.request import Caller, RawPrompt, Request, Sampling

# As on the engines' own routes, the checkpoint's defaults do not apply: they would skew a trainer's samples.
_UNSHAPED = {"temperature": 1.0, "top_p": 1.0, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0}


def refusals(own: str, why: Mapping[str, str] = {}) -> dict[str, Refusal]:
    """The known fields, less the other APIs' advice, and the engine's `own` that we do not serve."""
    known = KNOWN | dict.fromkeys(own.split(), Refusal())
    return {name: one._replace(why=why.get(name, Refusal().why), by_api={}) for name, one in known.items()}


MISPLACED = dict.fromkeys(SamplingParameters.model_fields, "this belongs in `sampling_params`")


class TokenSampling(SamplingParameters):
    """A body's `sampling_params`."""

    def sampling(self, top_logprobs: int | None = None) -> Sampling:
        asked = super().sampling(top_logprobs)
        unset = {name: value for name, value in _UNSHAPED.items() if getattr(asked, name) is None}
        return replace(asked, **unset)  # type: ignore[arg-type]

    def output(self) -> OutputSpec:
        return self._with_extensions(OutputSpec())


class TokenBody(Parameters):
    api = "generate"
    renamed: ClassVar[Mapping[str, str]] = {
        name: f"sampling_params.{name}"
        for name in SamplingParameters.model_fields
        if name not in ("model", "priority", "cache_salt")
    }

    model: str | None = None
    sampling_params: TokenSampling = TokenSampling()
    stream: bool | None = None
    priority: int | None = None
    cache_salt: str | None = None

    @field_validator("sampling_params", mode="before")
    @classmethod
    def _null_is_empty(cls, given: object) -> object:
        return {} if given is None else given

    def field_names(self) -> Mapping[str, str]:
        inner = self.sampling_params.field_names()
        return {**self.renamed, **{name: f"sampling_params.{own}" for name, own in inner.items()}}

    def _request(
        self,
        caller: Caller,
        prompts: Sequence[str | Sequence[int]],
        images: Sequence[ImagePart],
        sampling: Sampling,
    ) -> Request:
        asked, output = self.sampling_params, self.sampling_params.output()
        first, *more = (RawPrompt(prompt, output, images) for prompt in prompts)
        sampling.priority = self.priority or sampling.priority
        sampling.cache_salt = self.cache_salt or sampling.cache_salt
        return Request(
            caller=caller,
            model=self.model or "",
            input=first,
            more_prompts=more,
            sampling=sampling,
            n=1 if asked.n is None else asked.n,
            stream=bool(self.stream),
            echo=sampling.scores_prompt,
            add_special_tokens=asked.add_special_tokens,
            reports_tokens=True,
            ends_on_abort=True,
        )

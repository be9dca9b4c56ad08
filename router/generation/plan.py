"""A request made ready for the fleet: all that its choices share."""

from array import array
from dataclasses import dataclass

from thinkrelay.model import Model, Prompt
from thinkrelay.parsers import ChoiceState, Format
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.generation.recording_parser import RecordingParser
from thinkrelay.router.request import Request
from thinkrelay.router.served_model import ServedModel

_NEUTRAL = {"temperature": 1.0, "top_p": 1.0, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0}


@dataclass(frozen=True, slots=True)
class Plan:
    request: Request
    served: ServedModel
    format: Format  # A raw prompt has the plain format, and any other has the model's.
    prompt: Prompt
    max_tokens: int
    keeps_output: bool  # Captures or the inspector will want what the parser returned.

    @property
    def model(self) -> Model:
        return self.served.model

    def new_state(self) -> ChoiceState:
        parser = RecordingParser if self.keeps_output else ChoiceState
        return parser(self.format, self.model.vocabulary, self.prompt.prefill, self.prompt.spec)

    def job(self, choice: int, attempt: int, written: "array[int]", max_tokens: int) -> wire.Job:
        """The caller adds the constraint and the budget, which depend on where the choice stands."""
        return wire.Job(
            # SGLang aborts by prefix, so no id may begin another.
            id=f"{self.request.caller.id}-{choice}-{attempt}-",
            prompt=self.prompt.ids.tobytes() + written.tobytes(),
            sampling=self._sampling(choice, max_tokens),
            format=self.format.name,
            thought_opener=self.model.thought_opener_ids,
            thought_closer=self.model.thought_closer_ids,
        )

    def _sampling(self, choice: int, max_tokens: int) -> wire.Sampling:
        asked, defaults = self.request.sampling, self.model.sampling_defaults
        value = {
            name: given if (given := getattr(asked, name)) is not None else defaults.get(name, neutral)
            for name, neutral in _NEUTRAL.items()
        }
        return wire.Sampling(
            max_tokens=max_tokens,
            temperature=value["temperature"],
            top_p=max(value["top_p"], 1e-6),  # Engines refuse zero, which means the likeliest token.
            top_k=max(int(value["top_k"]), 0),
            min_p=value["min_p"],
            repetition_penalty=value["repetition_penalty"],
            frequency_penalty=asked.frequency_penalty,
            presence_penalty=asked.presence_penalty,
            seed=None if asked.seed is None else (asked.seed + choice) % 2**63,
            logit_bias=asked.logit_bias,
            stop_token_ids=() if asked.ignore_eos else sorted(self.model.end_ids),
            top_logprobs=asked.top_logprobs,
            ignore_eos=asked.ignore_eos,
        )

"""A request made ready for the fleet: all that its choices share."""

import hashlib
from array import array
from collections.abc import Sequence
from dataclasses import dataclass

from thinkrelay.model import Model, Prompt
from thinkrelay.parsers import Format, Vocabulary
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.generation.answer_check import AnswerCheck
from thinkrelay.router.request import Request
from thinkrelay.router.served_model import ServedModel
from thinkrelay.router.turns.turn import Lineage

_NEUTRAL = {"temperature": 1.0, "top_p": 1.0, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0}


@dataclass(slots=True)
class Plan:
    request: Request
    served: ServedModel
    format: Format  # A raw prompt has the plain format, and any other has the model's.
    prompt: Prompt
    images: Sequence[wire.Image]  # These are in the order of their placeholders.
    context: int
    keeps_output: bool  # Captures or the inspector will want what the parser returned.
    check: AnswerCheck
    lineage: Lineage | None = None  # Only a conversation has one, and only while turns are remembered.
    recorded: bool = False  # Rollouts want logprobs, whether or not the client does.

    @property
    def model(self) -> Model:
        return self.served.model

    def max_tokens(self, image_tokens: int = 0) -> int:
        """Return the answer's token limit, if expanding its images makes the prompt so much longer."""
        asked, room = self.request.sampling.max_tokens, self.context - len(self.prompt.ids) - image_tokens
        return room if asked is None else min(asked, room)

    @property
    def stop_ids(self) -> frozenset[int]:
        asked = self.request.sampling
        return (frozenset() if asked.ignore_eos else self.model.end_ids).union(asked.stop_token_ids)

    @property
    def vocabulary(self) -> Vocabulary:
        """The vocabulary, in which a stop token has no text unless the stop is to be kept, as in vLLM."""
        vocabulary, stops = self.model.vocabulary, self.request.sampling.stop_token_ids
        return vocabulary.also_ending_at(stops) if stops and not self.prompt.spec.keeps_stop else vocabulary

    def job(self, choice: int, attempt: int, written: "array[int]", max_tokens: int) -> wire.Job:
        """Make an attempt's job, less the constraint, which depends on where the choice stands."""
        asked = self.request.sampling
        return wire.Job(
            # SGLang aborts by prefix, so no id may begin another.
            id=f"{self.request.caller.id}-{choice}-{attempt}-",
            prompt=b"".join((self.prompt.ids, written)),
            sampling=self._sampling(choice, len(written), max_tokens),
            format=self.format.name,
            thought_opener=self.model.marker_ids(self.format.thought_opener),
            thought_closer=self.model.marker_ids(self.format.thought_closer),
            priority=asked.priority,
            images=self.images,
            adapter=self.served.adapter,
            reports_prompt=asked.reports_images,
            experts_form=asked.experts_form,
            experts_from=asked.experts_from,
            # vLLM refuses long salts and some characters, and a digest has neither.
            cache_salt=asked.cache_salt and hashlib.sha256(asked.cache_salt.encode()).hexdigest(),
        )

    @property
    def sampling_values(self) -> dict[str, float]:
        """The parameters for which a checkpoint may have its own defaults."""
        asked, defaults = self.request.sampling, self.model.sampling_defaults
        return {
            name: given if (given := getattr(asked, name)) is not None else defaults.get(name, neutral)
            for name, neutral in _NEUTRAL.items()
        }

    def _sampling(self, choice: int, written: int, max_tokens: int) -> wire.Sampling:
        asked, value = self.request.sampling, self.sampling_values
        return wire.Sampling(
            max_tokens=max_tokens,
            min_tokens=min(max(asked.min_tokens - written, 0), max_tokens),
            temperature=value["temperature"],
            top_p=max(value["top_p"], 1e-6),  # Engines refuse zero, which means the likeliest token.
            top_k=max(int(value["top_k"]), 0),
            min_p=value["min_p"],
            repetition_penalty=value["repetition_penalty"],
            frequency_penalty=asked.frequency_penalty,
            presence_penalty=asked.presence_penalty,
            seed=None if asked.seed is None else (asked.seed + choice % self.request.n) % 2**63,
            logit_bias=asked.logit_bias,
            stop_token_ids=sorted(self.stop_ids),
            top_logprobs=(asked.top_logprobs or 0) if self.recorded else asked.top_logprobs,
            ignore_eos=asked.ignore_eos,
            bad_words=asked.bad_words,
        )

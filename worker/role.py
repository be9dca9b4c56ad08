"""Turning a leg's start into an engine's task, as every role does, and the plain role, which does no more."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from thinkrelay.engines.protocol import (
    Emit,
    Ending,
    Engine,
    EngineError,
    Measured,
    Prefilled,
    Task,
    rejected,
    unmeasured,
)
from thinkrelay.proto import relay_pb2 as wire

NO_ADAPTER = "this engine does not have the adapter"
_GATHERED_INTERVAL = 8  # So many tokens must come well within the router's --token-timeout.


@dataclass(frozen=True, slots=True)
class Assignment:
    """One leg, with all that a role needs to serve it."""

    start: wire.Start
    engine: Engine
    capabilities: wire.Capabilities
    tokenizer: str
    emit: Emit
    hand_off: Callable[[wire.HandOff], None]
    measured: Measured = unmeasured
    weight_version: str = ""  # The engine has these weights as the leg begins, if it says.

    def task(self, thinking: wire.Thinking, require_reasoning: bool, mode: wire.ConstraintMode) -> Task:
        job = self.start.job
        # Decode never sees the prompt's logits.
        scores = job.HasField("prompt_logprobs") and not self.start.HasField("hand_off")
        if job.constraint_consumed and not self.capabilities.advances_grammar:
            raise EngineError(wire.OUTCOME_MISMATCH, "this engine cannot resume a constrained answer")
        if job.images and wire.FEATURE_IMAGES not in self.capabilities.features:
            raise EngineError(wire.OUTCOME_REFUSED, "this engine takes no images")
        if job.images and scores:
            raise EngineError(wire.OUTCOME_REJECTED, "a prompt with images has no logprobs")
        if job.adapter and job.adapter not in self.capabilities.adapters:
            raise EngineError(wire.OUTCOME_REFUSED, NO_ADAPTER)
        limits = self.capabilities.limits  # A router may have admitted the job before it knew this worker.
        if limits.HasField("logit_biases") and len(job.sampling.logit_bias) > limits.logit_biases:
            raise rejected(f"logit_bias: this engine takes at most {limits.logit_biases} entries")
        return Task(
            id=job.id,
            prompt=array("I", job.prompt),
            sampling=job.sampling,
            thinking=thinking,
            # Never both ways of waiting, or the model would have to close its thought twice.
            require_reasoning=require_reasoning and mode != wire.CONSTRAINT_MODE_PREFIXED,
            grammar=job.constraint_after_thought if mode == wire.CONSTRAINT_MODE_DEFERRED else job.constraint,
            grammar_consumed=job.constraint_consumed,
            thought_opener=job.thought_opener[:],
            thought_closer=job.thought_closer[:],
            traceparent=self.start.traceparent,
            priority=job.priority,
            cache_salt=job.cache_salt,
            prompt_logprobs=job.prompt_logprobs if scores else None,
            rank=self.start.rank if self.start.HasField("rank") else None,
            adapter=job.adapter,
            images=job.images,
            measured=self.measured,
            reports_prompt=job.reports_prompt,
            experts_form=job.experts_form,
            experts_from=job.experts_from,
            # Tokens that an engine kept through an update would be counted for the wrong weights.
            stream_interval=_GATHERED_INTERVAL if job.gathered and not self.weight_version else None,
        )


class Role(Protocol):
    kind: wire.Role

    async def serve(self, leg: Assignment) -> Ending: ...


def constraint_mode(start: wire.Start, can_defer: bool) -> wire.ConstraintMode:
    """Defer a grammar only inside an open thought, since a model that skips its thought never closes one."""
    if not start.job.constraint:
        return wire.CONSTRAINT_MODE_UNSPECIFIED
    if not start.origin.require_reasoning:
        return wire.CONSTRAINT_MODE_IMMEDIATE
    if can_defer and start.origin.thinking == wire.THINKING_OPEN and start.job.constraint_after_thought:
        return wire.CONSTRAINT_MODE_DEFERRED
    return wire.CONSTRAINT_MODE_PREFIXED


def prefilled(hand_off: wire.HandOff) -> Prefilled:
    return Prefilled(hand_off.kv_parameters, hand_off.tokens[:], hand_off.logprobs[:], hand_off.lease_seconds)


class PlainRole:
    """One engine serves a choice from prompt to end."""

    kind = wire.ROLE_PLAIN

    async def serve(self, leg: Assignment) -> Ending:
        origin = leg.start.origin
        mode = constraint_mode(leg.start, leg.capabilities.defers_grammar)
        return await leg.engine.generate(
            leg.task(origin.thinking, origin.require_reasoning, mode), None, leg.emit
        )

"""Prefill settles how the constraint waits, and writes the record that decode goes by."""

from collections.abc import Sequence

from thinkrelay.engines.protocol import Ending, Prefilled, Task
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay import handoff
from thinkrelay.worker.role import Assignment, constraint_mode


class PrefillRole:
    kind = wire.ROLE_PREFILL

    async def serve(self, leg: Assignment) -> Ending:
        origin = leg.start.origin
        # Both legs run one grammar, so it is deferred only if both engines can.
        mode = constraint_mode(leg.start, leg.capabilities.defers_grammar and origin.peer_defers_grammar)
        task = leg.task(origin.thinking, origin.require_reasoning, mode)

        def ready(prefilled: Prefilled) -> None:
            record = wire.HandOff(
                version=handoff.VERSION,
                fingerprint=handoff.fingerprint(leg.tokenizer, leg.start.job.format),
                thinking=thinking_after(task, prefilled.tokens),
                require_reasoning=origin.require_reasoning,
                constraint_mode=mode,
                tokens=prefilled.tokens,
                logprobs=prefilled.logprobs,
                kv_protocol=leg.capabilities.kv_protocol,
                kv_parameters=prefilled.kv_parameters,
                lease_seconds=prefilled.lease_seconds and prefilled.lease_seconds + origin.lease_extension,
                weight_version=prefilled.weight_version or leg.weight_version,
            )
            leg.hand_off(record)

        return await leg.engine.prefill(task, ready)


def thinking_after(task: Task, tokens: Sequence[int]) -> wire.Thinking:
    """Say where the thought stands after `tokens`. A marker of several tokens is left to decode's engine."""
    thinking = task.thinking
    for token in tokens:
        if thinking == wire.THINKING_UNDECIDED and [token] == task.thought_opener:
            thinking = wire.THINKING_OPEN
        elif [token] == task.thought_closer:
            thinking = wire.THINKING_CLOSED
    return thinking

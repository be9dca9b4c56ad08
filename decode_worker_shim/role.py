"""Decode takes the thinking state from the HandOff alone. It never sees text and never guesses."""

from thinkrelay.engines.protocol import Ending, EngineError
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay import handoff
from thinkrelay.worker.role import Assignment, PlainRole, prefilled


class DecodeRole:
    kind = wire.ROLE_DECODE

    async def serve(self, leg: Assignment) -> Ending:
        if leg.start.HasField("origin"):  # The router found the prompt too short to be worth a hand-off.
            return await PlainRole().serve(leg)
        record = leg.start.hand_off
        own = handoff.fingerprint(leg.tokenizer, leg.start.job.format)
        if problem := handoff.mismatch(record, own, leg.capabilities.kv_protocol):
            raise EngineError(wire.OUTCOME_MISMATCH, problem)
        if record.constraint_mode == wire.CONSTRAINT_MODE_DEFERRED and not leg.capabilities.defers_grammar:
            raise EngineError(
                wire.OUTCOME_MISMATCH, "prefill deferred the grammar, but decode's engine cannot"
            )
        if record.weight_version and leg.weight_version not in ("", record.weight_version):
            problem = (
                f"prefill had the weights {record.weight_version!r}, but decode has {leg.weight_version!r}"
            )
            raise EngineError(wire.OUTCOME_OUTDATED, problem)
        task = leg.task(record.thinking, record.require_reasoning, record.constraint_mode)
        return await leg.engine.generate(task, prefilled(record), leg.emit)

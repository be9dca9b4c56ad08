"""`--rollouts`: makes a turn of each choice of each finished request, and hands it to the writer."""

import asyncio
import contextlib
import math
from array import array
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Counter

from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.records.record import ChoiceRecord, RequestRecord
from thinkrelay.router.records.recorder import Recorder
from thinkrelay.router.rollouts.lines import Drawing, Turn, VersionSpan, name_of
from thinkrelay.router.rollouts.writer import TurnWriter, Waiting

_LONGEST_SESSION = 512
_OVERHEAD_BYTES = 2048


@contextlib.asynccontextmanager
async def recording(recorder: Recorder, folder: Path, registry: CollectorRegistry) -> AsyncIterator[None]:
    lost = Counter("thinkrelay_unrecorded_turns", "Turns that the rollouts lack.", registry=registry)
    writer = TurnWriter(folder, lost.inc)

    def observe(record: RequestRecord) -> None:
        for choice in record.answer.choices if record.answer else ():
            if choice.parsed_tokens:
                writer.add(_waiting(record, choice))

    recorder.subscribe(observe)
    try:
        yield
    finally:
        await asyncio.to_thread(writer.close)


def _waiting(record: RequestRecord, choice: ChoiceRecord) -> Waiting:
    """Take what the turn needs of the record, which may hold far more, such as images."""
    assert record.answer and choice.log
    plan, caller, log = record.answer.plan, record.caller, choice.log
    ids, closings = log.as_turn(choice.parsed_tokens)
    lineage, finished = plan.lineage, choice.finish_reason not in (None, "abort") and not record.error
    session = caller.session[:_LONGEST_SESSION].encode(errors="replace").decode()
    fields = {
        "kept": lineage.new_from if lineage else 0,
        "departure": lineage.departure.cause.value if lineage and lineage.departure else "",
        "time": record.ended,
        "session": session,
        "tenant": caller.tenant,
        "model": plan.served.adapter or caller.model,
        "api": caller.api,
        "request_id": caller.id,
        "choice": choice.index,
        "images": [image.digest.hex() for image in plan.images],
        "written_by_router": [
            (one.start, min(one.end, len(ids))) for one in closings if one.start < len(ids)
        ],
        "versions": _versions(choice, log.overruled_end, len(ids)),
        "drawing": _drawing(plan, choice),
        "suspicions": list(choice.suspicions),
        "finish_reason": (not record.error and choice.finish_reason) or record.ending,
        "finished": finished,
    }
    logprobs = log.without_overruled_end(log.drawn or array("d"))[: len(ids)]
    size = _OVERHEAD_BYTES + 4 * len(choice.prompt.ids) + 12 * len(ids)
    return Waiting(partial(_turn, choice.prompt.ids, ids, logprobs, fields), size, session, record.ended)


def _turn(prompt: "array[int]", ids: "array[int]", logprobs: "array[float]", fields: dict[str, Any]) -> Turn:
    kept = fields["kept"]
    return Turn(
        name=name_of(prompt + ids),
        extends=name_of(prompt[:kept]) if kept else "",
        prompt_ids=prompt[kept:],
        output_ids=ids,
        logprobs=logprobs if len(logprobs) == len(ids) and math.isfinite(sum(logprobs)) else None,
        **fields,
    )


def _versions(choice: ChoiceRecord, overruled_end: int | None, count: int) -> list[VersionSpan]:
    """Return the spans by their places in the turn, which lacks an overruled end token."""
    gone = count if overruled_end is None else overruled_end
    spans = [
        VersionSpan(one.version, one.start - (one.start > gone), min(one.end - (one.end > gone), count))
        for one in choice.weight_versions
    ]
    return [span for span in spans if span.start < span.end] or [VersionSpan("", 0, count)]


def _drawing(plan: Plan, choice: ChoiceRecord) -> Drawing:
    asked, used = plan.request.sampling, plan.sampling_values
    changes = asked.frequency_penalty, asked.presence_penalty, asked.logit_bias, asked.min_tokens
    engines = {one.pair.decode.capabilities.engine for one in choice.attempts if one.first_token}
    return Drawing(
        engine=" ".join(sorted(engines)),
        grammar=choice.prompt.constraint is not None,
        temperature=float(used["temperature"]),
        top_p=float(used["top_p"]),
        top_k=max(int(used["top_k"]), 0),
        min_p=float(used["min_p"]),
        penalties=any(changes) or used["repetition_penalty"] != 1,
    )

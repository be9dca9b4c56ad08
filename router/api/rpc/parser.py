"""`ParserService`: the way of a request without its middle, for programs that dial engines themselves."""

import asyncio
import contextlib
import dataclasses
from array import array
from collections.abc import Sequence
from functools import partial
from typing import Any

import orjson

from thinkrelay.parsers import (
    RULES,
    ChoiceState,
    Event,
    Finish,
    OutputSpec,
    ReasoningPrefill,
)
from thinkrelay.proto import api_pb2 as api
from thinkrelay.router.api.rpc.events import add_events
from thinkrelay.router.api.rpc.method import Method, Rpc, parse_message
from thinkrelay.router.api.rpc.parser_state import ParsingModel, check_state, describe_state, restore_state
from thinkrelay.router.api.rpc.request import FIELDS, includes_reasoning, to_request
from thinkrelay.router.errors import ApiError, invalid
from thinkrelay.router.event_stream import Collector
from thinkrelay.router.generation.answer_check import AnswerCheck
from thinkrelay.router.generation.delivery import Delivery
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.prepare.job import Job
from thinkrelay.router.prepare.scheduler import SHORT_BYTES
from thinkrelay.router.request import Caller, Request

_SLICE = 2048  # So many tokens are parsed between two turns of the event loop.


def _decode(job: Job[None]) -> tuple[Request, None]:
    return to_request(
        parse_message(job.data, api.PrepareRequest).request, job.caller, job.strict_fields
    ), None


async def _prepare(rpc: Rpc) -> None:
    [plan] = rpc.pipeline.plans(await rpc.prepare(api.PrepareRequest, _decode), rpc.progress)
    prompt, model, constraint = plan.prompt, plan.model, plan.prompt.constraint
    response = api.PrepareResponse(
        prompt_ids=prompt.ids,
        prompt_tail=prompt.tail,
        parser_state=describe_state(plan),
        require_reasoning=bool(constraint.after_thought) if constraint else prompt.prefill.expects_reasoning,
        sampling=_sampling(plan),
        stop_token_ids=sorted(plan.stop_ids),
        thought_closer_ids=model.marker_ids(plan.format.thought_closer),
    )
    for image in plan.images:
        response.images.add(data=image.data, media_type=image.media_type, digest=image.digest)
        response.image_placeholder_id = model.image_placeholder or 0
    if constraint:
        response.constraint.whole_json = constraint.whole
        response.constraint.after_thought_json = constraint.after_thought
    await rpc.write(response)


def _sampling(plan: Plan) -> api.Sampling:
    """What our own workers would be told for the first choice."""
    job, asked = plan.job(0, 0, array("I"), plan.max_tokens()), plan.request.sampling
    # The link leaves zeros out, and a caller must not take a greedy request for one without a temperature.
    zeros: dict[str, Any] = {"temperature": 0, "top_k": 0, "min_p": 0}
    given = {field.name: value for field, value in job.sampling.ListFields()}
    given |= {"stop_token_ids": asked.stop_token_ids, "prompt_logprobs": asked.prompt_logprobs}
    return api.Sampling(**zeros | given, priority=job.priority, cache_salt=job.cache_salt)


async def _parse(rpc: Rpc) -> None:
    allowed = rpc.progress.models
    models = [ParsingModel(one.name, one.model, one.fingerprint, one.context_length) for one in allowed]
    first = partial(_first_step, await rpc.first_message(api.ParseRequest), models, rpc.caller)
    step, name, prefill, spec = await rpc.scheduler.run(rpc.caller, first)
    del first  # A long stream must not keep the message's bytes.
    served = next(one for one in models if one.name == name)
    rpc.caller.model = name
    given, state = step.parser_state, restore_state(step, served.model, prefill, spec)
    sink, received, unmet = Collector(1), 0, None
    check = AnswerCheck(spec, rpc.scheduler, rpc.caller.tenant)
    with contextlib.closing(Delivery(0, sink, check, not includes_reasoning(given), None)) as delivery:
        while True:
            received += len(step.token_ids)
            _check_length(received, served.context_length)
            events = await _feed(state, step.token_ids)
            if step.ending:
                events += state.finish(cut=step.ending == api.ENDING_LENGTH)
            try:
                await _deliver(events, delivery, check)
            except ApiError as error:
                unmet = error
            response = api.ParseResponse()
            add_events(response, 0, sink.take(0), served.model.vocabulary)
            if step.ending:
                break
            await rpc.write(response)
            step = await _next_step(rpc, served)

    if given.explain:
        response.explanation_json = _explanation(state, served)
    if not unmet:
        response.usage.prompt_tokens = given.prompt_tokens
        response.usage.completion_tokens = state.tokens
        response.usage.reasoning_tokens = state.reasoning_tokens
    await rpc.write(response)
    if unmet:
        raise unmet


async def _deliver(events: list[Event], delivery: Delivery, check: AnswerCheck) -> None:
    """Raises ApiError, and keeps the `Finish` back, if these events end an answer that fails its check."""
    finish = events[-1] if events and isinstance(events[-1], Finish) else None
    if finish and finish.reason == "unmet":
        delivery.write(events[:-1], 0)
        message = "The output ended before the forced call or response format that was asked for."
        raise ApiError(502, "constraint_unmet", message)
    delivery.write(events, 0)
    if finish and check.spec.strict:
        await check.require_strict_schemas(delivery.answer())
        delivery.release_finish()


async def _next_step(rpc: Rpc, served: ParsingModel) -> api.ParseRequest:
    data = await rpc.receive(rpc.limits.first_token_timeout)
    if data is None:
        raise invalid("ending", "the stream closed without one, so the output may have broken off")
    job = partial(_later_step, data, served)
    return await rpc.scheduler.run(rpc.caller, job, on_loop=len(data) <= SHORT_BYTES)


def _first_step(
    data: bytes, models: Sequence[ParsingModel], caller: Caller
) -> tuple[api.ParseRequest, str, ReasoningPrefill, OutputSpec]:
    step = parse_message(data, api.ParseRequest)
    served, prefill, spec = check_state(step, models, caller)
    for field, _ in step.parser_state.ListFields():
        if field.type in (field.TYPE_MESSAGE, field.TYPE_STRING):  # These may be large, and have been read.
            step.parser_state.ClearField(field.name)
    return _checked(step, served), served.name, prefill, spec


def _later_step(data: bytes, served: ParsingModel) -> api.ParseRequest:
    step = parse_message(data, api.ParseRequest)
    if step.HasField("parser_state") or step.engine_defers_grammar:
        raise invalid("parser_state", "belongs in the first request only: open one stream for each choice")
    return _checked(step, served)


def _checked(step: api.ParseRequest, served: ParsingModel) -> api.ParseRequest:
    if step.ending not in api.Ending.values():
        raise invalid("ending", f"{step.ending} is not an Ending")
    _check_length(len(step.token_ids), served.context_length)
    if (highest := max(step.token_ids, default=0)) >= len(served.model.vocabulary):
        raise invalid("token_ids", f"{highest} is not a token id of this model")
    step.DiscardUnknownFields()
    return step


def _check_length(tokens: int, context: int) -> None:
    if tokens > context:
        raise invalid("token_ids", f"are more than the model's context of {context} tokens")


async def _feed(state: ChoiceState, ids: Sequence[int]) -> list[Event]:
    events = state.feed(ids[:_SLICE])
    for start in range(_SLICE, len(ids), _SLICE):
        await asyncio.sleep(0)
        events += state.feed(ids[start : start + _SLICE])
    return events


def _explanation(state: ChoiceState, served: ParsingModel) -> str:
    decisions = [dataclasses.asdict(one) | {"why": RULES[one.rule]} for one in state.decisions]
    choices = [{"index": 0, "decisions": decisions}]
    return orjson.dumps({"format": served.model.format.name, "choices": choices}).decode()


PARSER_METHODS = [
    Method("Prepare", "grpc_prepare", _prepare, FIELDS, within="request."),
    Method("Parse", "grpc_parse", _parse, {}),
]

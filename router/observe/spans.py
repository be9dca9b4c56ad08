"""A request's spans, built from its records once it has ended, so that tracing costs nothing at a token."""

from collections.abc import Iterator, Sequence

from thinkrelay.parsers import SUSPICIOUS, Decision
from thinkrelay.relay.handoff import describe
from thinkrelay.router.generation.attempt import AttemptRecord
from thinkrelay.router.generation.choice import Choice
from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.observe.visit import Rendering, Visit
from thinkrelay.telemetry import names
from thinkrelay.telemetry.context import TraceContext
from thinkrelay.telemetry.tracing import Attributes, Span, SpanEvent, Tracer, relayed

_NOTABLE_WAIT_SECONDS = 0.005  # a shorter one in the queue gets no span
_LONGEST_NAME = 128  # characters of a name that a client chose
_LONGEST_TAIL = 1024  # characters
_LONGEST_OUTPUT = 2048  # tokens


def request_spans(visit: Visit, model: str, tracer: Tracer) -> list[Span]:
    spans = [_request(visit, model, tracer)]
    if visit.rendering:
        spans.append(_render(visit, visit.rendering, tracer))
    if generation := visit.generation:
        for choice in generation.choices:
            for number, record in enumerate(choice.attempts):
                place: Attributes = {"thinkrelay.choice": choice.index, "thinkrelay.attempt": number}
                spans += _attempt(visit.caller.trace, record, place, tracer)
            if choice.attempts:
                spans.append(_parse(generation, choice, tracer))
    return spans


def _request(visit: Visit, model: str, tracer: Tracer) -> Span:
    caller, name = visit.caller, "thinkrelay.request"
    attributes: Attributes = {
        "thinkrelay.request_id": caller.id,
        "thinkrelay.api": caller.api,
        "thinkrelay.ending": visit.ending,
    }
    if rendering := visit.rendering:
        request, operation = rendering.request, "text_completion" if rendering.raw else "chat"
        name = f"{operation} {model}"
        asked: dict[str, str | int | None] = {
            names.OPERATION: operation,
            names.PROVIDER: "thinkrelay",
            names.REQUEST_MODEL: _short(request.model) or model,
            names.STREAM: request.stream,
            names.MAX_TOKENS: request.sampling.max_tokens and min(request.sampling.max_tokens, 2**62),
            names.CHOICE_COUNT: min(max(request.n, 0), 2**62),
            names.REASONING_LEVEL: _short(rendering.effort),
            names.CONVERSATION: _short(caller.session),
        }
        attributes |= {key: value for key, value in asked.items() if value is not None}
    if generation := visit.generation:
        usage = generation.usage
        attributes |= {
            names.RESPONSE_ID: caller.id,
            names.RESPONSE_MODEL: model,
            names.FINISH_REASONS: [c.transcript.finish_reason or "error" for c in generation.choices],
            names.INPUT_TOKENS: usage.prompt_tokens,
            names.CACHED_TOKENS: usage.cached_tokens,
            names.OUTPUT_TOKENS: usage.completion_tokens,
            names.REASONING_TOKENS: usage.reasoning_tokens,
        }
    if (wait := visit.time_to_first_token) is not None:
        attributes[names.TIME_TO_FIRST_CHUNK] = wait
    if visit.error:
        attributes[names.ERROR_TYPE] = visit.error.code
        if tracer.with_text:
            attributes["thinkrelay.error.message"] = visit.error.message[:_LONGEST_TAIL]
    return Span(name, caller.trace, visit.parent, visit.began, visit.ended, attributes, kind="server")


def _render(visit: Visit, rendering: Rendering, tracer: Tracer) -> Span:
    root = visit.caller.trace
    span = Span("thinkrelay.render", root.child(), root, rendering.began, rendering.ended, {})
    if rendering.failed:
        span.attributes[names.ERROR_TYPE] = visit.ending
    if visit.generation:
        prompt = visit.generation.plan.prompt
        prefill = prompt.prefill
        span.attributes["thinkrelay.constrained"] = prompt.constraint is not None
        evidence: Attributes = {
            "tail": prefill.tail.value,
            "starts_in_reasoning": prefill.starts_in_reasoning,
            "expects_reasoning": prefill.expects_reasoning,
            "rule": prefill.rule,
            "marker": prefill.marker,
            "offset": prefill.offset,
        }
        if tracer.with_text:  # a continued message is part of the tail
            evidence["text"] = prompt.tail[-_LONGEST_TAIL:]
        span.events = [("thinkrelay.reasoning_prefill", rendering.ended, evidence)][: tracer.most_events]
    return span


def _attempt(root: TraceContext, record: AttemptRecord, place: Attributes, tracer: Tracer) -> Iterator[Span]:
    pair = record.pair

    def leg(name: str, context: TraceContext, start: float, end: float, decodes: bool) -> Span:
        worker = pair.decode if decodes else pair.workers[0]
        attributes: Attributes = {**place, "thinkrelay.worker": worker.address}
        if decodes:
            attributes |= {"thinkrelay.position": record.first_position, "thinkrelay.outcome": record.outcome}
        if record.culprit is worker:
            attributes[names.ERROR_TYPE] = record.outcome
            if tracer.with_text:
                attributes["thinkrelay.error.message"] = record.message[:_LONGEST_TAIL]
        return Span(name, context, root, start, end, attributes, kind="client")

    if record.started - record.queued >= _NOTABLE_WAIT_SECONDS:
        yield Span("thinkrelay.queue", root.child(), root, record.queued, record.started, place)
    if not pair.prefill:
        yield leg("thinkrelay.generate", record.decode_trace, record.started, record.ended, decodes=True)
        return
    yield leg("thinkrelay.prefill", record.prefill_trace, record.started, record.prefill_ended, decodes=False)
    if record.hand_off is not None:
        start, end = record.handed_off, record.first_token or record.ended
        events = [("thinkrelay.relayed", start, relayed(describe(record.hand_off)))][: tracer.most_events]
        yield Span("thinkrelay.hand_off", root.child(), root, start, end, place, events)
        yield leg("thinkrelay.decode", record.decode_trace, start, record.ended, decodes=True)


def _parse(generation: Generation, choice: Choice, tracer: Tracer) -> Span:
    root, transcript, plan = generation.request.caller.trace, choice.transcript, generation.plan
    state, end = transcript.state, choice.attempts[-1].ended
    start = next(filter(None, (record.first_token for record in choice.attempts)), end)
    kept = _most_telling(state.decisions, tracer.most_events)
    attributes: Attributes = {
        "thinkrelay.choice": choice.index,
        "thinkrelay.format": plan.format.name,
        "thinkrelay.native_grammar": type(state.native).__name__ if state.native else "none",
    }
    if suspicions := generation.review.suspicions[choice.index]:
        attributes["thinkrelay.suspicious"] = suspicions
    if len(kept) < len(state.decisions):
        attributes["thinkrelay.decisions_left_out"] = len(state.decisions) - len(kept)
    if tracer.with_text:
        attributes["thinkrelay.output"] = plan.model.decode(transcript.ids[-_LONGEST_OUTPUT:])
    step = (end - start) / max(state.tokens - 1, 1)  # no token's own time is kept
    events = [_decision(d, min(start + step * d.position, end), tracer.with_text) for d in kept]
    return Span("thinkrelay.parse", root.child(), root, start, end, attributes, events)


def _decision(decision: Decision, at: float, with_text: bool) -> SpanEvent:
    attributes: Attributes = {
        "rule": decision.rule,
        "position": decision.position,
        "before": decision.before,
        "after": decision.after,
    }
    if with_text and decision.detail:
        attributes["detail"] = decision.detail
    return "thinkrelay.decision", at, attributes


def _most_telling(decisions: Sequence[Decision], most: int) -> Sequence[Decision]:
    """The ending, then what is suspicious, then the earliest."""
    if len(decisions) <= most:
        return decisions
    last = len(decisions) - 1
    ranked = sorted(range(last + 1), key=lambda at: (at != last, decisions[at].rule not in SUSPICIOUS))
    return [decisions[at] for at in sorted(ranked[:most])]


def _short(name: str | None) -> str | None:
    return name[:_LONGEST_NAME].encode(errors="replace").decode() if name else None

"""A request's spans, built from its record once it has ended, so that tracing costs nothing at a token."""

from collections.abc import Iterator, Sequence

from thinkrelay.diagnostics.cache_misses import CAUSES
from thinkrelay.parsers import SUSPICIOUS, Decision
from thinkrelay.relay.handoff import describe
from thinkrelay.router.generation.attempt import AttemptRecord
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.records.record import ChoiceRecord, RenderRecord, RequestRecord
from thinkrelay.router.request import RawPrompt
from thinkrelay.router.turns.turn import Lineage
from thinkrelay.telemetry.context import TraceContext
from thinkrelay.telemetry.logs import without_id_secrets
from thinkrelay.telemetry.tracing import ERROR_TYPE, Attributes, Span, SpanEvent, Tracer, relayed

_NOTABLE_WAIT_SECONDS = 0.005  # A shorter wait in the queue gets no span.
_LONGEST_NAME = 128  # A name that a client chose is cut to this many characters.
_LONGEST_TEXT = 1024
_MOST_OUTPUT_TOKENS = 2048


def export_spans(tracer: Tracer, record: RequestRecord) -> None:
    root = record.caller.trace
    if not root.recorded:
        return
    spans = [_request(record, tracer)]
    if record.rendering:
        spans.append(_render(record, record.rendering, tracer))
    if answer := record.answer:
        for choice in answer.choices:
            for number, attempt in enumerate(choice.attempts):
                place: Attributes = {"thinkrelay.choice": choice.index, "thinkrelay.attempt": number}
                spans += _attempt(root, attempt, place, tracer)
            if choice.attempts:
                spans.append(_parse(root, answer.plan, choice, tracer))
    tracer.export(spans)


def _request(record: RequestRecord, tracer: Tracer) -> Span:
    """The `gen_ai` names follow OpenTelemetry's GenAI conventions, v0.1.0."""
    caller, name = record.caller, "thinkrelay.request"
    attributes: Attributes = {
        "thinkrelay.request_id": caller.id,
        "thinkrelay.api": caller.api,
        "thinkrelay.ending": record.ending,
    }
    if record.caller_id:
        attributes["thinkrelay.caller_id"] = record.caller_id
    if rendering := record.rendering:
        request, operation = rendering.request, "text_completion" if record.raw else "chat"
        effort = None if isinstance(request.input, RawPrompt) else request.input.reasoning_effort
        name = f"{operation} {caller.model}".rstrip()
        asked: dict[str, str | int | None] = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": "thinkrelay",
            "gen_ai.request.model": _short(request.model) or caller.model or None,
            "gen_ai.request.stream": request.stream,
            "gen_ai.request.max_tokens": request.sampling.max_tokens
            and min(request.sampling.max_tokens, 2**62),
            "gen_ai.request.choice.count": min(max(request.n, 0), 2**62),
            "gen_ai.request.reasoning.level": _short(effort),
            "gen_ai.conversation.id": _short(caller.session),
        }
        attributes |= {key: value for key, value in asked.items() if value is not None}
    if answer := record.answer:
        usage = answer.usage
        attributes |= {
            "gen_ai.response.id": caller.id,
            "gen_ai.response.model": answer.plan.served.name,
            "gen_ai.response.finish_reasons": [choice.finish_reason or "error" for choice in answer.choices],
            "gen_ai.usage.input_tokens": usage.prompt_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
            "gen_ai.usage.output_tokens": usage.completion_tokens,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
        }
    if (wait := record.time_to_first_token) is not None:
        attributes["gen_ai.response.time_to_first_chunk"] = wait
    if record.error:
        attributes[ERROR_TYPE] = record.error.code
        if tracer.with_text:
            attributes["thinkrelay.error.message"] = without_id_secrets(record.error.message)[:_LONGEST_TEXT]
    return Span(name, caller.trace, record.parent, record.began, record.ended, attributes, kind="server")


def _render(record: RequestRecord, rendering: RenderRecord, tracer: Tracer) -> Span:
    root = record.caller.trace
    span = Span("thinkrelay.render", root.child(), root, rendering.began, rendering.ended, {})
    if rendering.failed:
        span.attributes[ERROR_TYPE] = record.ending
    if images := rendering.request.images:
        span.attributes["thinkrelay.images"] = [f"sha256:{one.digest.hex()} {one.size}" for one in images]
    if record.answer:
        prompt = record.answer.plan.prompt
        prefill = prompt.prefill
        span.attributes["thinkrelay.constrained"] = prompt.constraint is not None
        if lineage := record.answer.plan.lineage:
            span.attributes |= _last_turn(lineage)
        evidence: Attributes = {
            "tail": prefill.tail.value,
            "starts_in_reasoning": prefill.starts_in_reasoning,
            "expects_reasoning": prefill.expects_reasoning,
            "rule": prefill.rule,
            "marker": prefill.marker,
            "offset": prefill.offset,
        }
        if tracer.with_text:  # The tail is users' text when a message is continued.
            evidence["text"] = prompt.tail[-_LONGEST_TEXT:]
        span.events = [("thinkrelay.reasoning_prefill", rendering.ended, evidence)][: tracer.most_events]
    return span


def _last_turn(lineage: Lineage) -> Attributes:
    if not (lineage.exact or lineage.departure):
        return {}
    cause, shared = lineage.departure or (None, lineage.new_from)
    known: dict[str, str | int | None] = {
        "verdict": cause.value if cause else "exact",
        "shared_tokens": shared,
        "restored_thoughts": lineage.restored_thoughts,
        "advice": cause and " ".join(CAUSES[cause]),
    }
    return {f"thinkrelay.last_turn.{name}": value for name, value in known.items() if value is not None}


def _attempt(root: TraceContext, record: AttemptRecord, place: Attributes, tracer: Tracer) -> Iterator[Span]:
    pair, outcome = record.pair, record.outcome.value

    def leg(name: str, context: TraceContext, start: float, end: float, decodes: bool) -> Span:
        worker = pair.decode if decodes else pair.workers[0]
        attributes: Attributes = {**place, "thinkrelay.worker": worker.address}
        if decodes:
            attributes |= {"thinkrelay.position": record.first_position, "thinkrelay.outcome": outcome}
        if record.culprit is worker:
            attributes[ERROR_TYPE] = outcome
            if tracer.with_text:
                attributes["thinkrelay.error.message"] = record.message[:_LONGEST_TEXT]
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


def _parse(root: TraceContext, plan: Plan, choice: ChoiceRecord, tracer: Tracer) -> Span:
    end = choice.attempts[-1].ended
    start = choice.first_token or end
    kept = _most_telling(choice.decisions, tracer.most_events)
    attributes: Attributes = {
        "thinkrelay.choice": choice.index,
        "thinkrelay.format": plan.format.name,
        "thinkrelay.native_grammar": choice.native_grammar,
    }
    if choice.suspicions:
        attributes["thinkrelay.suspicious"] = choice.suspicions
    if len(kept) < len(choice.decisions):
        attributes["thinkrelay.decisions_left_out"] = len(choice.decisions) - len(kept)
    if tracer.with_text:
        attributes["thinkrelay.output"] = plan.model.decode(choice.ids[-_MOST_OUTPUT_TOKENS:])
    # Tokens carry no times, so these are spread evenly.
    step = (end - start) / max(choice.parsed_tokens - 1, 1)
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
    """Keep the ending first, then what is suspicious, then the earliest."""
    if len(decisions) <= most:
        return decisions
    last = len(decisions) - 1
    ranked = sorted(range(last + 1), key=lambda at: (at != last, decisions[at].rule not in SUSPICIOUS))
    return [decisions[at] for at in sorted(ranked[:most])]


def _short(name: str | None) -> str | None:
    return without_id_secrets(name)[:_LONGEST_NAME].encode(errors="replace").decode() if name else None

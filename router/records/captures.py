"""Makes captures of a finished request's choices, and writes the chosen ones to a folder."""

import json
import random
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from google.protobuf.json_format import MessageToDict

from thinkrelay.diagnostics.capture import Attempt, Capture, LastTurn, Origin, ShownImage, parser_inputs
from thinkrelay.diagnostics.capture_folder import CaptureFolder
from thinkrelay.diagnostics.suspicion import suspicions
from thinkrelay.proto import api_pb2
from thinkrelay.relay import handoff
from thinkrelay.router.generation.attempt import AttemptRecord
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.records.record import AnswerRecord, ChoiceRecord, RequestRecord
from thinkrelay.router.records.recorder import BackgroundObserver, Recorder
from thinkrelay.telemetry.logs import without_id_secrets

_PARTING_CHARACTERS = 80
# Clients put keys in bodies too: a gateway's `api_key`, or the URL, headers and token of a hosted MCP tool.
_SECRET = re.compile(
    r"(?:api|access|secret|admin)[-_]?key|authorization|secret|password|credential|headers|server_url|cache_salt"
    r"|(?:^|access|auth|bearer|api|refresh|session)[-_]?token$",
    re.IGNORECASE,
)
# The model reads what is in these, so a name such as `password` there is the user's text.
_FOR_THE_MODEL = frozenset(
    {"messages", "input", "system", "prompt", "chat_template_kwargs", "parameters", "input_schema", "schema"}
    | {"response_format", "structured_outputs", "guided_json", "json_schema"}
)


@dataclass(frozen=True)
class CaptureConfig:
    folder: Path
    share: float = 0.0  # Suspicious answers are always kept, and this share of the others.
    max_bytes: int = 256 * 2**20


def capturing(recorder: Recorder, config: CaptureConfig) -> AbstractAsyncContextManager[None]:
    folder = CaptureFolder(config.folder, config.max_bytes)

    def keep(record: RequestRecord) -> None:
        for capture in captures_of(record, only_suspicious=random.random() >= config.share):
            folder.add(capture)

    return BackgroundObserver("captures", keep).observing(recorder)


def captures_of(record: RequestRecord, only_suspicious: bool = False) -> Iterator[Capture]:
    assert record.answer
    plan, body = record.answer.plan, None
    format = None if record.raw else plan.format
    for choice in record.answer.choices:
        parser = choice.recording
        assert parser
        returned = parser.returned()
        # Off the event loop there is time to check arguments that the record had to leave unchecked.
        suspicious = list(suspicions(choice.decisions, returned, plan.prompt.spec, format=format))
        if only_suspicious and not suspicious:
            continue
        if not plan.request.include_reasoning:
            returned.reasoning = ""
        body = body or _body(record)
        yield Capture(
            model=plan.served.name if plan.served.adapter else plan.served.main_name,
            checkpoint=plan.model.name,
            request=_origin(record, record.answer, choice),
            suspicious=suspicious,
            returned=returned,
            decisions=list(choice.decisions),
            prompt_tail=choice.prompt.tail,
            raw=record.raw,
            body=body,
            prompt=_text(plan, choice.prompt.ids) if body else None,
            prefill=plan.prompt.prefill,
            spec=plan.prompt.spec,
            include_reasoning=plan.request.include_reasoning,
            engine_defers=parser.engine_defers,
            closings=list(choice.closings),
            cut=parser.cut,
            chunk_ends=parser.chunk_ends.tolist(),
            **parser_inputs(plan.format, plan.vocabulary, choice.ids[: choice.parsed_tokens]),
        )


def _body(record: RequestRecord) -> Any:
    if not record.body:
        return None
    if record.caller.api == "grpc":
        message = api_pb2.ChatRequest.FromString(record.body)
        return without_keys(MessageToDict(message, preserving_proto_field_name=True))
    return without_keys(json.loads(without_id_secrets(record.body.decode("utf-8-sig"))))


def _origin(record: RequestRecord, answer: AnswerRecord, choice: ChoiceRecord) -> Origin:
    queued = [attempt.queued for one in answer.choices for attempt in one.attempts]
    began = min(queued, default=record.ended)
    return Origin(
        id=record.caller.id,
        caller_id=record.caller_id or None,
        choice=choice.index,
        time=datetime.fromtimestamp(began, UTC),
        api=record.caller.api,
        streamed=answer.plan.request.stream,
        prompt_tokens=answer.usage.prompt_tokens,
        cached_tokens=answer.usage.cached_tokens if record.ending == "ok" else None,
        last_turn=_last_turn(answer.plan, shows_text=bool(record.body)),
        thinking_budget=answer.plan.request.thinking_budget,
        images=[
            ShownImage(
                sha256=one.digest.hex(),
                bytes=one.size,
                media_type=one.media_type,
                width=one.width,
                height=one.height,
            )
            for one in answer.plan.request.images
        ],
        error=record.error.code if record.error else "client_left" if record.client_left else None,
        attempts=[_attempt(attempt, began) for attempt in choice.attempts],
    )


def _last_turn(plan: Plan, shows_text: bool) -> LastTurn | None:
    if not ((lineage := plan.lineage) and (lineage.exact or lineage.departure)):
        return None
    cause, at = lineage.departure or (None, lineage.new_from)
    turn = LastTurn(cause=cause, shared_tokens=at, restored_thoughts=lineage.restored_thoughts)
    if shows_text and cause and at is not None:
        ids = plan.prompt.ids
        before, after = _text(plan, ids[:at]), _text(plan, ids[at : at + _PARTING_CHARACTERS])
        turn.parting = before[-_PARTING_CHARACTERS:], after[:_PARTING_CHARACTERS]
    return turn


def _text(plan: Plan, ids: Sequence[int]) -> str:
    return without_id_secrets(b"".join(map(plan.model.vocabulary.token_bytes, ids)).decode(errors="replace"))


def _attempt(record: AttemptRecord, began: float) -> Attempt:
    moments = ("queued", "started", "handed_off", "first_token", "ended")
    times: dict[str, Any] = {
        name: round(time - began, 6) for name in moments if (time := getattr(record, name))
    }
    return Attempt(
        prefill=record.pair.prefill.address if record.pair.prefill else None,
        decode=record.pair.decode.address,
        position=record.first_position,
        outcome=record.outcome.value,
        message=record.message,
        hand_off=None if record.hand_off is None else handoff.describe(record.hand_off),
        **times,
    )


def without_keys(value: Any) -> Any:
    if isinstance(value, list):
        return [without_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = ((name, member) for name, member in value.items() if not _SECRET.search(name))
    return {name: member if name in _FOR_THE_MODEL else without_keys(member) for name, member in kept}

"""A rendered request, for programs that dial engines themselves."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.message import DecodeError

from thinkrelay.client.errors import invalid
from thinkrelay.proto import api_pb2 as api


@dataclass(frozen=True, slots=True)
class ReasoningPrefill:
    tail: str  # "open", "closed" or "undecided"
    starts_in_reasoning: bool
    expects_reasoning: bool
    marker: str  # the evidence: the marker that decided,
    offset: int  # where it stands,
    rule: str  # and the rule that applied


@dataclass(frozen=True, slots=True)
class Constraint:
    """xgrammar structural tags, as JSON text. An engine gets only one of the two."""

    whole: str  # holds from the first token
    after_thought: str  # for an engine that defers its grammar; empty if no thought is expected


@dataclass(frozen=True, slots=True)
class Image:
    data: bytes = field(repr=False)
    media_type: str
    digest: bytes  # the SHA-256 of data


@dataclass(frozen=True, slots=True)
class Prepared:
    prompt_ids: list[int] = field(repr=False)
    prompt_tail: str
    reasoning_prefill: ReasoningPrefill
    require_reasoning: bool
    constraint: Constraint | None
    sampling: dict[str, Any]  # with the model's defaults filled in
    stop_token_ids: list[int]
    thought_closer_ids: list[int]
    parser_state: bytes = field(repr=False)  # all that a parser needs; it may be stored, or sent elsewhere
    images: list[Image] = field(default_factory=list)  # in the order of their placeholders
    image_placeholder_id: int | None = None  # the token that `prompt_ids` holds once for each


def read_prepared(response: api.PrepareResponse) -> Prepared:
    prefill, tags = response.parser_state.reasoning_prefill, response.constraint
    tail = api.Tail.Name(prefill.tail).removeprefix("TAIL_").lower()
    evidence = (prefill.marker, prefill.offset, prefill.rule)
    sampling = {described.name: value for described, value in response.sampling.ListFields()}
    for name in sampling.keys() & {"stop_token_ids", "bad_words"}:
        sampling[name] = list(sampling[name])
    if "logit_bias" in sampling:
        sampling["logit_bias"] = dict(sampling["logit_bias"])
    return Prepared(
        prompt_ids=list(response.prompt_ids),
        prompt_tail=response.prompt_tail,
        reasoning_prefill=ReasoningPrefill(
            tail, prefill.starts_in_reasoning, prefill.expects_reasoning, *evidence
        ),
        require_reasoning=response.require_reasoning,
        constraint=Constraint(tags.whole_json, tags.after_thought_json) if tags.whole_json else None,
        sampling=sampling,
        stop_token_ids=list(response.stop_token_ids),
        thought_closer_ids=list(response.thought_closer_ids),
        parser_state=response.parser_state.SerializeToString(),
        images=[Image(image.data, image.media_type, image.digest) for image in response.images],
        image_placeholder_id=response.image_placeholder_id if response.images else None,
    )


class ParseRequests:
    """The requests of one Parse call, of which the first carries the state."""

    def __init__(self, prepared: Prepared | bytes, engine_defers_grammar: bool) -> None:
        try:
            state = api.ParserState.FromString(
                prepared.parser_state if isinstance(prepared, Prepared) else prepared
            )
        except (DecodeError, TypeError):
            raise invalid("parser_state", "pass what `prepare` returned, or its `parser_state`") from None
        self._next = api.ParseRequest(parser_state=state, engine_defers_grammar=engine_defers_grammar)

    def tokens(self, ids: Iterable[int], ending: api.Ending = api.ENDING_UNSPECIFIED) -> api.ParseRequest:
        self._next.MergeFrom(api.ParseRequest(token_ids=ids, ending=ending))
        request, self._next = self._next, api.ParseRequest()
        return request

    def ending(self, cut: bool) -> api.ParseRequest:
        return self.tokens((), api.ENDING_LENGTH if cut else api.ENDING_STOP)

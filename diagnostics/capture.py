"""A capture: one choice's tokens, all that is needed to parse them again, and what they were parsed as.

docs/lost-calls.md describes the file.
"""

import json
from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from thinkrelay.diagnostics.suspicion import suspicions
from thinkrelay.parsers import (
    FORMATS,
    PLAIN,
    ChoiceState,
    Closing,
    Collected,
    Decision,
    Format,
    FormatError,
    OutputSpec,
    ReasoningPrefill,
    TurnStarts,
    Vocabulary,
    format_from_dict,
    load_format,
    reasoning_prefill,
)
from thinkrelay.schema.allowance import Allowance

VERSION = 2
READABLE_VERSIONS = (1, 2)
VERSION_KEY = "thinkrelay_capture"

# A token's text, or its bytes where they are not whole characters.
Piece = str | list[Annotated[int, Field(ge=0, le=255)]]


class CaptureError(ValueError):
    """Text that is no capture that this release can read."""


class Attempt(BaseModel):
    """Times are seconds since the request's first attempt was queued; None is never."""

    prefill: str | None
    decode: str
    position: int
    outcome: str
    message: str = ""
    queued: float
    started: float
    handed_off: float | None = None
    first_token: float | None = None
    ended: float
    hand_off: dict[str, Any] | None = None


class ShownImage(BaseModel):
    sha256: str
    bytes: int
    media_type: str
    width: int
    height: int


class LastTurn(BaseModel):
    """How the prompt stands to its conversation's last turn, which is that turn's prompt and output."""

    cause: str | None = None  # This is why the prompt leaves it. With None, it begins with all of it.
    shared_tokens: int | None = None  # They begin alike for so long. None means that the turn is not known.
    restored_thoughts: int = 0
    parting: tuple[str, str] | None = None  # A kept prompt has this text before and after that place.


class Origin(BaseModel):
    """The live request. Parsing needs none of this."""

    id: str
    caller_id: str | None = None  # The caller sent this as its `X-Request-Id`.
    choice: int
    time: datetime
    api: str
    streamed: bool
    prompt_tokens: int
    cached_tokens: int | None = None
    last_turn: LastTurn | None = None
    thinking_budget: int | None = None
    images: list[ShownImage] = []
    error: str | None = None
    attempts: list[Attempt] = []


class Capture(BaseModel):
    model_config = ConfigDict(frozen=True)

    model: str = ""  # This is the served name. Version 1 has the checkpoint here.
    checkpoint: str = ""
    request: Origin | None = None
    suspicious: list[str] = []
    returned: Collected
    decisions: list[Decision] = []
    prompt_tail: str = ""
    raw: bool = False  # The prompt came as text or ids, not as a conversation.
    prefill: ReasoningPrefill
    spec: OutputSpec
    include_reasoning: bool = True
    engine_defers: bool = False
    closings: list[Closing] = []
    thinking_budget: int | None = Field(None, ge=0)  # Version 1 showed a forced closer only by this.
    format: str
    format_table: dict[str, Any] | None = None  # A built-in format needs none.
    cut: bool | None  # None means that the parser was never told that the output had ended.
    tokens: list[tuple[int, Piece]]
    chunk_ends: list[int] = []
    added_tokens: dict[int, str] = {}
    end_ids: list[int] = []
    turn_starts: TurnStarts = TurnStarts()
    # These two are there only if the router keeps requests. The body has the shape of `request.api`.
    body: dict[str, Any] | None = None
    prompt: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(start > end for start, end in pairwise([0, *self.chunk_ends, len(self.tokens)])):
            raise ValueError("chunk_ends must rise, and end within the tokens")
        bounds = [
            0,
            *(bound for one in self.closings for bound in (one.start, one.end - 1)),
            len(self.tokens) - 1,
        ]
        if self.closings and any(start > end for start, end in pairwise(bounds)):
            raise ValueError("closings must be in order, and lie within the tokens")
        pieces = dict(self.tokens)
        if (twice := next((id for id, piece in self.tokens if piece != pieces[id]), None)) is not None:
            raise ValueError(f"tokens gives the id {twice} two different texts")
        return self

    def new_parser(self) -> tuple[ChoiceState, list[int]]:
        """Today's parser, and the tokens under the ids that it knows them by."""
        pieces = {id: piece_bytes(piece) for id, piece in (*self.added_tokens.items(), *self.tokens)}
        number = {id: place for place, id in enumerate(pieces)}  # A vocabulary is as large as its highest id.
        vocabulary = Vocabulary(
            {number[id]: piece for id, piece in pieces.items()},
            [number[id] for id in self.added_tokens],
            [number[id] for id in self.end_ids if id in number],
        )
        vocabulary.turn_starts = self.turn_starts
        state = ChoiceState(self.load_format(), vocabulary, self.prefill, self.spec)
        state.engine_defers = self.engine_defers
        state.limit_thought(self.thinking_budget)
        return state, [number[id] for id, _ in self.tokens]

    def suspicions(self, decisions: Sequence[Decision], answer: Collected) -> list[str]:
        """What is suspicious about a parse of these tokens. No request waits, so there is ample time."""
        raw = self.raw or bool(self.request and self.request.api == "completions")
        return list(
            suspicions(decisions, answer, self.spec, Allowance(1), None if raw else self.load_format())
        )

    def load_format(self) -> Format:
        if self.format_table is not None:
            return format_from_dict(self.format_table)
        if self.format.lower().endswith(".toml"):  # A capture from elsewhere must not make us open files.
            raise FormatError("a format that is not built in needs its format_table")
        return load_format(self.format)

    def in_format(self, format: Format) -> "Capture":
        """The same tokens for another table, which reads the prompt anew if it marks thoughts otherwise."""
        own, prefill = self.load_format(), self.prefill
        if (own.thought_opener, own.thought_closer) != (format.thought_opener, format.thought_closer):
            prefill = reasoning_prefill(format, self.prompt_tail, thinks=True)
        return self.model_copy(update={**_format_fields(format), "prefill": prefill})

    def dumps(self) -> bytes:
        """JSON with one key a line, so that it can be read, searched and compared."""
        fields = {VERSION_KEY: VERSION} | self.model_dump()
        lines = (
            f' "{key}": {json.dumps(value, ensure_ascii=False, default=datetime.isoformat)}'
            for key, value in fields.items()
        )
        return ("{\n" + ",\n".join(lines) + "\n}\n").encode(errors="backslashreplace")

    @classmethod
    def loads(cls, data: bytes | str) -> "Capture":
        fields = read_json(data)
        if not isinstance(fields, dict) or VERSION_KEY not in fields:
            raise CaptureError(f'it is not a capture: it has no "{VERSION_KEY}" key')
        if fields[VERSION_KEY] not in READABLE_VERSIONS:
            raise CaptureError(f"it has version {fields[VERSION_KEY]!r}, and this release reads 1 and 2")
        try:
            capture = cls.model_validate(fields)
            capture.load_format()
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise CaptureError(f"{place}: {first['msg']}".removeprefix(": Value error, ")) from None
        except FormatError as error:
            raise CaptureError(f"format: {error}") from None
        return capture


def read_json(data: bytes | str) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise CaptureError(f"it is not JSON ({error})") from None


def piece_bytes(piece: Piece) -> bytes:
    return piece.encode(errors="surrogatepass") if isinstance(piece, str) else bytes(piece)


def parser_inputs(format: Format, vocabulary: Vocabulary, ids: Sequence[int]) -> dict[str, Any]:
    """The fields of a capture that stand in for the model."""
    pieces = {id: _piece(vocabulary.token_bytes(id)) for id in set(ids)}
    # A marker that the vocabulary has as a token counts only as that token, even if it never came.
    markers = "\0".join((*format.markers, *vocabulary.turn_starts.all))
    added = {id: vocabulary.token_bytes(id).decode(errors="replace") for id in sorted(vocabulary.added_ids)}
    return {
        **_format_fields(format),
        "tokens": [(id, pieces[id]) for id in ids],
        "added_tokens": {id: text for id, text in added.items() if id in pieces or text in markers},
        "end_ids": sorted(vocabulary.end_ids),
        "turn_starts": vocabulary.turn_starts,
    }


def _format_fields(format: Format) -> dict[str, Any]:
    built_in = format in (*FORMATS.values(), PLAIN)
    return {"format": format.name, "format_table": None if built_in else format.to_dict()}


def _piece(data: bytes) -> Piece:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return list(data)

"""The lines of a rollout file. Each is a JSON object, or is empty to say that its router has caught up."""

import hashlib
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

FORMAT, VERSION = "thinkrelay-rollouts", 1
SUFFIX = ".turns.jsonl"
BEAT = b"\n"
BEAT_SECONDS = 0.25


@dataclass(slots=True, kw_only=True)
class Header:
    kind: Literal["header"] = "header"
    format: str = FORMAT
    version: int = VERSION
    file: str  # A copy of the file has the same name here.


@dataclass(slots=True)
class VersionSpan:
    version: str  # It is empty if the engine named none.
    start: int
    end: int


@dataclass(slots=True)
class Drawing:
    """How a turn's tokens were drawn, which says what its logprobs mean."""

    engine: str
    grammar: bool
    temperature: float
    top_p: float
    top_k: int
    min_p: float
    penalties: bool  # A penalty, a bias or `min_tokens` changed the scores.


@dataclass(slots=True, kw_only=True)
class Turn:
    """One choice of one request. Its prompt is the `kept` ids that `extends` names, and then `prompt_ids`."""

    kind: Literal["turn"] = "turn"
    name: str  # This is the `name_of` its whole prompt and its output.
    extends: str
    kept: int
    departure: str  # This says why the prompt leaves its conversation's last turn, if it does.
    time: float
    session: str
    tenant: str
    model: str
    api: str
    request_id: str
    choice: int
    images: list[str]  # These are the SHA-256 of each image in the whole prompt.
    prompt_ids: Sequence[int]
    output_ids: Sequence[int]
    logprobs: Sequence[float] | None  # With None, an engine left some out.
    written_by_router: list[tuple[int, int]]  # These and the versions are ranges of `output_ids`.
    versions: list[VersionSpan]
    drawing: Drawing
    suspicions: list[str]
    finish_reason: str  # If the choice did not finish, this is "abort", "cancelled" or an error's code.
    finished: bool

    @property
    def start(self) -> int:
        return self.kept + len(self.prompt_ids)

    @property
    def end(self) -> int:
        return self.start + len(self.output_ids)


@dataclass(slots=True, kw_only=True)
class Lost:
    """Turns of this session, or with None of any session, were not recorded. The last ended at `time`."""

    kind: Literal["lost"] = "lost"
    session: str | None
    time: float


@dataclass(slots=True, kw_only=True)
class End:
    kind: Literal["end"] = "end"
    lines: int  # So many turns and losses came before.


def name_of(ids: "array[int]") -> str:
    return names_of_prefixes(ids, [len(ids)])[0]


def names_of_prefixes(ids: "array[int]", lengths: Sequence[int]) -> list[str]:
    """Return the name of the first so many ids, for each of the ascending `lengths`."""
    digest, view, names = hashlib.sha256(), memoryview(ids), []
    for start, end in zip([0, *lengths], lengths, strict=False):
        digest.update(view[start:end])
        names.append(digest.hexdigest()[:32])
    return names

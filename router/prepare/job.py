"""What `prepare` takes and what it gives. All of it crosses between processes, so it is small and pickles."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from thinkrelay.model import ImagePart, Prompt
from thinkrelay.router.errors import ApiError, unhonoured
from thinkrelay.router.fleet.features import Needs
from thinkrelay.router.limits import Limits
from thinkrelay.router.request import Caller, Request
from thinkrelay.router.served_model import Directory
from thinkrelay.router.turns.recall import Find
from thinkrelay.router.turns.request_turns import RequestTurns
from thinkrelay.router.turns.turn import Lineage, Recalled

Extras = TypeVar("Extras")  # This is what an API needs of a body to shape its answer.


@dataclass(slots=True)
class WantsHelper:
    """The request's cost does not follow from its size, so it cannot be prepared on the event loop."""


@dataclass(slots=True)
class WantsImages:
    parts: Sequence[ImagePart]  # These hold no file, and have to be fetched.


@dataclass(slots=True)
class WantsStored:
    names: Any  # Only the API knows how its bodies name what is stored.


Want = WantsHelper | WantsImages | WantsStored
# An API's part in `prepare`. It is a module's function, or a `partial` of one.
Decode = Callable[["Job[Extras]"], tuple[Request, Extras] | WantsStored]


@dataclass(slots=True)
class Job(Generic[Extras]):
    data: bytes
    decode: Decode[Extras]
    caller: Caller
    models: Directory
    limits: Limits
    strict_fields: bool = False  # An unknown field is refused, and not ignored.
    notes_unseen_images: bool = False  # A user's image that the model cannot see is a note, and no refusal.
    counts_only: bool = False  # Only the ids are wanted, and they need not fit the context.
    on_loop: bool = False
    find_turns: Find | None = None  # With None, no turn is remembered.
    keeps_garbled: bool = False  # Even a turn whose markup was recovered goes back as it was written.
    # An earlier run wanted these.
    fetched: Mapping[str | bytes, bytes] = field(default_factory=dict)
    stored: Any = None


@dataclass(slots=True)
class Prepared(Generic[Extras]):
    request: Request  # Its input is empty, so that a long stream keeps no conversation in memory.
    extras: Extras
    prompts: list[Prompt]  # Only a batch has several.
    image_files: list[bytes]  # These are in the order of `request.images`.
    context: int  # The prompts were held to this length.
    conversation: int  # Routing knows each of its turns by this.
    kept_bytes: int  # The request keeps about this much of its body until it ends.
    # With this the prompt lacks the ids of the turn that it extends, until the pipeline has put them first.
    recalled: Recalled | None = None
    lineage: Lineage | None = None  # The pipeline sets these two, if it has something in `recalled`.
    turns: RequestTurns | None = None

    def take_image_files(self) -> list[bytes]:
        """Jobs carry copies of the files, so a stream need not keep these too."""
        files, self.image_files = self.image_files, []
        return files


@dataclass(slots=True)
class Refused(Generic[Extras]):
    error: ApiError
    request: Request | None = None  # This and the extras are there if the body could be decoded.
    extras: Extras | None = None


class FieldsRefused(ApiError):
    """A body's fields cannot be honoured. `needs` is what it would have needed of a model's workers."""

    def __init__(self, fields: dict[str, str], model: str, needs: Needs, names: Mapping[str, str]) -> None:
        error = unhonoured(fields)
        super().__init__(error.status, error.code, error.message, error.field)
        self.fields, self.model, self.needs = fields, model, needs
        self.names = names  # These are the body's words for what it needs.

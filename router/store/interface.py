"""What a store of responses does. It never looks inside the JSON that it keeps."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

Part = Literal["input", "output", "rest"]

RECORD_BYTES = 512  # A record counts so much more than its parts, for its name and the bookkeeping.


@dataclass(frozen=True)
class StoreConfig:
    place: str = field(default="memory", repr=False)  # This is `memory`, or a URL that may hold a password.
    most_bytes: int = 256 * 2**20
    most_age: float = 7 * 24 * 3600  # These seconds count from a record's last use.


class Record(NamedTuple):
    """One response. It holds only its own turn, so a chain of them grows no faster than its conversation."""

    previous: str  # This is the id of the response that it continues, or empty.
    input: bytes
    output: bytes
    rest: bytes  # This is the response object without its output.

    @property
    def size(self) -> int:
        return len(self.input) + len(self.output) + len(self.rest) + RECORD_BYTES


class Turn(NamedTuple):
    id: str
    input: bytes
    output: bytes


class Missing(Exception):
    def __init__(self, id: str) -> None:
        super().__init__()
        self.id = id


class TooLarge(Exception):
    pass


class Store(Protocol):
    """Each owner sees only its own records, and reading a record renews it.

    A full store drops the least recently used record of the owner that holds the most. The reads raise
    `Missing`, or `TooLarge` past `most_bytes`. All but `put` raise a 503 if the store cannot be reached.
    """

    @property
    def working(self) -> bool:
        """False while a `put` is likely to fail."""

    async def put(self, owner: str, id: str, record: Record, patient: bool) -> bool:
        """True once every router can read the record. Only a `patient` caller waits for a slow store."""

    async def parts(self, owner: str, wanted: Sequence[tuple[str, Part]], most_bytes: int) -> list[bytes]: ...

    async def chain(self, owner: str, id: str, most_bytes: int) -> list[Turn]:
        """A record and all that it continues, with the oldest first."""

    async def delete(self, owner: str, id: str) -> None:
        """Raises `Missing`."""

    async def maintain(self) -> None:
        """Runs until it is cancelled, which closes the store."""

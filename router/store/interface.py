"""What every kind of store does. A store never looks inside the JSON that it keeps."""

import hashlib
import logging
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from thinkrelay.router.errors import ApiError, unavailable

if TYPE_CHECKING:
    from redis.asyncio import Redis

log = logging.getLogger(__name__)

Part = Literal["input", "output", "rest"]

FILE, MEMORY = "file", "memory"
RECORD_BYTES = 512  # A record counts so much more than its parts, for its name and the bookkeeping.
SECONDS_PER_BYTE = 5e-8  # A write gets so much more time for its size.


@dataclass(frozen=True)
class StoreConfig:
    place: str = field(default=MEMORY, repr=False)  # This is FILE, MEMORY, or a URL that may hold a password.
    most_bytes: int = 256 * 2**20
    most_age: float = 7 * 24 * 3600  # These seconds count from a record's last use.


class Owner(NamedTuple):
    """Whose stored records a request may see. One under an alias moves to `name` when it is read."""

    name: str
    aliases: tuple[str, ...] = ()  # These are the names that a tenant's keys would have without the tenant.


def key_digest(key: str) -> str:
    data = key.encode(errors="surrogatepass")
    return hashlib.blake2b(data, digest_size=16, person=b"thinkrelay owner").hexdigest()


EVERYONE = Owner(key_digest(""))  # A router that asks for no key has one owner.


class Record(NamedTuple):
    """One response. It holds only its own turn, so a chain of them grows no faster than its conversation."""

    previous: str  # This is the id of the response that it continues, or empty.
    input: bytes
    output: bytes
    rest: bytes  # This is the response object without its output.

    @property
    def size(self) -> int:
        return len(self.input) + len(self.output) + len(self.rest) + RECORD_BYTES


class StoredTurn(NamedTuple):
    id: str
    input: bytes
    output: bytes


class Missing(Exception):
    def __init__(self, id: str) -> None:
        super().__init__()
        self.id = id


class TooLarge(Exception):
    pass


class Health:
    """Whether a store works. The log gets one line for each change."""

    def __init__(self) -> None:
        self.working = True

    def note_failure(self, cause: str) -> ApiError:
        """Returns the error for a request that needed the store. `cause` must not quote anyone's text."""
        if self.working:
            log.warning("the response store fails", extra={"fields": {"error": cause}})
        self.working = False
        return unavailable("store_unavailable", "The store of responses cannot be reached.")

    def note_success(self) -> None:
        if not self.working:
            log.info("the response store works again")
        self.working = True


class Backend(Protocol):
    """Where records are kept. Each owner sees only its own, and reading a record renews it.

    A full store drops the least recently used record of the owner that holds the most. The reads raise
    `Missing`, or `TooLarge` past `most_bytes`. All but `put` raise a 503 if the store cannot be reached.
    """

    health: Health
    shared_client: "Redis | None"  # Routers may share other things through this.

    def opened(self) -> AbstractAsyncContextManager[None]:
        """Keeps the store open and in order inside the block."""

    async def put(self, owner: Owner, id: str, record: Record, patient: bool) -> bool:
        """Returns True once every router can read it. Only a `patient` caller waits for a stalled store."""

    async def parts(self, owner: Owner, wanted: Sequence[tuple[str, Part]], most_bytes: int) -> list[bytes]:
        """Returns the wanted part of each record, in order."""

    async def chain(self, owner: Owner, id: str, most_bytes: int) -> list[StoredTurn]:
        """Returns a record and all that it continues, with the oldest first."""

    async def delete(self, owner: Owner, id: str) -> None:
        """Removes a record, or raises `Missing`."""

"""What a request takes from stored responses: the conversation that it continues, and items by reference."""

from dataclasses import dataclass, field

import orjson

from thinkrelay.router import limits
from thinkrelay.router.api.fields import required
from thinkrelay.router.api.responses.ids import Place, is_response_id, item_id, place_of
from thinkrelay.router.api.responses.items import Item, kind_of
from thinkrelay.router.errors import ApiError, invalid
from thinkrelay.router.prepare.validation import limit_json_values
from thinkrelay.router.store.interface import Missing, Owner, Part, StoredTurn, TooLarge
from thinkrelay.router.store.responses import ResponseStore

GONE = "it has expired, was deleted, or was never stored for this key or its tenant"


@dataclass
class Wanted:
    previous: str
    parts: dict[tuple[str, Part], tuple[int, str]]  # Each has the index and id of its first reference.

    def __bool__(self) -> bool:
        return bool(self.previous or self.parts)


def wanted_by(previous: str, items: list[Item]) -> Wanted:
    if previous and not is_response_id(previous):
        raise _no_previous(previous, previous)
    wanted = Wanted(previous, {})
    for index, item in enumerate(items):
        if kind_of(item) == "item_reference":
            id, place = _target(item, index)
            wanted.parts.setdefault((place.response, place.part), (index, id))
    return wanted


@dataclass
class Recalled:
    """It stays JSON until a job opens it."""

    spare_bytes: int  # The request may grow by so much, which makes it as large as the largest body.
    turns: list[StoredTurn] = field(default_factory=list)
    parts: dict[tuple[str, Part], bytes] = field(default_factory=dict)
    size: int = 0

    def earlier_items(self, own_items: int) -> list[Item]:
        items = [item for turn in self.turns for item in (*opened(turn.input), *opened(turn.output))]
        if len(items) + own_items > limits.MESSAGES:
            raise invalid("previous_response_id", f"the conversation has more than {limits.MESSAGES} items")
        return items

    def resolved(self, items: list[Item]) -> list[Item]:
        """The same items, with each reference replaced by what it names."""
        lists = {key: opened(part) for key, part in self.parts.items()}
        items, spare = list(items), self.spare_bytes
        for index, item in enumerate(items):
            if kind_of(item) == "item_reference":
                id, place = _target(item, index)
                found = lists[place.response, place.part][place.position : place.position + 1]
                if not found or item_id(kind_of(found[0]), place) != id:
                    raise _no_item(index, id)
                items[index] = found[0] | {"id": id}
                # A short body could name one large item many times.
                if (spare := spare - len(orjson.dumps(found[0]))) < 0:
                    raise too_large()
        return items


async def recall(store: ResponseStore, owner: Owner, wanted: Wanted, spare_bytes: int) -> Recalled:
    recalled = Recalled(spare_bytes)
    try:
        if wanted.previous:
            try:
                recalled.turns = await store.chain(owner, wanted.previous, spare_bytes)
            except Missing as missing:
                raise _no_previous(wanted.previous, missing.id) from None
            recalled.size = size_of(recalled.turns)
            recalled.spare_bytes -= recalled.size
        if keys := list(wanted.parts):
            try:
                found = await store.parts(owner, keys, recalled.spare_bytes)
            except Missing as missing:
                raise _no_item(*next(wanted.parts[key] for key in keys if key[0] == missing.id)) from None
            recalled.parts = dict(zip(keys, found, strict=True))
            recalled.size += sum(map(len, found))
    except TooLarge:
        raise too_large() from None
    return recalled


def size_of(turns: list[StoredTurn]) -> int:
    return sum(len(turn.input) + len(turn.output) for turn in turns)


def opened(part: bytes) -> list[Item]:
    limit_json_values(part)
    items: list[Item] = orjson.loads(part)
    return items


def compact_json(value: object) -> bytes:
    """orjson's result keeps the whole buffer that it was written in, which may be many times its size."""
    return bytes(memoryview(orjson.dumps(value)))


def broken_chain(id: str, missing: str) -> str:
    return f"the response {id} continues {missing}, which has expired or was deleted"


def too_large() -> ApiError:
    message = "With the stored items that it names, the request is larger than the router's --max-body-bytes."
    return ApiError(413, "request_too_large", message)


def _target(reference: Item, index: int) -> tuple[str, Place]:
    id = required(reference.get("id"), f"input[{index}].id")
    if not (place := place_of(id)):
        raise _no_item(index, id)
    return id, place


def _no_previous(id: str, missing: str) -> ApiError:
    problem = (
        f"the response {id[:128]!r} was not found: {GONE}" if id == missing else broken_chain(id, missing)
    )
    return ApiError(
        404, "previous_response_not_found", f"previous_response_id: {problem}", "previous_response_id"
    )


def _no_item(index: int, id: str) -> ApiError:
    name = f"input[{index}]"
    return ApiError(404, "item_not_found", f"{name}: the item {id[:128]!r} was not found: {GONE}", name)

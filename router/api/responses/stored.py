"""The routes that retrieve a stored response, list its input items, and delete it."""

import contextlib
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import orjson
from aiohttp import web

from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error
from thinkrelay.router.api.fields import without_nulls
from thinkrelay.router.api.responses.ids import Place, is_response_id, item_id
from thinkrelay.router.api.responses.items import STATELESS, Item, kind_of
from thinkrelay.router.api.responses.recall import GONE, broken_chain, opened, size_of
from thinkrelay.router.errors import ApiError, invalid
from thinkrelay.router.store.interface import Missing, Owner, Part, StoredTurn, TooLarge
from thinkrelay.router.store.responses import ResponseStore

_LIMITS = {str(number): number for number in range(1, 101)}
# Clients may leave these out of a part, and the API's types require them of a listed one.
_PART_DEFAULTS: dict[str, dict[str, Any]] = {
    "output_text": {"annotations": []},
    "input_image": {"detail": "auto"},
}
_PATH = "/v1/responses/{id:resp_[^/]*}"


class Paging(NamedTuple):
    limit: int
    descending: bool
    after: str | None
    before: str | None

    @classmethod
    def of(cls, query: Mapping[str, str]) -> "Paging":
        if not (limit := _LIMITS.get(query.get("limit", "20"))):
            raise invalid("limit", "must be a whole number from 1 to 100")
        if (order := query.get("order", "desc")) not in ("asc", "desc"):
            raise invalid("order", "must be `asc` or `desc`")
        return cls(limit, order == "desc", query.get("after"), query.get("before"))


def page(turns: list[StoredTurn], paging: Paging) -> bytes:
    items = _by_id(turns)
    ids = list(reversed(items) if paging.descending else items)
    for name, id in (("after", paging.after), ("before", paging.before)):
        if id and id not in items:
            raise invalid(name, f"the response has no input item {id[:128]!r}")
    start = ids.index(paging.after) + 1 if paging.after else 0
    end = ids.index(paging.before) if paging.before else None
    ids = ids[start:end]
    shown = ids[-paging.limit :] if paging.before and not paging.after else ids[: paging.limit]
    return orjson.dumps(
        {
            "object": "list",
            "data": [_listed(id, items[id]) for id in shown],
            "first_id": shown[0] if shown else None,
            "last_id": shown[-1] if shown else None,
            "has_more": len(ids) > len(shown),
        }
    )


def _by_id(turns: list[StoredTurn]) -> dict[str, Item]:
    """An item keeps the id that it came with, unless an earlier one has it: ids are the pages' cursors."""
    items: dict[str, Item] = {}
    parts: list[tuple[str, Part, bytes]] = []
    for turn in turns:
        parts += [(turn.id, "input", turn.input), (turn.id, "output", turn.output)]
    for response, part, data in parts[:-1]:
        for position, item in enumerate(opened(data)):
            if not (id := item.get("id")) or id in items:
                id = item_id(kind_of(item), Place(response, part, position))
            items[id] = item
    return items


def _listed(id: str, item: Item) -> dict[str, Any]:
    listed: dict[str, Any] = without_nulls(item)
    listed |= {"id": id, "type": (kind := kind_of(item))}
    listed.setdefault("status", "completed")
    if kind == "function_call":
        listed.setdefault("arguments", "{}")
    text_type = "output_text" if item.get("role") == "assistant" else "input_text"
    if kind == "reasoning":
        text_type = "reasoning_text"
        listed.setdefault("summary", [])
    if isinstance(content := listed.get("content"), str):
        listed["content"] = [{"type": text_type, "text": content}]
    for name in ("content", "output"):
        if isinstance(listed.get(name), list):
            listed[name] = [_listed_part(part, text_type) for part in listed[name]]
    return listed


def _listed_part(part: dict[str, Any], text_type: str) -> dict[str, Any]:
    kind = text_type if part["type"].endswith("text") else part["type"]
    return _PART_DEFAULTS.get(kind, {}) | without_nulls(part) | {"type": kind}


@contextlib.contextmanager
def _finding(exchange: Exchange) -> Iterator[tuple[ResponseStore, Owner, str]]:
    """Gives the store, the owner and the id. Another owner's response looks like one that never was."""
    id = exchange.http.match_info["id"]
    if not exchange.store:
        raise ApiError(404, "not_found", f"id: {STATELESS}")
    try:
        if not is_response_id(id):
            raise Missing(id)
        yield exchange.store, exchange.caller.owner, id
    except Missing as missing:
        lost = f"The response {id[:128]!r} was not found: {GONE}."
        message = lost if missing.id == id else f"The input is incomplete: {broken_chain(id, missing.id)}."
        raise ApiError(404, "not_found", message) from None
    except TooLarge:
        message = "What is stored is too large for the router's --max-body-bytes."
        raise ApiError(413, "request_too_large", message) from None


def _most_bytes(exchange: Exchange) -> int:
    """A record holds an answer, besides a request that may be as large as any body."""
    return exchange.limits.body_bytes + exchange.limits.answer_bytes


def _json(exchange: Exchange, body: bytes) -> web.Response:
    return web.Response(body=body, content_type="application/json", headers=exchange.headers())


async def _retrieve(exchange: Exchange) -> web.Response:
    if exchange.http.query.get("stream", "false").lower() not in ("false", "0"):
        raise invalid("stream", "a stored response can be retrieved only whole")
    with _finding(exchange) as (store, owner, id):
        rest, output = await store.parts(owner, [(id, "rest"), (id, "output")], _most_bytes(exchange))
    exchange.hold(len(rest) + len(output))
    return _json(exchange, b"".join([memoryview(rest)[:-1], b',"output":', output, b"}"]))


async def _list(exchange: Exchange) -> web.Response:
    paging = Paging.of(exchange.http.query)
    with _finding(exchange) as (store, owner, id):
        turns = await store.chain(owner, id, _most_bytes(exchange))
    exchange.hold(size_of(turns))
    return _json(exchange, await exchange.scheduler.run(exchange.caller, partial(page, turns, paging)))


async def _delete(exchange: Exchange) -> web.Response:
    with _finding(exchange) as (store, owner, id):
        await store.delete(owner, id)
    return exchange.reply({"id": id, "object": "response.deleted", "deleted": True})


ENDPOINTS = [
    Endpoint("GET", _PATH, "stored_responses", _retrieve, openai_error),
    Endpoint("DELETE", _PATH, "stored_responses", _delete, openai_error),
    Endpoint("GET", f"{_PATH}/input_items", "stored_responses", _list, openai_error),
]

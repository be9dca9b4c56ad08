"""The routes that retrieve a stored response, list its input items, and delete it."""

import contextlib
from collections.abc import Iterator
from functools import partial

from aiohttp import web

from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error
from thinkrelay.router.api.responses.ids import is_response_id
from thinkrelay.router.api.responses.items import STATELESS
from thinkrelay.router.api.responses.listing import Paging, page
from thinkrelay.router.api.responses.recall import GONE, broken_chain, size_of
from thinkrelay.router.errors import ApiError, invalid
from thinkrelay.router.store.interface import Missing, Owner, TooLarge
from thinkrelay.router.store.responses import ResponseStore

_PATH = "/v1/responses/{id:resp_[^/]*}"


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

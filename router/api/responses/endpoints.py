"""`POST /v1/responses` and `POST /v1/responses/input_tokens`."""

from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web

from thinkrelay.router.api import sse
from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error
from thinkrelay.router.api.responses import stored
from thinkrelay.router.api.responses.reading import Asked, prepare
from thinkrelay.router.api.responses.recall import compact_json
from thinkrelay.router.api.responses.response import ResponseStream
from thinkrelay.router.errors import ContextOverflow
from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.store.interface import Owner, Record
from thinkrelay.router.store.responses import ResponseStore


async def _create(exchange: Exchange) -> web.StreamResponse:
    try:
        prepared = await prepare(exchange)
    except ContextOverflow as error:
        if not error.extras.stream:
            raise
        return _overflow_event(exchange, error.extras.renderer, error)
    asked = prepared.extras
    generation = asked.renderer.generation = exchange.pipeline.place(prepared, exchange.progress)
    if (store := exchange.store) and asked.input:
        with store.room_for(exchange.caller.tenant, len(asked.input)) as has_room:
            if has_room:
                asked.renderer.say_stored(store.working)
                keep = partial(_keep, store, exchange.caller.owner, asked)
                return await _answer(exchange, generation, asked.renderer, keep)
    asked = prepared.extras = asked._replace(input=b"")
    return await _answer(exchange, generation, asked.renderer, None)


def _overflow_event(
    exchange: Exchange, renderer: ResponseStream, error: ContextOverflow
) -> web.StreamResponse:
    """Codex knows an overflow from an event, but not from a status."""
    error.extras = None
    exchange.progress.refusal = error.detached()
    return sse.finished_stream(exchange, renderer.start() + renderer.error(error))


async def _answer(
    exchange: Exchange,
    generation: Generation,
    renderer: ResponseStream,
    keep: Callable[[bytes], Awaitable[bytes]] | None,
) -> web.StreamResponse:
    if generation.request.stream:
        return await sse.stream(exchange, generation, renderer, keep)
    renderer.collect(await generation.collect())
    if keep:
        await keep(b"")
    return exchange.reply(renderer.snapshot())


async def _keep(store: ResponseStore, owner: Owner, asked: Asked, last_event: bytes) -> bytes:
    """Store the response before the client sees its end, since its next request may come at once.

    Returns the last event, written again if what it said of `store` has turned out to be wrong.
    """
    renderer = asked.renderer
    rest = renderer.snapshot()
    output, said, rest["store"] = rest.pop("output"), rest["store"], True
    record = Record(asked.previous, asked.input, compact_json(output), compact_json(rest))
    renderer.say_stored(is_stored := await store.put(owner, renderer.id, record, patient=asked.uses_store))
    return last_event if is_stored == said else renderer.last_again()


async def _count(exchange: Exchange) -> web.Response:
    count = await exchange.pipeline.count(await prepare(exchange, counts_only=True), exchange.progress)
    return exchange.reply({"object": "response.input_tokens", "input_tokens": count})


ENDPOINTS = [
    Endpoint("POST", "/v1/responses", "responses", _create, openai_error),
    Endpoint("POST", "/v1/responses/input_tokens", "count_tokens", _count, openai_error),
    *stored.ENDPOINTS,
]

"""`POST /v1/responses` and `POST /v1/responses/input_tokens`."""

import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from aiohttp import web

from thinkrelay.router.api import sse
from thinkrelay.router.api.bodies import from_json, parse_body
from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error
from thinkrelay.router.api.responses import stored
from thinkrelay.router.api.responses.recall import Recalled, Wanted, compact_json, recall, wanted_by
from thinkrelay.router.api.responses.request import ResponsesBody, StatelessBody
from thinkrelay.router.api.responses.response import ResponseStream
from thinkrelay.router.api.responses.tools import Toolbox
from thinkrelay.router.errors import ContextOverflow
from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.prepare.job import Job, Prepared, WantsStored
from thinkrelay.router.request import Request
from thinkrelay.router.store.interface import Owner, Record
from thinkrelay.router.store.responses import ResponseStore


class _Asked(NamedTuple):
    renderer: ResponseStream
    stream: bool
    input: bytes  # The request's own items, as a record keeps them. It is empty if none is to be made.
    previous: str
    uses_store: bool


async def _create(exchange: Exchange) -> web.StreamResponse:
    try:
        prepared = await _prepare(exchange)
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


async def _keep(store: ResponseStore, owner: Owner, asked: _Asked, last_event: bytes) -> bytes:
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
    count = await exchange.pipeline.count(await _prepare(exchange, counts_only=True), exchange.progress)
    return exchange.reply({"object": "response.input_tokens", "input_tokens": count})


async def _prepare(exchange: Exchange, counts_only: bool = False) -> Prepared[_Asked]:
    store, progress, data = exchange.store, exchange.progress, await exchange.receive()

    async def from_store(wanted: Wanted) -> Recalled:
        assert store
        recalled = await recall(store, exchange.caller.owner, wanted, exchange.limits.body_bytes - len(data))
        exchange.hold(recalled.size)
        if progress.keeps_body:
            job = partial(_self_contained, data, recalled)
            progress.note_body(await exchange.scheduler.run(exchange.caller, job))
        return recalled

    decode = from_json(ResponsesBody if store else StatelessBody, partial(_translate, bool(store)))
    return await exchange.pipeline.prepare(progress, data, decode, counts_only=counts_only, recall=from_store)


def _self_contained(data: bytes, recalled: Recalled) -> bytes:
    """The body with the stored items in it, so that any server can be sent a capture's request."""
    own = recalled.resolved(parse_body(data, ResponsesBody).items())
    items = recalled.earlier_items(len(own)) + own
    body = json.loads(data) | {"input": items, "previous_response_id": None}
    return json.dumps(body, ensure_ascii=False).encode()


def _translate(
    has_store: bool, body: ResponsesBody, job: Job[_Asked]
) -> tuple[Request, _Asked] | WantsStored:
    recalled: Recalled | None = job.stored
    caller, previous = job.caller, body.previous_response_id or ""
    if has_store and not recalled and (wanted := wanted_by(previous, body.items())):
        return WantsStored(wanted)
    toolbox, model = Toolbox(body.tools or []), body.model or job.models.resolve("")[0]
    renderer = ResponseStream(caller.id, model, body.echo(toolbox), toolbox, body.seals_reasoning)
    items = recalled.resolved(body.items()) if recalled else body.items()
    request = body.request(caller, toolbox, recalled.earlier_items(len(items)) if recalled else [], items)
    kept = compact_json(items) if has_store and not job.counts_only and body.store is not False else b""
    return request, _Asked(renderer, request.stream, kept, previous, recalled is not None)


ENDPOINTS = [
    Endpoint("POST", "/v1/responses", "responses", _create, openai_error),
    Endpoint("POST", "/v1/responses/input_tokens", "count_tokens", _count, openai_error),
    *stored.ENDPOINTS,
]

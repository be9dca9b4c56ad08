"""Reads a Responses body, together with whatever it names in the store."""

import json
from functools import partial
from typing import NamedTuple

from thinkrelay.router.api.bodies import from_json, parse_body
from thinkrelay.router.api.endpoint import Exchange
from thinkrelay.router.api.responses.recall import Recalled, Wanted, compact_json, recall, wanted_by
from thinkrelay.router.api.responses.request import ResponsesBody, StatelessBody
from thinkrelay.router.api.responses.response import ResponseStream
from thinkrelay.router.api.responses.tools import Toolbox
from thinkrelay.router.prepare.job import Job, Prepared, WantsStored
from thinkrelay.router.request import Request


class Asked(NamedTuple):
    renderer: ResponseStream
    stream: bool
    input: bytes  # The request's own items, as a record keeps them. It is empty if none is to be made.
    previous: str
    uses_store: bool


async def prepare(exchange: Exchange, counts_only: bool = False) -> Prepared[Asked]:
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


def _translate(has_store: bool, body: ResponsesBody, job: Job[Asked]) -> tuple[Request, Asked] | WantsStored:
    recalled: Recalled | None = job.stored
    caller, previous = job.caller, body.previous_response_id or ""
    if has_store and not recalled and (wanted := wanted_by(previous, body.items())):
        return WantsStored(wanted)
    toolbox, model = Toolbox(body.tools or []), body.model or job.models.resolve("")[0]
    renderer = ResponseStream(caller.id, model, body.echo(toolbox), toolbox, body.seals_reasoning)
    items = recalled.resolved(body.items()) if recalled else body.items()
    request = body.request(caller, toolbox, recalled.earlier_items(len(items)) if recalled else [], items)
    kept = compact_json(items) if has_store and not job.counts_only and body.store is not False else b""
    return request, Asked(renderer, request.stream, kept, previous, recalled is not None)

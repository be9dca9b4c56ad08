"""Reads a Responses body, together with whatever it names in the store."""

import json
from functools import partial
from typing import NamedTuple

from thinkrelay.model import allowance
from thinkrelay.router.api.bodies import parse_body
from thinkrelay.router.api.endpoint import Exchange
from thinkrelay.router.api.responses.recall import Recalled, Wanted, packed, recall, wanted_by
from thinkrelay.router.api.responses.request import ResponsesBody, StatelessBody
from thinkrelay.router.api.responses.response import ResponseStream
from thinkrelay.router.api.responses.tools import Toolbox
from thinkrelay.router.request import Caller, Request
from thinkrelay.router.served_model import Directory


class Asked(NamedTuple):
    request: Request
    renderer: ResponseStream
    input: bytes  # The request's own items, as a record keeps them. It is empty if none is to be made.
    previous: str
    uses_store: bool


async def read(exchange: Exchange, may_store: bool) -> Asked:
    """A job cannot wait for the store. So one that needs it says what for, and runs again with that."""
    translate = partial(_translate, exchange.models.directory(), may_store and bool(exchange.store))
    if not exchange.store:
        return await exchange.read(StatelessBody, partial(translate, None))
    data = await exchange.receive()
    asked = await exchange.read(ResponsesBody, partial(_translate_or_want, translate), data)
    if isinstance(asked, Asked):
        return asked
    spare_bytes = exchange.limits.body_bytes - len(data)
    recalled = await recall(exchange.store, exchange.owner, asked, spare_bytes)
    exchange.hold(recalled.size)
    if exchange.progress.keeps_body:
        whole = await exchange.work.run(exchange.caller, partial(_self_contained, data, recalled))
        exchange.progress.note_body(whole)
    return await exchange.read(ResponsesBody, partial(translate, recalled), data)


def _self_contained(data: bytes, recalled: Recalled) -> bytes:
    """The body with the stored items in it, so that any server can be sent a capture's request."""
    own = recalled.resolved(parse_body(data, ResponsesBody).items())
    items = recalled.earlier_items(len(own)) + own
    allowance.expect((len(data) + recalled.size) * 2e-8)
    body = json.loads(data) | {"input": items, "previous_response_id": None}
    return json.dumps(body, ensure_ascii=False).encode()


def _translate_or_want(translate: "partial[Asked]", body: ResponsesBody, caller: Caller) -> Asked | Wanted:
    return wanted_by(body.previous_response_id or "", body.items()) or translate(None, body, caller)


def _translate(
    models: Directory, may_store: bool, recalled: Recalled | None, body: ResponsesBody, caller: Caller
) -> Asked:
    toolbox, model = Toolbox(body.tools or []), body.model or models.resolve("")[0]
    renderer = ResponseStream(caller.id, model, body.echo(toolbox), toolbox, body.seals_reasoning)
    items = recalled.resolved(body.items()) if recalled else body.items()
    request = body.request(caller, toolbox, recalled.earlier_items(len(items)) if recalled else [], items)
    kept = packed(items, caller.size) if may_store and body.store is not False else b""
    return Asked(request, renderer, kept, body.previous_response_id or "", recalled is not None)

"""`POST /v1/messages` and `POST /v1/messages/count_tokens`."""

from functools import partial

from aiohttp import web

from thinkrelay.router.api import sse
from thinkrelay.router.api.endpoint import Endpoint, Exchange
from thinkrelay.router.api.messages.request import MessagesBody
from thinkrelay.router.api.messages.response import MessageStream, anthropic_error
from thinkrelay.router.errors import ApiError
from thinkrelay.router.event_stream import Collector
from thinkrelay.router.request import Caller, Request
from thinkrelay.router.served_model import Directory


def _translate(models: Directory, body: MessagesBody, caller: Caller) -> tuple[Request, bool]:
    return body.request(caller, models.checkpoint(body.model).thinks), body.omits_thinking


async def _read(exchange: Exchange) -> tuple[Request, bool]:
    return await exchange.read(MessagesBody, partial(_translate, exchange.models.directory()))


async def _create(exchange: Exchange) -> web.StreamResponse:
    request, omits_thinking = await _read(exchange)
    generation = await exchange.pipeline.prepare(request, exchange.progress)
    renderer = MessageStream(generation, omits_thinking)
    if request.stream:
        return await sse.stream(exchange, generation, renderer)
    answer = Collector(1)
    try:
        await generation.run(answer)
    except ApiError as error:
        if not renderer.is_stop_reason(error):
            raise
    return exchange.reply(renderer.whole(answer))


async def _count(exchange: Exchange) -> web.Response:
    request, _ = await _read(exchange)
    return exchange.reply({"input_tokens": await exchange.pipeline.count(request, exchange.progress)})


ENDPOINTS = [
    Endpoint("POST", "/v1/messages", "messages", _create, anthropic_error),
    Endpoint("POST", "/v1/messages/count_tokens", "count_tokens", _count, anthropic_error),
]

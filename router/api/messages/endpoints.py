"""`POST /v1/messages` and `POST /v1/messages/count_tokens`."""

from aiohttp import web

from thinkrelay.router.api import sse
from thinkrelay.router.api.bodies import from_json
from thinkrelay.router.api.endpoint import Endpoint, Exchange
from thinkrelay.router.api.messages.request import MessagesBody
from thinkrelay.router.api.messages.response import MessageStream, anthropic_error
from thinkrelay.router.errors import ApiError
from thinkrelay.router.event_stream import Collector
from thinkrelay.router.prepare.job import Job
from thinkrelay.router.request import Request


def _translate(body: MessagesBody, job: Job[bool]) -> tuple[Request, bool]:
    return body.request(job.caller, job.models.settings(body.model).model.thinks), body.omits_thinking


async def _create(exchange: Exchange) -> web.StreamResponse:
    prepared = await exchange.prepare(from_json(MessagesBody, _translate))
    generation = exchange.pipeline.place(prepared, exchange.progress)
    renderer = MessageStream(generation, prepared.extras)
    if prepared.request.stream:
        return await sse.stream(exchange, generation, renderer)
    answer = Collector(1)
    try:
        await generation.run(answer)
    except ApiError as error:
        if not renderer.is_stop_reason(error):
            raise
    return exchange.reply(renderer.whole(answer))


async def _count(exchange: Exchange) -> web.Response:
    prepared = await exchange.prepare(from_json(MessagesBody, _translate), counts_only=True)
    return exchange.reply({"input_tokens": await exchange.pipeline.count(prepared, exchange.progress)})


ENDPOINTS = [
    Endpoint("POST", "/v1/messages", "messages", _create, anthropic_error),
    Endpoint("POST", "/v1/messages/count_tokens", "count_tokens", _count, anthropic_error),
]

"""`POST /v1/chat/completions`."""

from aiohttp import web

from thinkrelay.router.api import sse
from thinkrelay.router.api.chat.request import ChatBody
from thinkrelay.router.api.chat.response import ChatStream, whole
from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error


async def _complete(exchange: Exchange) -> web.StreamResponse:
    body = await exchange.body(ChatBody)
    request, include_usage = body.request(exchange.caller), body.include_usage
    del body  # or a long stream would hold on to the whole conversation
    generation = await exchange.pipeline.prepare(request)
    model, reasoning_field = exchange.pipeline.served_name, exchange.options.reasoning_field
    if request.stream:
        return await sse.stream(
            exchange, generation, ChatStream(generation, model, reasoning_field, include_usage)
        )
    return exchange.reply(whole(generation, await generation.collect(), model, reasoning_field))


ENDPOINTS = [Endpoint("POST", "/v1/chat/completions", "chat", _complete, openai_error)]

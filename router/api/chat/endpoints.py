"""`POST /v1/chat/completions`. `Endpoint` checks the key, admits the request, and records it at its end."""

from aiohttp import web

from thinkrelay.router.api import sse
from thinkrelay.router.api.chat.request import ChatBody
from thinkrelay.router.api.chat.response import ChatStream, whole
from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error


async def _complete(exchange: Exchange) -> web.StreamResponse:
    body = await exchange.body(ChatBody)
    request, extras = body.request(exchange.caller), body.extras()
    del body  # A long stream must not keep the whole conversation in memory.
    generation = await exchange.pipeline.prepare(request, exchange.progress)
    reasoning_field = exchange.options.reasoning_field
    if request.stream:  # Each event goes to the client at once, and cannot be taken back.
        return await sse.stream(
            exchange, generation, ChatStream(generation, reasoning_field, extras).with_extras()
        )
    return exchange.reply(whole(generation, await generation.collect(), reasoning_field, extras))


ENDPOINTS = [Endpoint("POST", "/v1/chat/completions", "chat", _complete, openai_error)]

"""`POST /v1/chat/completions`. `Endpoint` checks the key, admits the request, and records it at its end."""

from aiohttp import web

from thinkrelay.router.api import sse
from thinkrelay.router.api.chat.request import ChatBody
from thinkrelay.router.api.chat.response import ChatStream, whole
from thinkrelay.router.api.chunks import Extras
from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error
from thinkrelay.router.request import Caller, Request


def _translate(body: ChatBody, caller: Caller) -> tuple[Request, Extras]:
    return body.request(caller), body.extras()


async def _complete(exchange: Exchange) -> web.StreamResponse:
    request, extras = await exchange.read(ChatBody, _translate)
    generation = await exchange.pipeline.prepare(request, exchange.progress)
    reasoning_field = exchange.options.reasoning_field
    if request.stream:  # Each event goes to the client at once, and cannot be taken back.
        return await sse.stream(
            exchange, generation, ChatStream(generation, reasoning_field, extras).with_extras()
        )
    answer = await generation.collect()
    return await exchange.reply_in_slices(whole(generation, answer, reasoning_field, extras))


ENDPOINTS = [Endpoint("POST", "/v1/chat/completions", "chat", _complete, openai_error)]

"""`POST /v1/chat/completions`. `Endpoint` checks the key, admits the request, and records it at its end."""

from aiohttp import web

from thinkrelay.router.api import sse
from thinkrelay.router.api.bodies import from_json
from thinkrelay.router.api.chat.request import ChatBody
from thinkrelay.router.api.chat.response import ChatStream, whole
from thinkrelay.router.api.chunks import Extras
from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error
from thinkrelay.router.prepare.job import Job
from thinkrelay.router.request import Request


def _translate(body: ChatBody, job: Job[Extras]) -> tuple[Request, Extras]:
    return body.request(job.caller), body.extras()


async def _complete(exchange: Exchange) -> web.StreamResponse:
    prepared = await exchange.prepare(from_json(ChatBody, _translate))
    generation = exchange.pipeline.place(prepared, exchange.progress)
    extras, reasoning_field = prepared.extras, exchange.options.reasoning_field
    if prepared.request.stream:  # Each event goes to the client at once, and cannot be taken back.
        return await sse.stream(
            exchange, generation, ChatStream(generation, reasoning_field, extras).with_extras()
        )
    answer = await generation.collect()
    return await exchange.reply_in_slices(whole(generation, answer, reasoning_field, extras))


ENDPOINTS = [Endpoint("POST", "/v1/chat/completions", "chat", _complete, openai_error)]

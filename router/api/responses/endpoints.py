"""`POST /v1/responses` and `POST /v1/responses/input_tokens`."""

from functools import partial

from aiohttp import web

from thinkrelay.router.api import sse
from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error
from thinkrelay.router.api.responses.request import ResponsesBody
from thinkrelay.router.api.responses.response import ResponseStream
from thinkrelay.router.api.responses.tools import Toolbox
from thinkrelay.router.errors import ContextOverflow
from thinkrelay.router.request import Caller, Request
from thinkrelay.router.served_model import Directory


def _translate(models: Directory, body: ResponsesBody, caller: Caller) -> tuple[Request, ResponseStream]:
    toolbox, model = Toolbox(body.tools or []), body.model or models.resolve("")[0]
    renderer = ResponseStream(caller.id, model, body.echo(toolbox), toolbox, body.seals_reasoning)
    return body.request(caller, toolbox), renderer


async def _read(exchange: Exchange) -> tuple[Request, ResponseStream]:
    return await exchange.read(ResponsesBody, partial(_translate, exchange.models.directory()))


async def _create(exchange: Exchange) -> web.StreamResponse:
    request, renderer = await _read(exchange)
    try:
        generation = renderer.generation = await exchange.pipeline.prepare(request, exchange.progress)
    except ContextOverflow as error:
        if not request.stream:
            raise
        exchange.progress.refusal = error  # Codex knows an overflow from an event, but not from a status.
        return sse.finished_stream(exchange, renderer.start() + renderer.error(error))
    if request.stream:
        return await sse.stream(exchange, generation, renderer)
    return exchange.reply(renderer.whole(await generation.collect()))


async def _count(exchange: Exchange) -> web.Response:
    request, _ = await _read(exchange)
    count = await exchange.pipeline.count(request, exchange.progress)
    return exchange.reply({"object": "response.input_tokens", "input_tokens": count})


ENDPOINTS = [
    Endpoint("POST", "/v1/responses", "responses", _create, openai_error),
    Endpoint("POST", "/v1/responses/input_tokens", "count_tokens", _count, openai_error),
]

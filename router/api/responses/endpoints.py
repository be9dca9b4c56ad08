"""`POST /v1/responses` and `POST /v1/responses/input_tokens`."""

from aiohttp import web

from thinkrelay.router.api import sse
from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error
from thinkrelay.router.api.fields import fields_renamed
from thinkrelay.router.api.responses.request import FIELD_NAMES, ResponsesBody
from thinkrelay.router.api.responses.response import ResponseStream
from thinkrelay.router.api.responses.tools import Toolbox
from thinkrelay.router.errors import ApiError, ContextOverflow
from thinkrelay.router.request import Request


class _FailedResponse(ApiError):
    """A refusal that goes out as a stream: Codex does not know an overflow from a status code."""

    def __init__(self, error: ApiError, events: bytes) -> None:
        super().__init__(error.status, error.code, error.message, error.field)
        self.events = events


class _Create(Endpoint):
    def _refuse(self, exchange: Exchange, error: ApiError) -> web.Response:
        if isinstance(error, _FailedResponse):
            return sse.finished_stream(exchange, error.events)
        return super()._refuse(exchange, error)


async def _read(exchange: Exchange) -> tuple[Request, ResponseStream]:
    body = await exchange.body(ResponsesBody)
    caller, toolbox = exchange.caller, Toolbox(body.tools or [])
    renderer = ResponseStream(
        caller.id, exchange.models.only.name, body.echo(toolbox), toolbox, body.seals_reasoning
    )
    return body.request(caller, toolbox), renderer


async def _create(exchange: Exchange) -> web.StreamResponse:
    request, renderer = await _read(exchange)
    try:
        with fields_renamed(FIELD_NAMES):
            generation = renderer.generation = await exchange.pipeline.prepare(request, exchange.progress)
    except ContextOverflow as error:
        if request.stream:
            raise _FailedResponse(error, renderer.start() + renderer.error(error)) from None
        raise
    if request.stream:
        return await sse.stream(exchange, generation, renderer)
    return exchange.reply(renderer.whole(await generation.collect()))


async def _count(exchange: Exchange) -> web.Response:
    request, _ = await _read(exchange)
    with fields_renamed(FIELD_NAMES):
        prompt = await exchange.pipeline.render(request)
    return exchange.reply({"object": "response.input_tokens", "input_tokens": len(prompt.ids)})


ENDPOINTS = [
    _Create("POST", "/v1/responses", "responses", _create, openai_error),
    Endpoint("POST", "/v1/responses/input_tokens", "count_tokens", _count, openai_error),
]

"""`GET /v1/models`."""

from aiohttp import web

from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error
from thinkrelay.router.pipeline import Pipeline


def _card(pipeline: Pipeline) -> dict[str, object]:
    return {
        "id": pipeline.served_name,
        "object": "model",
        "created": 0,
        "owned_by": "thinkrelay",
        "max_model_len": pipeline.context_length,
    }


async def _list(exchange: Exchange) -> web.Response:
    return exchange.reply({"object": "list", "data": [_card(exchange.pipeline)]})


async def _retrieve(exchange: Exchange) -> web.Response:
    exchange.pipeline.require_model(exchange.http.match_info["model"])
    return exchange.reply(_card(exchange.pipeline))


ENDPOINTS = [
    Endpoint("GET", "/v1/models", "models", _list, openai_error),
    Endpoint("GET", "/v1/models/{model:.+}", "models", _retrieve, openai_error),
]

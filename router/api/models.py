"""`GET /v1/models`, in Anthropic's form for a client that sends `anthropic-version`."""

from aiohttp import web

from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error


def _for_anthropic(exchange: Exchange) -> bool:
    return "anthropic-version" in exchange.http.headers


def _card(exchange: Exchange) -> dict[str, object]:
    name, context = exchange.pipeline.served_name, exchange.pipeline.context_length
    if _for_anthropic(exchange):
        return {
            "id": name,
            "type": "model",
            "display_name": name,
            "created_at": "1970-01-01T00:00:00Z",
            "lifecycle": "active",
            "max_input_tokens": context - 1,
        }
    return {"id": name, "object": "model", "created": 0, "owned_by": "thinkrelay", "max_model_len": context}


async def _list(exchange: Exchange) -> web.Response:
    name = exchange.pipeline.served_name
    page = {"has_more": False, "first_id": name, "last_id": name}
    return exchange.reply(
        {"data": [_card(exchange)], **(page if _for_anthropic(exchange) else {"object": "list"})}
    )


async def _retrieve(exchange: Exchange) -> web.Response:
    exchange.pipeline.require_model(exchange.http.match_info["model"])
    return exchange.reply(_card(exchange))


ENDPOINTS = [
    Endpoint("GET", "/v1/models", "models", _list, openai_error),
    Endpoint("GET", "/v1/models/{model:.+}", "models", _retrieve, openai_error),
]

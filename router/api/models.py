"""`GET /v1/models`, in Anthropic's form for a client that sends `anthropic-version`, and `/version`."""

from importlib.metadata import version

from aiohttp import web

from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error
from thinkrelay.router.served_model import ServedModel

_VERSION = version("thinkrelay")


def _for_anthropic(exchange: Exchange) -> bool:
    return "anthropic-version" in exchange.http.headers


def _card(exchange: Exchange, served: ServedModel) -> dict[str, object]:
    name, context = served.name, served.context_length
    if _for_anthropic(exchange):
        return {
            "id": name,
            "type": "model",
            "display_name": name,
            "created_at": "1970-01-01T00:00:00Z",
            "lifecycle": "active",
            "max_input_tokens": context - 1,
        }
    card = {"id": name, "object": "model", "created": 0, "owned_by": "thinkrelay", "max_model_len": context}
    return card | {"parent": served.main_name} if served.adapter else card


async def _list(exchange: Exchange) -> web.Response:
    offered = exchange.models.offered()
    first, last = (offered[0].name, offered[-1].name) if offered else (None, None)
    page = {"has_more": False, "first_id": first, "last_id": last}
    cards = [_card(exchange, served) for served in offered]
    return exchange.reply({"data": cards, **(page if _for_anthropic(exchange) else {"object": "list"})})


async def _retrieve(exchange: Exchange) -> web.Response:
    served = exchange.models.find(exchange.http.match_info["model"])
    return exchange.reply(_card(exchange, served))


async def _version(exchange: Exchange) -> web.Response:
    return exchange.reply({"version": _VERSION})


ENDPOINTS = [
    Endpoint("GET", "/version", "version", _version, openai_error, counted=False),
    Endpoint("GET", "/v1/models", "models", _list, openai_error),
    Endpoint("GET", "/v1/models/{model:.+}", "models", _retrieve, openai_error),
]

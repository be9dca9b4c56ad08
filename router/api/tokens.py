"""`POST /tokenize` and `POST /detokenize`, which ask no worker."""

from functools import partial

from aiohttp import web
from orjson import Fragment, dumps
from pydantic import StrictInt

from thinkrelay.model import allowance
from thinkrelay.router.api.chat.request import ChatBody, Messages
from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error
from thinkrelay.router.api.field_rule import Parameters
from thinkrelay.router.api.fields import Items
from thinkrelay.router.api.long_json import Sliced
from thinkrelay.router.errors import invalid
from thinkrelay.router.request import Caller, RawPrompt, Request
from thinkrelay.router.served_model import Directory

MOST_CONTEXTS = 4  # A raw prompt is tokenized whole, which takes far more memory than its text.
_TOKEN_SECONDS = 5e-7


class TokenizeBody(ChatBody):
    messages: Messages | None = None  # type: ignore[assignment]
    prompt: str | None = None


class DetokenizeBody(Parameters):
    model: str | None = None
    tokens: Items[StrictInt]


def _translate(body: TokenizeBody, caller: Caller) -> tuple[Request, bool]:
    """The request, and whether it is an empty text, which no other route takes."""
    if (body.prompt is None) == (not body.messages):
        raise invalid("prompt", "give either `prompt` or `messages`")
    if body.prompt is None:
        return body.request(caller), False
    raw, special = RawPrompt(body.prompt), body.add_special_tokens is not False
    return Request(caller, body.model or "", raw, add_special_tokens=special), not body.prompt


async def _tokenize(exchange: Exchange) -> web.StreamResponse:
    request, empty = await exchange.read(TokenizeBody, _translate)
    served = exchange.models.find(request.model)
    most = MOST_CONTEXTS * served.context_length if isinstance(request.input, RawPrompt) else None
    if empty:
        ids = served.model.encode("", special=bool(request.add_special_tokens))
    else:
        ids = await exchange.pipeline.token_ids(request, exchange.progress, most)
    body = {"tokens": Sliced(ids, 8192), "count": len(ids), "max_model_len": served.context_length}
    return await exchange.reply_in_slices(body)


def _text_of(models: Directory, body: DetokenizeBody, _: Caller) -> bytes:
    """The text comes as JSON."""
    model = models.checkpoint(body.model)
    if body.tokens and not 0 <= min(body.tokens) <= max(body.tokens) < len(model.vocabulary):
        raise invalid("tokens", f"token ids must be from 0 to {len(model.vocabulary) - 1}")
    allowance.expect(len(body.tokens) * _TOKEN_SECONDS)
    return dumps(model.decode(body.tokens))


async def _detokenize(exchange: Exchange) -> web.Response:
    text = await exchange.read(DetokenizeBody, partial(_text_of, exchange.models.directory()))
    return exchange.reply({"prompt": Fragment(text)})


ENDPOINTS = [
    Endpoint("POST", f"{prefix}/{name}", name, serve, openai_error)
    for name, serve in (("tokenize", _tokenize), ("detokenize", _detokenize))
    for prefix in ("", "/v1")
]

"""`POST /tokenize` and `POST /detokenize`, which ask no worker."""

import asyncio

from aiohttp import web
from pydantic import StrictInt

from thinkrelay.router.api.chat.request import ChatBody, Messages
from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error
from thinkrelay.router.api.fields import Items, Parameters
from thinkrelay.router.errors import invalid
from thinkrelay.router.request import RawPrompt, Request

MOST_CONTEXTS = 4  # A raw prompt is tokenized whole, which takes far more memory than its text.


class TokenizeBody(ChatBody):
    messages: Messages | None = None  # type: ignore[assignment]
    prompt: str | None = None


class DetokenizeBody(Parameters):
    model: str | None = None
    tokens: Items[StrictInt]


async def _tokenize(exchange: Exchange) -> web.Response:
    body, pipeline = await exchange.body(TokenizeBody), exchange.pipeline
    if (body.prompt is None) == (not body.messages):
        raise invalid("prompt", "give either `prompt` or `messages`")
    served, special = exchange.models.find(body.model or ""), body.add_special_tokens is not False
    if body.messages:
        ids = (await pipeline.render(body.request(exchange.caller))).ids
    elif body.prompt:
        request = Request(exchange.caller, served.name, RawPrompt(body.prompt), add_special_tokens=special)
        ids = (await pipeline.render(request, MOST_CONTEXTS * served.context_length)).ids
    else:
        ids = served.model.encode("", special=special)
    return exchange.reply({"tokens": ids.tolist(), "count": len(ids), "max_model_len": served.context_length})


async def _detokenize(exchange: Exchange) -> web.Response:
    body = await exchange.body(DetokenizeBody)
    model = exchange.models.find(body.model or "").model
    if body.tokens and not 0 <= min(body.tokens) <= max(body.tokens) < len(model.vocabulary):
        raise invalid("tokens", f"token ids must be from 0 to {len(model.vocabulary) - 1}")
    # Unlike `decode`, the batch form lets other threads run.
    texts = await asyncio.to_thread(model.tokenizer.decode_batch, [body.tokens], skip_special_tokens=False)
    return exchange.reply({"prompt": texts[0]})


ENDPOINTS = [
    Endpoint("POST", f"{prefix}/{name}", name, serve, openai_error)
    for name, serve in (("tokenize", _tokenize), ("detokenize", _detokenize))
    for prefix in ("", "/v1")
]

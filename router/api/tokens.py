"""`POST /tokenize` and `POST /detokenize`, which ask no worker."""

from functools import partial

from aiohttp import web
from orjson import Fragment, dumps
from pydantic import StrictInt

from thinkrelay.router.api.bodies import from_json
from thinkrelay.router.api.chat.request import ChatBody, Messages
from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error
from thinkrelay.router.api.field_rule import Parameters
from thinkrelay.router.api.fields import Items
from thinkrelay.router.api.long_replies import Sliced
from thinkrelay.router.errors import invalid
from thinkrelay.router.prepare.job import Job
from thinkrelay.router.request import RawPrompt, Request
from thinkrelay.router.served_model import Directory


class TokenizeBody(ChatBody):
    messages: Messages | None = None  # type: ignore[assignment]
    prompt: str | None = None


class DetokenizeBody(Parameters):
    model: str | None = None
    tokens: Items[StrictInt]


def _translate(body: TokenizeBody, job: Job[None]) -> tuple[Request, None]:
    if (body.prompt is None) == (not body.messages):
        raise invalid("prompt", "give either `prompt` or `messages`")
    if body.prompt is None:
        return body.request(job.caller), None
    raw, special = RawPrompt(body.prompt), body.add_special_tokens is not False
    return Request(job.caller, body.model or "", raw, add_special_tokens=special), None


async def _tokenize(exchange: Exchange) -> web.StreamResponse:
    prepared = await exchange.prepare(from_json(TokenizeBody, _translate), counts_only=True)
    ids = prepared.prompts[0].ids
    body = {"tokens": Sliced(ids, 8192), "count": len(ids), "max_model_len": prepared.context}
    return await exchange.reply_in_slices(body)


def _text_of(models: Directory, body: DetokenizeBody) -> bytes:
    """The text comes as JSON."""
    model = models.settings(body.model).model
    if body.tokens and not 0 <= min(body.tokens) <= max(body.tokens) < len(model.vocabulary):
        raise invalid("tokens", f"token ids must be from 0 to {len(model.vocabulary) - 1}")
    return dumps(model.decode(body.tokens))


async def _detokenize(exchange: Exchange) -> web.Response:
    text = await exchange.read(DetokenizeBody, partial(_text_of, exchange.models.directory()))
    return exchange.reply({"prompt": Fragment(text)})


ENDPOINTS = [
    Endpoint("POST", f"{prefix}/{name}", name, serve, openai_error)
    for name, serve in (("tokenize", _tokenize), ("detokenize", _detokenize))
    for prefix in ("", "/v1")
]

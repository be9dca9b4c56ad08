"""The page holds no data and needs no key. All that it asks for is behind the admin key."""

import asyncio
import dataclasses
import json
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial
from importlib import resources
from typing import Any
from weakref import WeakKeyDictionary

from aiohttp import web
from aiohttp.typedefs import Handler

from thinkrelay.model import Conversation, Message, Model, Prompt, PromptError
from thinkrelay.parsers import OutputSpec, Thinking, Tool
from thinkrelay.router.admission.keys import AdminKey
from thinkrelay.router.api.chat import endpoints as chat
from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error
from thinkrelay.router.api.inspector.recent import MOST_BYTES, Recent, annotated, file_summary
from thinkrelay.router.api.services import Services
from thinkrelay.router.errors import ApiError
from thinkrelay.router.fleet.fleet import Fleet
from thinkrelay.router.prepare.helpers import Result
from thinkrelay.router.prepare.render import with_defaults
from thinkrelay.router.records.recorder import BackgroundObserver
from thinkrelay.router.served_model import ServedModel, ServedModels

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_GONE = (
    "This router does not hold that answer. It keeps only its own latest ones, and none across a restart. "
    "If the answer was captured, open its file."
)
_TOO_COSTLY = "This capture takes too much time or memory to read here. Use `thinkrelay explain` on its file."
_LEVELS = {"default": None, "off": "none", "low": "low", "medium": "medium", "high": "high"}


def inspecting(
    app: web.Application, services: Services, admin_key: AdminKey
) -> AbstractAsyncContextManager[None]:
    """Adds the routes to `app`. Answers are kept while the block lasts."""
    recent = Recent()
    for endpoint in _endpoints(recent, services):
        app.router.add_route(endpoint.method, endpoint.path, endpoint.handler(services, admin_key))
    app.router.add_get("/inspector", _add_slash)
    for file in (resources.files(__package__) / "static").iterdir():
        if kind := _TYPES.get(file.name.rpartition(".")[2]):
            path = f"/inspector/{file.name.removesuffix('index.html')}"
            app.router.add_get(path, _static(file.read_bytes(), kind))
    return BackgroundObserver("inspector", recent.add).observing(services.recorder)


def _endpoints(recent: Recent, services: Services) -> list[Endpoint]:
    effects: WeakKeyDictionary[Fleet, object] = WeakKeyDictionary()  # A model's names share its fleet.

    def note_effects(models: ServedModels) -> None:
        for one in models:
            if one.fleet not in effects:
                effects[one.fleet] = thinking_effects(one.model, one.template_defaults)

    services.live_models.follow(note_effects)

    def named_capture(exchange: Exchange) -> bytes:
        if (capture := recent.capture(exchange.http.match_info["key"])) is None:
            raise ApiError(404, "not_found", _GONE)
        return capture

    async def fleet(exchange: Exchange) -> web.Response:
        state = {
            "open_requests": exchange.admission.open_requests,
            "draining": exchange.admission.draining,
            "most_file_bytes": MOST_BYTES,
            "models": [_describe(served) for served in exchange.models],
            "offered": [
                {"name": served.name, "thinking": effects[served.fleet]}
                for served in exchange.models.offered()
                if served.adapter or served.name == served.main_name
            ],
        }
        return _json(state)

    async def listing(exchange: Exchange) -> web.Response:
        return _json({"answers": recent.summaries(), "draining": exchange.admission.draining})

    async def open_file(exchange: Exchange) -> web.Response:
        data = await _receive_file(exchange)
        key, summary = await _read(exchange, file_summary, data)
        recent.keep("files", key, summary, data)
        return _json({"key": key})

    async def explained(exchange: Exchange) -> web.Response:
        return _reply(await _read(exchange, annotated, named_capture(exchange)))

    async def download(exchange: Exchange) -> web.Response:
        return _reply(named_capture(exchange))

    routes = [
        ("GET", "fleet", fleet),
        ("GET", "answers", listing),
        ("POST", "answers", open_file),
        ("GET", "answers/{key}", explained),
        ("GET", "answers/{key}/capture", download),
    ]
    return [
        # This is Chat Completions under the admin key, so that the page's box needs no API key.
        dataclasses.replace(chat.ENDPOINTS[0], path="/inspector/api/chat"),
        *(
            Endpoint(method, f"/inspector/api/{path}", "admin", serve, openai_error, counted=False)
            for method, path, serve in routes
        ),
    ]


def _describe(served: ServedModel) -> dict[str, object]:
    workers = sorted(served.fleet.workers.values(), key=lambda worker: (worker.role, worker.address))
    return {
        "name": served.name,
        "format": served.model.format.name,
        "ready": served.fleet.ready,
        "queued": served.fleet.queued,
        "warning": served.fleet.engine_models.warning,
        "workers": [worker.describe() for worker in workers],
    }


async def _receive_file(exchange: Exchange) -> bytes:
    try:
        async with asyncio.timeout(exchange.limits.reader_timeout):
            return await exchange.http.clone(client_max_size=MOST_BYTES).read()
    except web.HTTPRequestEntityTooLarge:
        raise ApiError(413, "request_too_large", f"The file is larger than {MOST_BYTES} bytes.") from None
    except TimeoutError:
        raise ApiError(408, "request_timeout", "The file did not arrive in time.") from None


async def _read(exchange: Exchange, job: Callable[[bytes], Result], capture: bytes) -> Result:
    exchange.caller.size = len(capture)  # A job's size chooses its queue.
    try:
        return await exchange.scheduler.run(exchange.caller, partial(job, capture))
    except ApiError as error:
        raise ApiError(413, error.code, _TOO_COSTLY) if error.status == 413 else error from None


def _json(value: object) -> web.Response:
    return _reply(json.dumps(value).encode())  # Unlike orjson, this takes a file's lone surrogates.


def _reply(body: bytes, kind: str = "application/json") -> web.Response:
    return web.Response(body=body, content_type=kind, charset="utf-8", headers=_HEADERS)


def _static(body: bytes, kind: str) -> Handler:
    async def serve(_: web.Request) -> web.Response:
        return _reply(body, kind)

    return serve


async def _add_slash(_: web.Request) -> web.Response:
    raise web.HTTPFound("inspector/")


def thinking_effects(model: Model, defaults: Mapping[str, Any]) -> dict[str, object]:
    """Some templates read their switch only when no tools are offered, so both cases are tried."""
    with_tools = OutputSpec(tools=(Tool("get_time", {"type": "object", "properties": {}}, "Get the time."),))
    return {
        "without_tools": _effects(model, defaults, OutputSpec()),
        "with_tools": _effects(model, defaults, with_tools),
    }


def _effects(model: Model, defaults: Mapping[str, Any], output: OutputSpec) -> dict[str, object]:
    prompts: dict[str, Prompt] = {}
    for level, effort in _LEVELS.items():
        conversation = Conversation([Message("user", "Hello")], output, reasoning_effort=effort)
        try:
            prompts[level] = model.render(with_defaults(conversation, defaults, model))
        except PromptError:
            continue  # The box's own request will be refused, with the reason.
    return {
        level: {
            "same_as": [other for other in prompts if other != level and prompts[other].ids == prompt.ids],
            "may_think": model.thinks and prompt.prefill.tail is not Thinking.CLOSED,
        }
        for level, prompt in prompts.items()
    }

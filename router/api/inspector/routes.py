"""The page holds no data and needs no key. All that it asks for is behind the admin key."""

import asyncio
import dataclasses
import json
from contextlib import AbstractAsyncContextManager
from importlib import resources

from aiohttp import web
from aiohttp.typedefs import Handler

from thinkrelay.diagnostics.annotation import annotate
from thinkrelay.diagnostics.capture import Capture
from thinkrelay.router.api.chat import endpoints as chat
from thinkrelay.router.api.endpoint import ApiOptions, Endpoint, Exchange, openai_error
from thinkrelay.router.api.inspector.recent import Recent
from thinkrelay.router.api.keys import AdminKey
from thinkrelay.router.api.services import Services
from thinkrelay.router.errors import ApiError
from thinkrelay.router.records.background import BackgroundObserver

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def inspecting(
    app: web.Application, services: Services, options: ApiOptions, admin_key: AdminKey
) -> AbstractAsyncContextManager[None]:
    """Adds the routes to `app`. Answers are kept while the block lasts."""
    recent = Recent()
    for endpoint in _endpoints(recent):
        app.router.add_route(endpoint.method, endpoint.path, endpoint.handler(services, options, admin_key))
    app.router.add_get("/inspector", _add_slash)
    for file in (resources.files(__package__) / "static").iterdir():
        if kind := _TYPES.get(file.name.rpartition(".")[2]):
            path = f"/inspector/{file.name.removesuffix('index.html')}"
            app.router.add_get(path, _static(file.read_bytes(), kind))
    return BackgroundObserver("inspector", recent.add).observing(services.recorder)


def _endpoints(recent: Recent) -> list[Endpoint]:
    def named_capture(exchange: Exchange) -> bytes:
        if (capture := recent.capture(exchange.http.match_info["key"])) is None:
            raise ApiError(404, "not_found", "That answer is not among the recent ones.")
        return capture

    async def listing(_: Exchange) -> web.Response:
        return _reply(json.dumps({"answers": recent.summaries()}).encode())

    async def annotated(exchange: Exchange) -> web.Response:
        return _reply(await asyncio.to_thread(_annotated, named_capture(exchange)))

    async def download(exchange: Exchange) -> web.Response:
        return _reply(named_capture(exchange))

    reads = {"": listing, "/{key}": annotated, "/{key}/capture": download}
    return [
        # This is Chat Completions under the admin key, so that the page's box needs no API key.
        dataclasses.replace(chat.ENDPOINTS[0], path="/inspector/api/chat"),
        *(
            Endpoint("GET", f"/inspector/api/answers{path}", "admin", serve, openai_error, counted=False)
            for path, serve in reads.items()
        ),
    ]


def _annotated(capture: bytes) -> bytes:
    return json.dumps(annotate(Capture.loads(capture)).to_json()).encode()


def _reply(body: bytes, kind: str = "application/json") -> web.Response:
    return web.Response(body=body, content_type=kind, charset="utf-8", headers=_HEADERS)


def _static(body: bytes, kind: str) -> Handler:
    async def serve(_: web.Request) -> web.Response:
        return _reply(body, kind)

    return serve


async def _add_slash(_: web.Request) -> web.Response:
    raise web.HTTPFound("inspector/")

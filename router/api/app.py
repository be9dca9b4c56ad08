"""The HTTP application: every route that the router serves."""

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.aiohttp import make_aiohttp_handler

from thinkrelay.router.api import admin, completions, models, tokens
from thinkrelay.router.api.chat import endpoints as chat
from thinkrelay.router.api.endpoint import ApiOptions, Endpoint, Exchange, openai_error
from thinkrelay.router.api.keys import AdminKey, Keys
from thinkrelay.router.api.messages import endpoints as messages
from thinkrelay.router.api.messages.response import anthropic_error
from thinkrelay.router.api.responses import endpoints as responses
from thinkrelay.router.api.services import Services
from thinkrelay.router.errors import ApiError

PUBLIC = [
    *chat.ENDPOINTS,
    *responses.ENDPOINTS,
    *messages.ENDPOINTS,
    *completions.ENDPOINTS,
    *tokens.ENDPOINTS,
    *models.ENDPOINTS,
]


def build_app(
    services: Services, metrics: CollectorRegistry, options: ApiOptions, keys: Keys, admin_key: AdminKey
) -> web.Application:
    async def live(_: web.Request) -> web.Response:
        return web.json_response({"status": "alive"})

    async def ready(_: web.Request) -> web.Response:
        if services.ready:
            return web.json_response({"status": "ready"})
        status = "draining" if services.admission.draining else "no workers"
        return web.json_response({"status": status}, status=503)

    app = web.Application(client_max_size=services.limits.body_bytes + 1)
    app.add_routes([web.get("/health", live), web.get("/healthz", live), web.get("/readyz", ready)])
    app.router.add_get("/metrics", make_aiohttp_handler(metrics))
    for endpoints, allowed in ((PUBLIC, keys), (admin.ENDPOINTS, admin_key), (_UNKNOWN, Keys(()))):
        for endpoint in endpoints:
            app.router.add_route(endpoint.method, endpoint.path, endpoint.handler(services, options, allowed))
    return app


async def _unknown(exchange: Exchange) -> web.Response:
    http = exchange.http
    if methods := [endpoint.method for endpoint in PUBLIC if endpoint.path == http.path]:
        raise ApiError(405, "method_not_allowed", f"{http.path} takes {' or '.join(methods)}.")
    raise ApiError(404, "not_found", f"There is no route {http.method} {http.raw_path[:256]!r}.")


_UNKNOWN = [
    Endpoint("*", "/v1/messages", "unknown", _unknown, anthropic_error, counted=False),
    Endpoint("*", "/v1/messages/{path:.*}", "unknown", _unknown, anthropic_error, counted=False),
    Endpoint("*", "/{path:.*}", "unknown", _unknown, openai_error, counted=False),
]

"""The HTTP application: every route that the router serves."""

import aiohttp_cors
from aiohttp import web
from prometheus_client import CollectorRegistry

from thinkrelay.router.admission import rates
from thinkrelay.router.admission.keys import AdminKey, Keys
from thinkrelay.router.api import admin, completions, field_rule, metrics, models, tokens
from thinkrelay.router.api.chat import endpoints as chat
from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error
from thinkrelay.router.api.generate import sglang, vllm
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
    *vllm.ENDPOINTS,
    *sglang.ENDPOINTS,
    *tokens.ENDPOINTS,
    *models.ENDPOINTS,
]


def build_app(
    services: Services, registry: CollectorRegistry, keys: Keys, admin_key: AdminKey
) -> web.Application:
    async def live(_: web.Request) -> web.Response:
        return web.json_response({"status": "alive"})

    async def ready(http: web.Request) -> web.Response:
        name = http.query.get("model")
        try:
            can_serve = services.can_serve(services.models.find(name)) if name else services.ready
        except ApiError:
            return web.json_response({"status": "no such model"}, status=404)
        if can_serve:
            return web.json_response({"status": "ready"})
        waiting_for = "starting" if services.scheduler.helpers.starting else "no workers"
        status = "draining" if services.admission.draining else waiting_for
        return web.json_response({"status": status}, status=503)

    app = web.Application(client_max_size=services.limits.body_bytes + 1)
    app.add_routes([web.get("/health", live), web.get("/healthz", live), web.get("/readyz", ready)])
    app.router.add_get("/metrics", metrics.for_clients_port(registry, services, keys, admin_key))

    def add(endpoints: list[Endpoint], allowed: Keys) -> list[web.AbstractRoute]:
        return [
            app.router.add_route(endpoint.method, endpoint.path, endpoint.handler(services, allowed))
            for endpoint in endpoints
        ]

    public = add(PUBLIC, keys)
    if origins := services.options.cors_origins:
        _allow_origins(app, public, origins)
    add(admin.ENDPOINTS, admin_key)
    add(_UNKNOWN, Keys())
    return app


def _allow_origins(app: web.Application, public: list[web.AbstractRoute], origins: tuple[str, ...]) -> None:
    """Pages from these origins may call the APIs, but no admin route. Keys travel in headers, not cookies."""
    exposed = (
        "X-Request-Id",
        "Request-Id",
        "Retry-After",
        "X-Should-Retry",
        field_rule.HEADER,
        *rates.HEADERS,
    )
    allowed = aiohttp_cors.ResourceOptions(  # type: ignore[no-untyped-call]
        allow_headers="*", expose_headers=exposed, max_age=600
    )
    cors = aiohttp_cors.setup(app, defaults=dict.fromkeys(origins, allowed))
    for route in public:
        cors.add(route)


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

"""Keeps web pages from using a router through the browser of someone who can reach it.

A page can post to any address with no preflight, which shows in `Origin`. It can also point its own DNS name
at the router and then read the answers, which shows in `Host`.
"""

import ipaddress
from collections.abc import Collection, Sequence
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from thinkrelay.router.admission.keys import Keys
from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error
from thinkrelay.router.api.messages.response import anthropic_error
from thinkrelay.router.api.services import Services
from thinkrelay.router.errors import ApiError

HEALTH_PATHS = ("/health", "/healthz", "/readyz")


def refusing_web_pages(services: Services, keys: Keys, admin_key: Keys, own_host: str | None) -> Middleware:
    """Refuse a request with no valid key that comes from an unlisted origin, or names a foreign host.

    `own_host` is what the router was told to bind. With None, no host is foreign.
    """
    origins = services.options.cors_origins
    listed = {_host_name(urlsplit(origin).netloc) for origin in origins}
    hosts = None if own_host is None else {own_host.lower(), *listed}

    async def refuse(exchange: Exchange) -> web.Response:
        problem = _problem(exchange.http, origins, hosts)
        if keys.required:
            raise ApiError(401, "invalid_api_key", f"The request has no valid API key, and it {problem}.")
        raise ApiError(403, "foreign_origin", f"The request {problem}.")

    for_anthropic, for_others = (
        Endpoint("*", "", "unknown", refuse, shape, counted=False).handler(services, Keys())
        for shape in (anthropic_error, openai_error)
    )

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if (
            request.path in HEALTH_PATHS
            or not _problem(request, origins, hosts)
            or keys.accepts(request.headers)
            or admin_key.accepts(request.headers)
        ):
            return await handler(request)
        return await (for_anthropic if request.path.startswith("/v1/messages") else for_others)(request)

    return guard


def _problem(http: web.Request, origins: Sequence[str], hosts: Collection[str] | None) -> str:
    """What makes the request foreign, if anything. With `hosts` as None, no host is."""
    origin, host = http.headers.get("Origin", "").lower(), http.headers.get("Host", "").lower()
    listed = bool(origin) and (origin in origins or "*" in origins)
    if listed and http.method == "OPTIONS":  # A preflight cannot carry the key that its request will.
        return ""
    if host and hosts is not None and not _is_own(_host_name(host), hosts):
        return (
            f"names the host {host[:256]!r}, which the router does not know as its own: "
            "list that origin with --cors-origin, or allow any host with --allow-unauthenticated"
        )
    # A proxy may have rewritten `Host`, and only a browser can set `Sec-Fetch-Site`.
    own = origin.partition("://")[2] == host != "" or http.headers.get("Sec-Fetch-Site") == "same-origin"
    if origin and not (listed or own):
        return f"comes from a web page at {origin[:256]!r}, which the router's --cors-origin does not list"
    return ""


def _is_own(name: str, listed: Collection[str]) -> bool:
    """Whether no stranger's DNS can have led to the router under this name."""
    if name == "localhost" or name.endswith(".localhost") or (name and name in listed):
        return True
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _host_name(authority: str) -> str:
    name = authority[1:].partition("]")[0] if authority.startswith("[") else authority.partition(":")[0]
    return name.removesuffix(".")

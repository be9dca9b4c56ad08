"""A web page cannot use a router through its visitor's browser."""

import pytest

from support.deployment import deploy
from support.processes import free_port
from support.turns import END
from thinkrelay.router.api.services import ApiOptions

LISTED = "https://chat.example"
FOREIGN = [
    {"Origin": "https://pages.example"},
    {"Origin": "null"},
    {"Origin": "http://localhost:3000"},
    {"Origin": f"{LISTED}.pages.example"},
    {"Host": "pages.example:8000"},
    {"Host": "localhost.pages.example"},
    {"Host": "127.0.0.1.pages.example"},
    {"Host": "pages.example:8000", "Origin": "http://pages.example:8000", "Sec-Fetch-Site": "same-origin"},
]
OWN = [
    {},
    {"Host": "LocalHost:8000", "Origin": "http://localhost:8000"},
    {"Host": "[::1]:8000"},
    {"Host": "chat.example"},
    {"Origin": LISTED},
    {"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"},
]


def options(*origins):
    return ApiOptions(cors_origins=origins)


async def status(d, path, headers, method="GET", url=None):
    async with d.http.request(method, (url or d.url) + path, headers=headers) as response:
        return response.status


async def test_a_keyless_router_refuses_foreign_pages_on_every_route_but_health():
    port = free_port()
    async with deploy(api=options(LISTED), admin_key="admin", inspector=True, metrics_port=port) as d:
        script = d.write(f"Hi{END}")
        for headers in FOREIGN:
            reply = await d.chat(headers=headers | {"x-api-key": "made up"})
            assert reply.status == 403 and "--cors-origin" in reply.error["message"], headers
            for path in ("/v1/models", "/metrics", "/inspector/", "/inspector/api/fleet", "/nothing"):
                assert await status(d, path, headers) == 403, (path, headers)
            assert await status(d, "/metrics", headers, url=f"http://127.0.0.1:{port}") == 403
            for path in ("/health", "/healthz", "/readyz"):
                assert await status(d, path, headers) == 200
            assert await status(d, "/admin/workers", headers | {"x-api-key": "admin"}) == 200
        assert not script.prefills
        for headers in OWN:
            assert (await d.chat(headers=headers)).status == 200, headers
            assert await status(d, "/inspector/", headers) == 200
        async with d.http.post(f"{d.url}/v1/messages", headers=FOREIGN[0]) as response:
            assert (await response.json())["error"]["type"] == "permission_error"


async def test_a_key_is_good_from_anywhere_and_a_listed_page_may_ask_first():
    async with deploy(api=options(LISTED), api_keys=("key",)) as d:
        for headers in FOREIGN:
            assert await status(d, "/v1/models", headers | {"x-api-key": "key"}) == 200
            assert await status(d, "/v1/models", headers) == await status(d, "/metrics", headers) == 401
        preflight = {"Host": "api.example", "Origin": LISTED, "Access-Control-Request-Method": "POST"}
        assert await status(d, "/v1/chat/completions", preflight, "OPTIONS") == 200


@pytest.mark.parametrize(
    ("settings", "allowed", "refused"),
    [
        ({"allow_unauthenticated": True}, {"Host": "router.internal"}, FOREIGN[0]),
        ({"api": options("*")}, FOREIGN[0], {"Host": "router.internal"}),
    ],
)
async def test_each_flag_lifts_only_its_own_check(settings, allowed, refused):
    async with deploy(**settings) as d:
        assert [await status(d, "/v1/models", headers) for headers in (allowed, refused)] == [200, 403]

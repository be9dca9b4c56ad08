"""Keys for clients and operators, and trust between routers and shims."""

import logging
import ssl

import pytest

from support.certificates import Authority
from support.deployment import deploy, until
from support.scripted import fail_at
from support.turns import END
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.security import LinkSecurity


async def status(d, path, key=None):
    async with d.http.get(
        d.url + path, headers={"Authorization": f"Bearer {key}"} if key else None
    ) as response:
        return response.status


async def test_client_and_admin_keys_open_different_doors():
    async with deploy(api_keys=("one", "two"), admin_key="admin") as d:
        d.write(f"Hi{END}")
        for headers in ({"Authorization": "bearer one"}, {"x-api-key": "two"}):
            assert (await d.chat(headers=headers)).status == 200
        for headers in ({}, {"Authorization": "Bearer admin"}, {"Authorization": "one"}, {"x-api-key": "é"}):
            assert (await d.chat(headers=headers)).error["code"] == "invalid_api_key"
        assert [await status(d, "/admin/workers", key) for key in (None, "one", "admin")] == [401, 401, 200]
        assert [await status(d, path) for path in ("/v1/models", "/healthz", "/readyz")] == [401, 200, 200]


async def test_the_admin_api_is_off_without_its_key():
    async with deploy() as d:
        assert await status(d, "/admin/workers", "anything") == 403


async def test_clients_are_served_over_tls(tmp_path):
    authority = Authority(tmp_path)
    async with deploy(tls=authority.issue("127.0.0.1")) as d:
        d.write(f"Hi{END}")
        reply = await d.chat(stream=True, ssl=ssl.create_default_context(cafile=authority.file))
        assert reply.summary == ("", "Hi", [], ["stop"])


@pytest.mark.parametrize(
    "router", ["same", "no secret", "wrong secret", "no certificate", "foreign certificate"]
)
async def test_a_shim_serves_only_a_router_that_it_trusts(tmp_path, router):
    ours, theirs = Authority(tmp_path / "ours"), Authority(tmp_path / "theirs")
    link = {
        "same": LinkSecurity("s", ours.mutual()),
        "no secret": LinkSecurity(None, ours.mutual()),
        "wrong secret": LinkSecurity("t", ours.mutual()),
        "no certificate": LinkSecurity("s"),
        "foreign certificate": LinkSecurity("s", theirs.mutual(trusts=ours)),
    }[router]
    async with deploy(prefill=0, decode=0) as d:
        shim = d.add_shim("plain", security=LinkSecurity("s", ours.mutual()))
        await d.add_router(wait=False, link=link)
        workers = d.fleet.workers
        await until(lambda: workers and "yet" not in workers[shim.address].problem)
        assert workers[shim.address].usable == (router == "same")


async def test_no_key_or_message_text_reaches_a_log(caplog):
    caplog.set_level(logging.DEBUG, "thinkrelay")
    async with deploy(decode=2, api_keys=("private-key",), link=LinkSecurity("private-secret")) as d:
        asked = {
            "messages": [{"role": "user", "content": "private question"}],
            "headers": {"x-api-key": "private-key"},
        }
        d.write(f"A private answer, at some length.{END}", before_step=fail_at(4, wire.OUTCOME_FAILED))
        assert (await d.chat(**asked)).status == 200
        assert (await d.chat(**asked, temperature="private")).status == 400
    assert "failed" in caplog.text and "private" not in caplog.text

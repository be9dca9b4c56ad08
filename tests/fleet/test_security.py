"""Keys for clients and operators, and trust between routers and shims."""

import asyncio
import base64
import logging
import ssl

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from support.certificates import Authority
from support.deployment import deploy, until
from support.processes import free_port
from support.scripted import fail_at
from support.turns import END
from thinkrelay.net.grpc_client import Connection
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.proto.relay_pb2_grpc import RelayServiceStub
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


@pytest.mark.parametrize(("ours", "theirs"), [("s", "t"), ("s", None), (None, "s")])
async def test_with_different_secrets_no_prompt_is_sent_and_the_router_says_why(ours, theirs, caplog):
    async with deploy(prefill=0, decode=0) as d:
        shim = d.add_shim("plain", security=LinkSecurity(theirs))
        await d.add_router(wait=False, link=LinkSecurity(ours))
        assert (await d.chat()).status == 503 and not shim.engine.served
        assert "--link-secret" in d.fleet.workers[shim.address].problem and "--link-secret" in caplog.text


async def test_a_peer_that_would_accept_any_shim_is_not_served():
    careless = LinkSecurity("t").client_context()
    careless.check_hostname, careless.verify_mode = False, ssl.CERT_NONE
    async with deploy(prefill=0, decode=0) as d:
        shim = d.add_shim("plain", security=LinkSecurity("s"))
        await d.add_router(link=LinkSecurity("s"))
        with pytest.raises(OSError):
            await Connection.open(shim.address, careless)


async def test_a_secret_alone_hides_itself_and_the_prompt():
    secret, seen = "a-long-link-secret", bytearray()

    async def copy(reader, writer):
        while data := await reader.read(2**16):
            seen.extend(data)
            writer.write(data)
        writer.close()

    async def tap(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(*shim.address.split(":"))
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)

    async with await asyncio.start_server(tap, "127.0.0.1") as server, deploy(prefill=0, decode=0) as d:
        shim = d.add_shim("plain", security=LinkSecurity(secret))
        tapped = [(f"127.0.0.1:{server.sockets[0].getsockname()[1]}", wire.ROLE_PLAIN)]
        await d.add_router(link=LinkSecurity(secret), workers=tapped)
        script = d.write(f"Hi{END}")
        assert (await d.chat()).summary[1] == "Hi"
    assert len(seen) > 1000
    for hidden in (secret.encode(), base64.b64encode(secret.encode()), script.decodes[0].prompt.tobytes()):
        assert hidden not in seen


async def test_the_health_port_shows_readiness_with_no_certificate_and_takes_no_work():
    address = f"127.0.0.1:{free_port()}"
    async with deploy(prefill=0, decode=0) as d, grpc.aio.insecure_channel(address) as channel:
        shim = d.add_shim("plain", security=LinkSecurity("s"), health_address=address)
        await d.add_router(link=LinkSecurity("s"))
        answers = aiter(HealthStub(channel).Watch(HealthCheckRequest(), timeout=20))
        for down, expected in ((False, HealthCheckResponse.SERVING), (True, HealthCheckResponse.NOT_SERVING)):
            shim.engine.down = down
            while (await anext(answers)).status != expected:
                pass
        assert await RelayServiceStub(channel).Link().code() == grpc.StatusCode.UNIMPLEMENTED


async def test_no_key_or_message_text_reaches_a_log(caplog):
    caplog.set_level(logging.DEBUG, "thinkrelay")
    async with deploy(prefill=0, decode=0) as d:
        link = LinkSecurity("private-secret")
        for role in ("prefill", "decode", "decode"):
            d.add_shim(role, security=link)
        await d.add_router(api_keys=("private-key",), link=link)
        asked = {
            "messages": [{"role": "user", "content": "private question"}],
            "headers": {"x-api-key": "private-key"},
        }
        d.write(f"A private answer, at some length.{END}", before_step=fail_at(4, wire.OUTCOME_FAILED))
        assert (await d.chat(**asked)).status == 200
        assert (await d.chat(**asked, temperature="private")).status == 400
    assert "failed" in caplog.text and "private" not in caplog.text

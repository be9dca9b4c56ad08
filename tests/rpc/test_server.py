"""The gRPC port has what the HTTP port has: keys, TLS, limits, health, drain and room for slow readers."""

import asyncio
import contextlib

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from support.certificates import Authority
from support.deployment import HELLO, deploy, until
from support.processes import free_port
from support.rpc import ask, failure, for_ever, idle, read_all
from support.turns import END, THOUGHT, turn
from thinkrelay.client import AsyncClient, InvalidRequest, Overloaded, Unauthenticated, Unavailable
from thinkrelay.proto.api_pb2_grpc import ChatServiceStub
from thinkrelay.router.limits import Limits
from thinkrelay.router.server import RouterConfig, running_router

SERVING, NOT_SERVING = HealthCheckResponse.SERVING, HealthCheckResponse.NOT_SERVING
SMALL_WINDOW = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]


async def test_every_method_needs_the_key_over_tls_and_health_does_not(tmp_path):
    authority = Authority(tmp_path)
    async with deploy(api_keys=("right",), tls=authority.issue("127.0.0.1")) as d:
        d.write(turn())
        async with AsyncClient(d.grpc_address, api_key="right", tls=authority.file) as client:
            assert (await client.chat(HELLO)).message.reasoning == THOUGHT
            prepared = await client.prepare(HELLO)
        for key in (None, "wrong"):
            async with AsyncClient(d.grpc_address, api_key=key, tls=authority.file) as client:
                for attempt in (client.chat(HELLO), client.prepare(HELLO), client.parser(prepared).feed([1])):
                    with pytest.raises(Unauthenticated):
                        await attempt
        async with AsyncClient(d.grpc_address, api_key="right") as unencrypted:
            with pytest.raises(Unavailable):
                await unencrypted.chat(HELLO)
        trust = grpc.ssl_channel_credentials(authority.file.read_bytes())
        async with grpc.aio.secure_channel(d.grpc_address, trust) as channel:
            assert (await HealthStub(channel).Check(HealthCheckRequest())).status == SERVING


async def test_limits_on_size_and_on_open_requests_which_http_shares():
    async with (
        deploy(limits=Limits(body_bytes=2000, open_requests=1)) as d,
        AsyncClient(d.grpc_address) as client,
    ):
        with pytest.raises(InvalidRequest, match="2000") as raised:
            await client.chat("x" * 2001)
        assert raised.value.status == grpc.StatusCode.RESOURCE_EXHAUSTED
        await until(lambda: idle(d))

        d.write(turn(), pause=60)
        async with client.stream(HELLO):
            await until(d.busy)
            with pytest.raises(Overloaded) as raised:
                await client.chat(HELLO)
            assert (raised.value.code, raised.value.retry_after) == ("too_many_requests", 1)
            assert (await d.chat()).status == 429
        await until(lambda: idle(d))


async def test_health_follows_the_fleet_and_the_parser_needs_none():
    async with deploy() as d, grpc.aio.insecure_channel(d.grpc_address) as channel:
        health = HealthStub(channel)
        watch = health.Watch(HealthCheckRequest(service="thinkrelay.v1.ChatService"))
        assert (await watch.read()).status == SERVING
        await d.pool("decode")[0].kill()
        assert (await watch.read()).status == NOT_SERVING
        for service, status in {"": NOT_SERVING, "thinkrelay.v1.ParserService": SERVING}.items():
            assert (await health.Check(HealthCheckRequest(service=service))).status == status
        assert (
            await failure(health.Check(HealthCheckRequest(service="x")))
        ).status == grpc.StatusCode.NOT_FOUND


@pytest.mark.parametrize("outlasts", [False, True])
async def test_a_draining_router_refuses_new_calls_and_ends_open_ones_properly(outlasts):
    release = asyncio.Event()

    async def held(engine, position):
        if position == 5:
            await release.wait()

    async with deploy() as d, contextlib.AsyncExitStack() as router:
        d.write(turn(), before_step=held)
        port = free_port()
        timeout = 0.2 if outlasts else 60
        config = RouterConfig([d.model_config()], port=free_port(), grpc_port=port, drain_timeout=timeout)
        services = await router.enter_async_context(running_router(config))
        await until(lambda: services.ready)
        async with (
            AsyncClient(f"127.0.0.1:{port}") as client,
            grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel,
        ):
            watch, stream = HealthStub(channel).Watch(HealthCheckRequest()), client.stream(HELLO)
            await asyncio.gather(anext(aiter(watch)), anext(stream))
            stopped = asyncio.create_task(router.aclose())
            assert [change.status for change in await read_all(watch)] == [NOT_SERVING]
            with pytest.raises(Unavailable):
                await client.chat(HELLO)
            if outlasts:
                with pytest.raises(Unavailable, match="shutting down"):
                    await stream.answer()
            else:
                release.set()
                assert (await stream.answer()).message.reasoning == THOUGHT
            await stopped


async def test_a_port_that_is_taken_is_an_error(d):
    port = int(d.grpc_address.rpartition(":")[2])
    with pytest.raises(OSError, match=f"cannot listen on {d.grpc_address}"):
        async with running_router(
            RouterConfig([d.model_config(workers=[])], port=free_port(), grpc_port=port)
        ):
            pass


async def test_a_slow_reader_holds_up_no_one_loses_nothing_and_gets_few_messages(d, client):
    async with grpc.aio.insecure_channel(d.grpc_address, SMALL_WINDOW) as channel:
        script = d.write(" word" * 20_000 + END, step_tokens=50)
        stalled = ChatServiceStub(channel).Chat(ask(sampling={"top_logprobs": 0}))
        await until(lambda: script.decodes and not d.busy())
        d.write(turn())
        assert (await client.chat(HELLO)).message.reasoning == THOUGHT
        (generation,) = [one.generation for one in d.router.admission._open if one.generation.running]
        assert generation.usage.completion_tokens < 20_000, "the rest waits as ids"
        responses = await read_all(stalled)
    assert "".join(event.content for response in responses for event in response.events) == " word" * 20_000
    assert len(responses) < 20_000 / 50 / 2


async def test_a_reader_that_stays_stalled_is_dropped():
    async def then_think_for_ever(engine, position):
        if position >= 15_000:
            await for_ever(engine, position)

    async with (
        deploy(limits=Limits(reader_timeout=1)) as d,
        grpc.aio.insecure_channel(d.grpc_address, SMALL_WINDOW) as channel,
    ):
        script = d.write(" word" * 20_000, step_tokens=50, before_step=then_think_for_ever)
        stalled = ChatServiceStub(channel).Chat(ask(sampling={"top_logprobs": 0}))
        await until(lambda: script.decodes and idle(d))
        assert (await failure(stalled)).code == "slow_reader"

        silent = channel.stream_stream("/thinkrelay.v1.ChatService/Chat")()
        assert (await failure(silent)).code == "request_timeout"

"""Our gRPC client against grpcio's server, and against frames that it does not send."""

import asyncio
import contextlib
import random
import socket

import grpc
import hpack
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from hyperframe.frame import ContinuationFrame, DataFrame, HeadersFrame, SettingsFrame, WindowUpdateFrame

from support.deployment import until
from thinkrelay.net.grpc_client import MOST_CALLS, Connection, Status

OK = grpc.StatusCode.OK
GRPC_RESPONSE = {":status": "200", "content-type": "application/grpc"}


class Service:
    def __init__(self):
        self.running = 0
        self.may_finish = asyncio.Event()

    async def echo(self, messages, context):
        async for message in messages:
            if message == b"refuse":
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "100% refusé")
            if message.startswith(b"quote"):
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, message.decode())
            yield message

    async def twice(self, message, context):
        self.running += 1
        try:
            yield message
            await self.may_finish.wait()
            yield message
        finally:
            self.running -= 1


@contextlib.asynccontextmanager
async def serving(kind=Connection, **options):
    service = Service()
    methods = {
        "Echo": grpc.stream_stream_rpc_method_handler(service.echo),
        "Twice": grpc.unary_stream_rpc_method_handler(service.twice),
    }
    service.server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler("test", methods)],
        options=[(f"grpc.{name}", value) for name, value in options.items()],
    )
    port = service.server.add_insecure_port("127.0.0.1:0")
    await service.server.start()
    connection = await kind.open(f"127.0.0.1:{port}")
    try:
        yield service, connection
    finally:
        connection.close()
        await service.server.stop(0)


@contextlib.asynccontextmanager
async def bare_peer(settings=None):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        opening = asyncio.create_task(Connection.open(f"127.0.0.1:{listener.getsockname()[1]}"))
        peer, _ = await asyncio.get_running_loop().sock_accept(listener)
    with peer:
        peer.send(SettingsFrame(0, settings).serialize())
        with contextlib.closing(await opening) as connection:
            yield peer, connection


def headers(call, fields, *flags):
    return HeadersFrame(call.id, hpack.Encoder().encode(fields), flags=flags).serialize()


def start(connection, method, message=None):
    received = []
    return connection.call(f"/test/{method}", [], received.append, message), received


class ByteByByte(Connection):
    def data_received(self, data):
        for position in range(len(data)):
            super().data_received(data[position : position + 1])


@pytest.mark.parametrize(("kind", "largest"), [(Connection, 3_000_000), (ByteByByte, 20_000)])
async def test_messages_of_any_size_come_back_whole_and_past_every_window(kind, largest):
    dice = random.Random(0)
    messages = [dice.randbytes(dice.choice([0, 1, 300, largest])) for _ in range(60)]
    async with serving(kind) as (_, connection):
        call, received = start(connection, "Echo")
        for message in messages:
            connection.send(call, message)
        await until(lambda: len(received) == len(messages), 60)
    assert received == messages


async def test_calls_share_a_connection_and_its_window_without_mixing():
    dice = random.Random(1)
    async with serving() as (service, connection):
        service.may_finish.set()
        for _ in range(3):
            messages = [dice.randbytes(dice.choice([0, 5, 400_000])) for _ in range(MOST_CALLS)]
            calls = [start(connection, "Twice", message) for message in messages]
            assert not connection.has_room
            for (call, received), message in zip(calls, messages, strict=True):
                assert ((await call.ended).code, received) == (OK, [message] * 2)
            assert connection.has_room


async def test_the_servers_limit_on_calls_is_kept():
    async with serving(max_concurrent_streams=2) as (_, connection):
        start(connection, "Twice", b"")
        assert connection.has_room
        start(connection, "Twice", b"")
        assert not connection.has_room


async def test_the_servers_errors_are_the_status():
    async with serving() as (_, connection):
        call, _ = start(connection, "Echo")
        connection.send(call, b"refuse")
        assert await call.ended == Status(grpc.StatusCode.INVALID_ARGUMENT, "100% refusé")
        unknown, _ = start(connection, "Nonesuch", bytes(3_000_000))
        assert (await unknown.ended).code == grpc.StatusCode.UNIMPLEMENTED


async def test_a_cancel_or_a_failing_receiver_frees_the_server_and_harms_no_other_call():
    async with serving() as (service, connection):
        (cancelled, _), (kept, received) = start(connection, "Twice", b"a"), start(connection, "Twice", b"b")
        await until(lambda: service.running == 2)
        connection.cancel(cancelled)
        with pytest.raises(ZeroDivisionError):
            await connection.call("/test/Twice", [], lambda _: 1 / 0, b"c").ended
        await until(lambda: service.running == 1)
        service.may_finish.set()
        assert ((await kept.ended).code, received) == (OK, [b"b", b"b"])


async def test_a_server_that_drains_finishes_its_calls_and_gets_no_more():
    async with serving() as (service, connection):
        call, received = start(connection, "Twice", b"a")
        await until(lambda: received)
        stopping = asyncio.create_task(service.server.stop(60))
        await until(lambda: not connection.has_room)
        service.may_finish.set()
        assert ((await call.ended).code, received) == (OK, [b"a", b"a"])
        await stopping


async def test_a_server_that_stops_ends_its_calls():
    async with serving() as (service, connection):
        call, received = start(connection, "Echo")
        connection.send(call, b"hello")
        await until(lambda: received)
        await service.server.stop(0)
        assert (await call.ended).code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
        connection.send(call, b"dropped without an error")
        assert received == [b"hello"]


async def test_a_server_of_another_protocol_is_an_error():
    async with TestServer(web.Application()) as server:
        with pytest.raises(ConnectionError):
            await Connection.open(f"127.0.0.1:{server.port}")


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
async def test_a_server_may_compress(compression):
    async with serving(default_compression_algorithm=compression.value) as (_, connection):
        call, received = start(connection, "Twice", bytes(1000))
        await until(lambda: received or call.ended.done())
        assert received == [bytes(1000)]


async def test_an_error_that_quotes_a_long_prompt_harms_no_other_call():
    async with serving() as (service, connection):
        kept, _ = start(connection, "Twice", b"a")
        quote = "quote" + "12345, " * 300_000 + "6"
        refused, _ = start(connection, "Echo", quote.encode())
        code, details, _ = await refused.ended
        assert (code, len(details)) == (grpc.StatusCode.INVALID_ARGUMENT, len(quote))
        service.may_finish.set()
        assert (await kept.ended).code == OK


@pytest.mark.parametrize(
    ("fields", "body", "code", "messages"),
    [
        ({":status": "503"}, b"no healthy upstream", grpc.StatusCode.UNAVAILABLE, []),
        ({":status": "500", "content-type": "text/html"}, bytes(5), grpc.StatusCode.UNKNOWN, []),
        ({":status": "200", "content-type": "text/html"}, bytes(5), grpc.StatusCode.UNKNOWN, []),
        (GRPC_RESPONSE, bytes(5), grpc.StatusCode.UNKNOWN, [b""]),
    ],
)
async def test_an_answer_without_trailers_ends_the_call(fields, body, code, messages):
    async with bare_peer() as (peer, connection):
        call, received = start(connection, "Twice", b"")
        last = DataFrame(call.id, body, flags=["END_STREAM", "PADDED"], pad_length=3)
        peer.send(headers(call, fields, "END_HEADERS") + last.serialize())
        await until(call.ended.done)
        assert (call.ended.result().code, received, connection.has_room) == (code, messages, True)


async def test_a_message_can_be_sent_while_headers_are_half_read():
    async with bare_peer() as (_, connection):
        call, _ = start(connection, "Echo")
        connection.data_received(WindowUpdateFrame(0, 10**6).serialize())
        connection.data_received(headers(call, GRPC_RESPONSE | {"grpc-status": "0"}, "END_STREAM"))
        connection.send(call, bytes(100_000))
        connection.data_received(ContinuationFrame(call.id, flags=["END_HEADERS"]).serialize())
        assert (await call.ended).code == OK


async def test_a_server_that_takes_no_calls_is_an_error():
    with pytest.raises(ConnectionError, match="no calls"):
        async with bare_peer({SettingsFrame.MAX_CONCURRENT_STREAMS: 0}):
            pass

"""Our gRPC client against grpcio's server."""

import asyncio
import random

import grpc
import pytest

from support.deployment import until
from thinkrelay.relay.grpc_stream import GrpcStream


async def echo(messages, context):
    async for message in messages:
        if message == b"refuse":
            await context.abort(grpc.StatusCode.INTERNAL, "100% refusé")
        yield message


@pytest.fixture
async def server():
    handlers = grpc.method_handlers_generic_handler(
        "test", {"Echo": grpc.stream_stream_rpc_method_handler(echo)}
    )
    server = grpc.aio.server(handlers=[handlers])
    server.port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    yield server
    await server.stop(0)


async def connect(server, kind=GrpcStream):
    headers, received = [(":scheme", "http"), (":authority", "test"), (":path", "/test/Echo")], []
    loop = asyncio.get_running_loop()
    _, stream = await loop.create_connection(lambda: kind(headers, received.append), "127.0.0.1", server.port)
    return stream, received


class ByteByByte(GrpcStream):
    def data_received(self, data):
        for position in range(len(data)):
            super().data_received(data[position : position + 1])


@pytest.mark.parametrize(("kind", "largest"), [(GrpcStream, 3_000_000), (ByteByByte, 20_000)])
async def test_messages_of_any_size_come_back_whole_and_past_every_window(server, kind, largest):
    dice = random.Random(0)
    messages = [dice.randbytes(dice.choice([0, 1, 300, largest])) for _ in range(60)]
    stream, received = await connect(server, kind)
    for message in messages:
        stream.send(message)
    await until(lambda: len(received) == len(messages), 60)
    stream.end("done")
    assert received == messages


async def test_the_servers_error_is_the_reason(server):
    stream, _ = await connect(server)
    stream.send(b"refuse")
    assert await stream.ended == "100% refusé"


async def test_a_server_that_stops_ends_the_stream(server):
    stream, received = await connect(server)
    stream.send(b"hello")
    await until(lambda: received)
    await server.stop(0)
    await stream.ended
    stream.send(b"dropped without an error")
    assert received == [b"hello"]

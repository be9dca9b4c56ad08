"""What reading one streamed message costs in each of Python's gRPC clients.

A link is one stream with a frame every 2 ms. An engine is 128 streams with a message each every 40 ms.
"""

import asyncio
import subprocess
import sys
import threading
import time

import grpc
import grpclib.client
import grpclib.encoding.base
import uvloop

from support.processes import free_port
from thinkrelay.net.grpc_client import Connection

METHOD = "/bench/Stream"
SHAPES = {"a link": (1, 0.002, 2000), "an engine": (128, 0.04, 100)}  # streams, seconds a step, steps


async def serve(port):
    async def stream(request, context):
        _, step, steps = SHAPES[request.decode()]
        for _ in range(steps):
            yield bytes(48)
            await asyncio.sleep(step - time.monotonic() % step)

    handlers = grpc.method_handlers_generic_handler(
        "bench", {"Stream": grpc.unary_stream_rpc_method_handler(stream)}
    )
    server = grpc.aio.server(handlers=[handlers])
    server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    print(flush=True)
    await server.wait_for_termination()


async def grpcio_asyncio(port, shape):
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:

        async def read():
            return len([message async for message in channel.unary_stream(METHOD)(shape.encode())])

        return sum(await asyncio.gather(*(read() for _ in range(SHAPES[shape][0]))))


async def grpcio_threads(port, shape):
    loop, messages, finished = asyncio.get_running_loop(), [], asyncio.Semaphore(0)
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("SingleThreadedUnaryStream", 1)]) as channel:

        def read():
            for message in channel.unary_stream(METHOD)(shape.encode()):
                loop.call_soon_threadsafe(messages.append, message)
            loop.call_soon_threadsafe(finished.release)

        for _ in range(SHAPES[shape][0]):
            threading.Thread(target=read).start()
        for _ in range(SHAPES[shape][0]):
            await finished.acquire()
    return len(messages)


class Bytes(grpclib.encoding.base.CodecBase):
    __content_subtype__ = "proto"

    def encode(self, message, message_type):
        return message

    def decode(self, data, message_type):
        return data


async def with_grpclib(port, shape):
    async with grpclib.client.Channel("127.0.0.1", port, codec=Bytes()) as channel:
        method = grpclib.client.UnaryStreamMethod(channel, METHOD, bytes, bytes)
        return sum(map(len, await asyncio.gather(*(method(shape.encode()) for _ in range(SHAPES[shape][0])))))


async def own(port, shape):
    connection, messages = await Connection.open(f"127.0.0.1:{port}"), []
    calls = [connection.call(METHOD, [], messages.append, shape.encode()) for _ in range(SHAPES[shape][0])]
    await asyncio.gather(*(call.ended for call in calls))
    connection.close()
    return len(messages)


CLIENTS = {
    "grpcio, asyncio": grpcio_asyncio,
    "grpcio, threads": grpcio_threads,
    "grpclib": with_grpclib,
    "ours": own,
}


async def main(port):
    for shape, (streams, _, steps) in SHAPES.items():
        for name, client in CLIENTS.items():
            began = time.process_time()
            assert await client(port, shape) == streams * steps
            cost = (time.process_time() - began) / streams / steps * 1e6
            print(f"{shape:10} {name:16} {cost:6.1f} µs a message", flush=True)


if __name__ == "__main__" and sys.argv[1:]:
    uvloop.run(serve(sys.argv[1]))
elif __name__ == "__main__":
    port = free_port()
    with subprocess.Popen([sys.executable, __file__, str(port)], stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            uvloop.run(main(port))
        finally:
            server.kill()

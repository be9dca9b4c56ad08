"""A link to a shim on which a test can change what the router sends."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc

from thinkrelay.proto import relay_pb2_grpc


class Tamperer(relay_pb2_grpc.RelayServiceServicer):
    """Stands before a shim, and lets `change` edit each leg's start on its way there."""

    def __init__(self, shim_port):
        self.change = lambda start: None
        self._channel = grpc.insecure_channel(
            f"127.0.0.1:{shim_port}", [("grpc.max_reconnect_backoff_ms", 200)]
        )
        self._server = grpc.server(ThreadPoolExecutor(4))
        relay_pb2_grpc.add_RelayServiceServicer_to_server(self, self._server)
        self.port = self._server.add_insecure_port("127.0.0.1:0")
        self._server.start()

    def Link(self, frames, context):
        def changed():
            with contextlib.suppress(grpc.RpcError):
                for frame in frames:
                    for start in frame.starts:
                        self.change(start)
                    yield frame

        with contextlib.suppress(grpc.RpcError):
            yield from relay_pb2_grpc.RelayServiceStub(self._channel).Link(changed())

    def close(self):
        self._server.stop(None).wait()
        self._channel.close()

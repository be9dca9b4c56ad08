"""What the blocking and the asyncio client share: a channel, its stubs, and each call's settings."""

from collections import deque
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import grpc

from thinkrelay.client.answers import Answer, Collector
from thinkrelay.client.errors import ThinkRelayError, closed_early, from_rpc
from thinkrelay.client.events import Event
from thinkrelay.client.requests import Messages, Options, chat_request
from thinkrelay.proto import api_pb2 as api
from thinkrelay.proto import api_pb2_grpc

# True trusts the system's authorities, and a path names the PEM file of another.
Tls = bool | str | Path | grpc.ChannelCredentials

_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.lb_policy_name", "round_robin"),  # where one name stands for several routers
    ("grpc.max_reconnect_backoff_ms", 2000),
    # A router that is frozen or cut off sends no reset.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
]


class Connection:
    def __init__(
        self, library: ModuleType, address: str, api_key: str | None, tls: Tls, timeout: float | None
    ) -> None:
        """`library` is `grpc` or `grpc.aio`."""
        if address.startswith(("http://", "https://", "grpc://")):
            raise ValueError(f"the address must be HOST:PORT of the router's --grpc-port, not {address!r}")
        if not tls:
            self.channel = library.insecure_channel(address, _OPTIONS)
        else:
            if not isinstance(tls, grpc.ChannelCredentials):
                tls = grpc.ssl_channel_credentials(None if tls is True else Path(tls).read_bytes())
            self.channel = library.secure_channel(address, tls, _OPTIONS)
        stubs: Any = api_pb2_grpc
        self._chat, self._parser = stubs.ChatServiceStub(self.channel), stubs.ParserServiceStub(self.channel)
        self._key = {"authorization": f"Bearer {api_key}"} if api_key else {}
        self._timeout = timeout

    def chat(self, messages: Messages, options: Options, whole: bool) -> Any:
        request = chat_request(messages, options)
        request.whole = whole
        return self._chat.Chat(request, **self._settings(options))

    def prepare(self, messages: Messages, options: Options) -> Any:
        request = api.PrepareRequest(request=chat_request(messages, options))
        return self._parser.Prepare(request, **self._settings(options))

    def parse(self, requests: object, timeout: float | None, metadata: Mapping[str, str] | None) -> Any:
        return self._parser.Parse(requests, **self._settings({"timeout": timeout, "metadata": metadata}))

    def _settings(self, options: Options) -> dict[str, Any]:
        timeout, metadata = options.get("timeout"), options.get("metadata")
        headers = self._key | {name.lower(): value for name, value in (metadata or {}).items()}
        return {"timeout": self._timeout if timeout is None else timeout, "metadata": tuple(headers.items())}


class Receiver:
    """A streaming call, whose responses are collected as they are read."""

    def __init__(self, call: Any) -> None:
        self._call = call
        self._collector = Collector()
        self._unread: deque[Event] = deque()
        self._error: ThinkRelayError | None = None
        self._closed = False

    def close(self) -> None:
        """Cancels the call if it is still running, which frees the engines."""
        self._closed = True
        self._call.cancel()

    def _fail(self, failure: grpc.RpcError) -> ThinkRelayError:
        self._error = from_rpc(failure, self._collector.answer())
        self.close()
        return self._error

    def _require_open(self) -> None:
        if self._closed:
            self._whole()
            raise ValueError("the call has ended")

    def _whole(self) -> Answer:
        if self._error:
            raise self._error
        if not self._collector.complete:
            raise closed_early(self._collector.answer())
        return self._collector.answer()

"""The client end of gRPC streams, read on the event loop itself.

grpcio passes each message through its own threads, which costs more than all the tokens in it
(`benchmarks/grpc_clients.py`). Here h2 speaks HTTP/2, but the frames that come with every message are
kept from it: DATA and WINDOW_UPDATE, which are counted straight in its windows.
"""

import asyncio
import ssl
import struct
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import h2.config
import h2.connection
import h2.events
import h2.exceptions
from grpc import StatusCode
from h2.errors import ErrorCodes
from h2.settings import SettingCodes
from hyperframe.frame import DataFrame, GoAwayFrame, WindowUpdateFrame

MOST_CALLS = 128  # A connection carries no more, since h2 walks them all to open another.
_LAST_STREAM = 2**31 - 3
_WINDOW = 2**24
_SETTINGS: dict[SettingCodes | int, int] = {
    SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW,
    # An error may quote a whole prompt. Headers past these limits, in 64 frames, cost the connection.
    SettingCodes.MAX_HEADER_LIST_SIZE: 2**24,
    SettingCodes.MAX_FRAME_SIZE: 2**18,
}
_FRAME_HEADER = struct.Struct(">BHBBI")  # It holds a length in two parts, type, flags and stream.
_END_STREAM, _PADDED = 0x1, 0x8
_MESSAGE_HEADER = struct.Struct(">?I")  # It holds a compression flag and a length.
_GZIP_OR_DEFLATE = 32 + zlib.MAX_WBITS  # grpcio's server, if set to compress, does so unasked.
_CODES = {str(code.value[0]): code for code in StatusCode}
_PROXY_UNAVAILABLE = ("429", "502", "503", "504")
# The headers sent are our own, and of those received only the status is read.
_CONFIG = h2.config.H2Configuration(
    header_encoding="latin-1",
    validate_outbound_headers=False,
    normalize_outbound_headers=False,
    validate_inbound_headers=False,
    normalize_inbound_headers=False,
)


class Status(NamedTuple):
    code: StatusCode
    details: str
    unseen: bool = False  # The peer says that it never began the call.


class Stream:
    """One gRPC call. If `receive` raises, the call is cancelled and `ended` has the exception."""

    __slots__ = ("ended", "id", "last_sent", "partial", "receive", "unacknowledged", "unsent")

    def __init__(self, id: int, receive: Callable[[bytes], None]) -> None:
        self.id, self.receive = id, receive
        self.ended: asyncio.Future[Status] = asyncio.get_running_loop().create_future()
        self.partial = bytearray()
        self.unsent: deque[memoryview] = deque()
        self.unacknowledged = 0
        self.last_sent = False


class Connection(asyncio.Protocol):
    def __init__(self, scheme: str, authority: str) -> None:
        self._origin = [(":method", "POST"), (":scheme", scheme), (":authority", authority)]
        self._http = h2.connection.H2Connection(_CONFIG)
        self._calls: dict[int, Stream] = {}
        self._sending: dict[int, Stream] = {}
        self._frames = bytearray()
        self._unacknowledged = 0
        self._greeted = asyncio.Event()
        self._failure = ""
        self.retired = False  # It takes no new call.
        self.after_read: Callable[[], None] = lambda: None  # All messages of one read have been received.

    @classmethod
    async def open(
        cls, address: str, tls: ssl.SSLContext | None = None, server_name: str | None = None
    ) -> "Connection":
        """Connect, and return once the server has stated its limits. Raises `OSError`."""
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname or "", parts.port or 0
        _, connection = await asyncio.get_running_loop().create_connection(
            lambda: cls("https" if tls else "http", address),
            host,
            port,
            ssl=tls,
            server_hostname=(server_name or host) if tls else None,
        )
        try:
            await connection._greeted.wait()
        except BaseException:
            connection.close()
            raise
        if not connection.has_room:
            connection.close("the peer takes no calls")
            raise ConnectionError(connection._failure)
        return connection

    @property
    def has_room(self) -> bool:
        most = min(MOST_CALLS, self._http.remote_settings.max_concurrent_streams)
        return not self.retired and len(self._calls) < most

    def call(
        self,
        path: str,
        metadata: Iterable[tuple[str, str]],
        receive: Callable[[bytes], None],
        only_message: bytes | None = None,
    ) -> Stream:
        """Begin a call, if the connection `has_room`. Without `only_message` it stays open for `send`."""
        call = Stream(self._http.get_next_available_stream_id(), receive)
        grpc = [(":path", path), ("te", "trailers"), ("content-type", "application/grpc")]
        self._http.send_headers(call.id, [*self._origin, *grpc, *metadata])
        self._calls[call.id] = call
        self.retired = call.id >= _LAST_STREAM
        if only_message is None:
            self._write()
        else:
            call.last_sent = True
            self.send(call, only_message)
        return call

    def send(self, call: Stream, message: bytes) -> None:
        if call.id in self._calls:
            call.unsent.append(memoryview(_MESSAGE_HEADER.pack(False, len(message)) + message))
            self._sending[call.id] = call
            self._write()

    def cancel(self, call: Stream) -> None:
        self._end(call.id, Status(StatusCode.CANCELLED, "cancelled"))
        self._write()

    def close(self, why: str = "the connection was closed") -> None:
        self.retired, self._failure = True, self._failure or why
        self._transport.abort()
        self._greeted.set()
        for id in list(self._calls):
            self._end(id, Status(StatusCode.UNAVAILABLE, self._failure))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport: asyncio.Transport = transport  # type: ignore[assignment]
        self._http.initiate_connection()
        self._http.update_settings(_SETTINGS)
        self._http.increment_flow_control_window(_WINDOW)
        self._write()

    def connection_lost(self, error: Exception | None) -> None:
        self.close(str(error or "the connection was closed"))

    def data_received(self, data: bytes) -> None:
        frames, start = self._frames, 0
        frames += data
        while (body := start + _FRAME_HEADER.size) <= len(frames):
            high, low, kind, flags, stream = _FRAME_HEADER.unpack_from(frames, start)
            if (end := body + (high << 16 | low)) > len(frames):
                break
            if kind == DataFrame.type:
                self._unacknowledged += end - body
                if call := self._calls.get(stream):
                    self._read_data(call, flags, frames[body:end])
            elif kind == WindowUpdateFrame.type:
                if owner := self._http.streams.get(stream) if stream else self._http:
                    owner.outbound_flow_control_window += int.from_bytes(frames[body:end])
                if self._sending:
                    self._write()
            elif kind == GoAwayFrame.type:  # h2 would refuse the rest of the calls that may still finish.
                self._retire(last_served=int.from_bytes(frames[body : body + 4]))
            else:
                self._read_control_frame(bytes(frames[start:end]))
            start = end
        del frames[:start]
        self.after_read()
        if self._unacknowledged > _WINDOW // 2:
            self._acknowledge(0, self._unacknowledged)
            self._unacknowledged = 0

    def _read_data(self, call: Stream, flags: int, data: bytearray) -> None:
        call.unacknowledged += len(data)
        partial = call.partial
        partial += data[1 : len(data) - data[0]] if flags & _PADDED else data
        while len(partial) >= _MESSAGE_HEADER.size:
            compressed, length = _MESSAGE_HEADER.unpack_from(partial)
            if (end := _MESSAGE_HEADER.size + length) > len(partial):
                break
            message = bytes(partial[_MESSAGE_HEADER.size : end])
            del partial[:end]
            try:
                call.receive(zlib.decompress(message, _GZIP_OR_DEFLATE) if compressed else message)
            except Exception as error:
                self._end(call.id, error)
                self._write()
        if call.unacknowledged > _WINDOW // 2 and call.id in self._calls:
            self._acknowledge(call.id, call.unacknowledged)
            call.unacknowledged = 0
        if flags & _END_STREAM:
            self._end(call.id, Status(StatusCode.UNKNOWN, "the peer ended the call without a status"))
            self._write()

    def _acknowledge(self, stream: int, size: int) -> None:
        if not self._failure:
            self._transport.write(WindowUpdateFrame(stream, size).serialize())

    def _read_control_frame(self, frame: bytes) -> None:
        try:
            events = self._http.receive_data(frame)
        except h2.exceptions.ProtocolError as error:
            return self.close(f"the peer does not speak gRPC ({error})")
        for event in events:
            if isinstance(event, h2.events.ResponseReceived | h2.events.TrailersReceived):
                headers = {str(name): str(value) for name, value in event.headers}
                if event.stream_ended or not _is_grpc(headers):
                    self._end(event.stream_id, _status(headers))
            elif isinstance(event, h2.events.StreamReset):
                unseen = event.error_code == ErrorCodes.REFUSED_STREAM
                self._end(
                    event.stream_id, Status(StatusCode.UNAVAILABLE, "the peer dropped the call", unseen)
                )
            elif isinstance(event, h2.events.RemoteSettingsChanged):
                self._greeted.set()
        return self._write()

    def _retire(self, last_served: int) -> None:
        self.retired = True
        for id in [id for id in self._calls if id > last_served]:
            self._end(id, Status(StatusCode.UNAVAILABLE, "the peer is shutting down", unseen=True))
        self._write()

    def _end(self, id: int, result: Status | Exception) -> None:
        if not (call := self._calls.pop(id, None)):
            return
        self._sending.pop(id, None)
        call.partial.clear()
        if not self._failure and (stream := self._http.streams.get(id)) and not stream.closed:
            self._http.reset_stream(id, ErrorCodes.CANCEL)
        if call.ended.done():  # It was cancelled with the task that awaited it.
            return
        if isinstance(result, Status):
            call.ended.set_result(result)
        else:
            call.ended.set_exception(result)

    def _write(self) -> None:
        if self._failure:
            return
        pieces: list[bytes | memoryview] = [self._http.data_to_send()]
        for id, call in list(self._sending.items()):
            pieces += self._data_frames(call)
            if not call.unsent:
                del self._sending[id]
                if call.last_sent:
                    self._http.end_stream(id)
        if data := b"".join([*pieces, self._http.data_to_send()]):
            self._transport.write(data)
        if self.retired and not self._calls:
            self.close("the peer is shutting down")

    def _data_frames(self, call: Stream) -> Iterator[bytes | memoryview]:
        """Frame as much of the call's messages as the peer has room for. h2 would copy them five times."""
        http, unsent = self._http, call.unsent
        while unsent and (window := http.local_flow_control_window(call.id)) > 0:
            message = unsent.popleft()
            size = min(len(message), window, http.max_outbound_frame_size)
            if size < len(message):
                unsent.appendleft(message[size:])
            http.outbound_flow_control_window -= size
            http.streams[call.id].outbound_flow_control_window -= size
            yield _FRAME_HEADER.pack(size >> 16, size & 0xFFFF, DataFrame.type, 0, call.id)
            yield message[:size]


def _is_grpc(headers: dict[str, str]) -> bool:
    return headers.get(":status") == "200" and headers.get("content-type", "").startswith("application/grpc")


def _status(headers: dict[str, str]) -> Status:
    if "grpc-status" not in headers:
        status = headers.get(":status")
        code = StatusCode.UNAVAILABLE if status in _PROXY_UNAVAILABLE else StatusCode.UNKNOWN
        return Status(code, f"the peer answered with HTTP status {status}")
    code = _CODES.get(headers["grpc-status"], StatusCode.UNKNOWN)
    return Status(code, unquote(headers.get("grpc-message", "")))

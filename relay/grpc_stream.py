"""The client end of one gRPC stream, read on the event loop itself.

grpcio passes each message through its own threads, which costs more than all the tokens in it
(`benchmarks/grpc_clients.py`). Here h2 speaks HTTP/2, and only incoming DATA frames go past it.
"""

import asyncio
import struct
from collections.abc import Callable
from urllib.parse import unquote

import h2.config
import h2.connection
import h2.events
import h2.exceptions
from h2.settings import SettingCodes
from hyperframe.frame import WindowUpdateFrame

_STREAM = 1
_WINDOW = 2**24
_FRAME_HEADER = struct.Struct(">BHBBI")  # the length's high byte and low two, type, flags, stream
_DATA, _PADDED = 0, 0x8
_MESSAGE_HEADER = struct.Struct(">?I")  # compressed, length


class GrpcStream(asyncio.Protocol):
    def __init__(self, headers: list[tuple[str, str]], receive: Callable[[bytes], None]) -> None:
        """`headers` holds the scheme, authority, path and metadata."""
        self._headers, self._receive = headers, receive
        self._http = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="latin-1"))
        self._frames, self._messages, self._unsent = bytearray(), bytearray(), bytearray()
        self._unacknowledged = 0
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()  # with the reason

    def send(self, message: bytes) -> None:
        if not self.ended.done():
            self._unsent += _MESSAGE_HEADER.pack(False, len(message)) + message
            self._write()

    def end(self, why: str) -> None:
        if not self.ended.done():
            self.ended.set_result(why)
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport: asyncio.Transport = transport  # type: ignore[assignment]
        self._http.initiate_connection()
        self._http.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW})
        self._http.increment_flow_control_window(_WINDOW)
        grpc = [("te", "trailers"), ("content-type", "application/grpc")]
        self._http.send_headers(_STREAM, [(":method", "POST"), *self._headers, *grpc])
        self._write()

    def connection_lost(self, error: Exception | None) -> None:
        self.end(str(error or "the connection was closed"))

    def data_received(self, data: bytes) -> None:
        frames, start = self._frames, 0
        frames += data
        while (body := start + _FRAME_HEADER.size) <= len(frames):
            high, low, kind, flags, _ = _FRAME_HEADER.unpack_from(frames, start)
            if (end := body + (high << 16 | low)) > len(frames):
                break
            if kind != _DATA:
                self._read_control_frame(bytes(frames[start:end]))
            else:
                self._messages += (
                    frames[body + 1 : end - frames[body]] if flags & _PADDED else frames[body:end]
                )
                self._unacknowledged += end - body
            start = end
        del frames[:start]
        self._read_messages()
        if self._unacknowledged > _WINDOW // 2 and not self.ended.done():
            for stream in (0, _STREAM):
                self._transport.write(WindowUpdateFrame(stream, self._unacknowledged).serialize())
            self._unacknowledged = 0

    def _read_messages(self) -> None:
        messages = self._messages
        while len(messages) >= _MESSAGE_HEADER.size:
            end = _MESSAGE_HEADER.size + _MESSAGE_HEADER.unpack_from(messages)[1]
            if end > len(messages):
                return
            message = bytes(messages[_MESSAGE_HEADER.size : end])
            del messages[:end]
            self._receive(message)

    def _read_control_frame(self, frame: bytes) -> None:
        try:
            events = self._http.receive_data(frame)
        except h2.exceptions.ProtocolError as error:
            return self.end(f"the peer does not speak gRPC ({error})")
        for event in events:
            if isinstance(event, h2.events.ResponseReceived | h2.events.TrailersReceived):
                headers = {str(name): str(value) for name, value in event.headers}
                if event.stream_ended:
                    self.end(unquote(headers.get("grpc-message", "")) or "the peer ended the stream")
            elif isinstance(event, h2.events.StreamReset | h2.events.ConnectionTerminated):
                self.end("the peer is shutting down")
        return self._write()

    def _write(self) -> None:
        if self.ended.done():
            return
        http, unsent = self._http, self._unsent
        while (
            unsent
            and (room := min(http.local_flow_control_window(_STREAM), http.max_outbound_frame_size)) > 0
        ):
            http.send_data(_STREAM, bytes(unsent[:room]))
            del unsent[:room]
        if data := http.data_to_send():
            self._transport.write(data)

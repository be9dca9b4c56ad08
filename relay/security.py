"""How a router and a shim trust each other: a shared secret, mutual TLS, or both."""

import base64
import hmac
import ssl
from dataclasses import dataclass, field
from pathlib import Path

import grpc

_SECRET_HEADER = "x-thinkrelay-secret-bin"
SERVER_OPTIONS = [
    ("grpc.max_receive_message_length", 256 * 2**20),
    ("grpc.so_reuseport", 0),
    ("grpc.server_handshake_timeout_ms", 10_000),  # A silent connection holds a file descriptor so long.
    # A prompt goes in one frame, into a window that needs no pings to size it.
    ("grpc.http2.max_frame_size", 2**20),
    ("grpc.http2.lookahead_bytes", 2**24),
    ("grpc.http2.bdp_probe", 0),
    # A router that is frozen or cut off sends no reset, so the shim pings it.
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.keepalive_timeout_ms", 6000),
    ("grpc.http2.ping_timeout_ms", 6000),
    ("grpc.http2.max_pings_without_data", 0),
]


def is_secret(offered: bytes, secret: str) -> bool:
    """A secret from a file may end in a newline. It is sent as given, since older shims compare it so."""
    return hmac.compare_digest(offered.strip(), secret.encode().strip())


def listen(server: grpc.aio.Server, address: str, tls: grpc.ServerCredentials | None) -> int:
    try:
        return server.add_secure_port(address, tls) if tls else server.add_insecure_port(address)
    except RuntimeError:
        raise OSError(f"cannot listen on {address}") from None


@dataclass(frozen=True)
class MutualTls:
    """PEM files. Each end shows its certificate and checks the other's against the authority."""

    certificate: Path
    key: Path
    authority: Path
    server_name: str | None = None  # Shims' certificates name this, if not their address.

    def client_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_cert_chain(self.certificate, self.key)
        context.load_verify_locations(self.authority)
        context.set_alpn_protocols(["h2"])
        return context

    def server_credentials(self) -> grpc.ServerCredentials:
        pair = (self.key.read_bytes(), self.certificate.read_bytes())
        return grpc.ssl_server_credentials([pair], self.authority.read_bytes(), require_client_auth=True)


@dataclass(frozen=True)
class LinkSecurity:
    secret: str | None = field(default=None, repr=False)
    tls: MutualTls | None = None

    @property
    def authenticates(self) -> bool:
        return bool(self.secret or self.tls)

    def headers(self) -> list[tuple[str, str]]:
        return [(_SECRET_HEADER, base64.b64encode(self.secret.encode()).decode())] if self.secret else []

    def admits(self, metadata: dict[str, str | bytes]) -> bool:
        offered = metadata.get(_SECRET_HEADER, b"")
        return not self.secret or (isinstance(offered, bytes) and is_secret(offered, self.secret))

"""How a router and a shim trust each other: mutual TLS from a shared secret, from files, or both."""

import hmac
import ssl
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from thinkrelay.net import shared_secret

_TOKEN_HEADER = "link-token"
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


@dataclass(frozen=True)
class LinkSecurity:
    """If there are files, the TLS is theirs, and the router shows the secret's token inside it."""

    secret: str | None = field(default=None, repr=False)
    tls: MutualTls | None = None

    def __post_init__(self) -> None:
        if self.secret:
            shared_secret.derive(self.secret)  # It is slow, so it must not wait for a busy event loop.

    @property
    def authenticates(self) -> bool:
        return bool(self.secret or self.tls)

    def client_context(self) -> ssl.SSLContext | None:
        if self.tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_cert_chain(self.tls.certificate, self.tls.key)
            context.load_verify_locations(self.tls.authority)
        elif self.secret:
            context = shared_secret.derive(self.secret).context(server=False)
        else:
            return None
        context.set_alpn_protocols(["h2"])
        return context

    @property
    def server_name(self) -> str | None:
        return self.tls.server_name if self.tls else shared_secret.PEER_NAME

    def server_credentials(self) -> grpc.ServerCredentials | None:
        if tls := self.tls:
            key, certificate, authority = (
                file.read_bytes() for file in (tls.key, tls.certificate, tls.authority)
            )
        elif self.secret:
            own = shared_secret.derive(self.secret)
            key, certificate, authority = own.key_pem(), own.certificate, own.authority
        else:
            return None
        return grpc.ssl_server_credentials([(key, certificate)], authority, require_client_auth=True)

    def headers(self) -> list[tuple[str, str]]:
        return [(_TOKEN_HEADER, self._token())]

    def admits(self, metadata: dict[str, str | bytes]) -> bool:
        return hmac.compare_digest(str(metadata.get(_TOKEN_HEADER, "")).encode(), self._token().encode())

    def explain(self, error: OSError | UnicodeError) -> str:
        """Say why a router could not connect to a shim, with the remedy if their settings may differ."""
        if isinstance(error, ssl.SSLCertVerificationError) and not self.tls:
            return "the shim's --link-secret is not this router's, or it uses --link-cert"
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"the shim's certificate does not pass: {error.verify_message}"
        if isinstance(error, ssl.SSLError) or type(error) in (ConnectionError, ConnectionResetError):
            return (
                f"the shim broke off the handshake ({str(error) or 'it hung up'}): it may be of another "
                "release, or differ from the router in --link-secret or --link-cert"
            )
        return f"cannot connect: {error}"

    def _token(self) -> str:
        return shared_secret.derive(self.secret).token if self.secret and self.tls else ""

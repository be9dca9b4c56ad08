"""How a router and a shim trust each other: a shared secret, mutual TLS, or both."""

import hmac
from dataclasses import dataclass, field

import grpc

_SECRET_HEADER = "x-thinkrelay-secret-bin"
_OPTIONS = [
    ("grpc.max_receive_message_length", 256 * 2**20),
    # A peer that is frozen or cut off sends no reset, so both ends ping.
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.keepalive_timeout_ms", 6000),
    ("grpc.http2.ping_timeout_ms", 6000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
    ("grpc.http2.max_ping_strikes", 0),
]
CHANNEL_OPTIONS = [
    *_OPTIONS,
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # or a new channel inherits the last one's back-off
]
SERVER_OPTIONS = [*_OPTIONS, ("grpc.so_reuseport", 0)]


@dataclass(frozen=True)
class MutualTls:
    """PEM data. Each end shows its certificate and checks the other's against the authority."""

    certificate: bytes
    key: bytes = field(repr=False)
    authority: bytes
    server_name: str | None = None  # what shims' certificates name, where that is not their address


@dataclass(frozen=True)
class LinkSecurity:
    secret: str | None = field(default=None, repr=False)
    tls: MutualTls | None = None

    @property
    def authenticates(self) -> bool:
        return bool(self.secret or self.tls)

    def channel(self, address: str) -> grpc.aio.Channel:
        if not self.tls:
            return grpc.aio.insecure_channel(address, CHANNEL_OPTIONS)
        credentials = grpc.ssl_channel_credentials(self.tls.authority, self.tls.key, self.tls.certificate)
        name = [("grpc.ssl_target_name_override", self.tls.server_name)] if self.tls.server_name else []
        return grpc.aio.secure_channel(address, credentials, [*CHANNEL_OPTIONS, *name])

    def metadata(self) -> tuple[tuple[str, bytes], ...]:
        return ((_SECRET_HEADER, self.secret.encode()),) if self.secret else ()

    def listen(self, server: grpc.aio.Server, address: str) -> int:
        try:
            if not self.tls:
                return server.add_insecure_port(address)
            pair = [(self.tls.key, self.tls.certificate)]
            return server.add_secure_port(
                address, grpc.ssl_server_credentials(pair, self.tls.authority, True)
            )
        except RuntimeError:
            raise OSError(f"cannot listen on {address}") from None

    def admits(self, metadata: dict[str, str | bytes]) -> bool:
        offered = metadata.get(_SECRET_HEADER, b"")
        return not self.secret or (
            isinstance(offered, bytes) and hmac.compare_digest(offered, self.secret.encode())
        )

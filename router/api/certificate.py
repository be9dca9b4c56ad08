"""The certificate that HTTP and gRPC clients are shown. A new one holds for new connections."""

import asyncio
import ssl
from pathlib import Path

import grpc

from thinkrelay.router.reloading import Unusable


class Certificate:
    def __init__(self, certificate: Path, key: Path) -> None:
        self.files = certificate, key
        self._load()

    async def reload(self) -> None:
        await asyncio.to_thread(self._load)

    def _load(self) -> None:
        """Read both files. Raises `Unusable`, and keeps the earlier pair, unless they belong together."""
        certificate, key = self.files
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            pair = key.read_bytes(), certificate.read_bytes()
            context.load_cert_chain(certificate, key, password="")
        except OSError as error:
            raise Unusable(
                f"{certificate} and {key} must be PEM files that belong together ({error})"
            ) from None
        self._context, self._configuration = context, grpc.ssl_server_certificate_configuration([pair])

    def for_http(self) -> ssl.SSLContext:
        """A listener keeps one context for good, so this one gives each handshake to the latest."""

        def use_latest(
            connection: ssl.SSLObject | ssl.SSLSocket, _name: str | None, _context: object
        ) -> None:
            connection.context = self._context

        listening = self._context
        listening.sni_callback = use_latest  # OpenSSL calls it for a client that names no server too.
        return listening

    def for_grpc(self) -> grpc.ServerCredentials:
        return grpc.dynamic_ssl_server_credentials(self._configuration, lambda: self._configuration)

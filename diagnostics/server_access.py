"""How `probe` and `replay --send` reach a server over HTTP."""

import re
import ssl

import aiohttp
from yarl import URL

from thinkrelay.diagnostics.probe_reply import Unreadable

REPLY_BYTES = 32 * 2**20
_ROUTE = re.compile(r"/(?:(?:chat/)?completions|responses|messages)$")


class CannotAsk(Exception):
    """The server could not be asked, or did not answer what was asked."""


def session(api_key: str | None, tls: ssl.SSLContext | bool, timeout: float) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls),
        headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
        timeout=aiohttp.ClientTimeout(total=timeout),
    )


def base_url(given: str) -> URL:
    """Takes a server's address, its API's base or the route itself."""
    try:
        url = URL(given if "://" in given else f"http://{given}")
        if url.scheme not in ("http", "https") or not url.host:
            raise ValueError("it needs http:// or https:// and a host")
        if url.user or url.password:
            raise ValueError("pass the key by --api-key, not inside it")
    except ValueError as error:
        raise CannotAsk(f"the URL is not valid: {error}") from None
    path = url.path.rstrip("/")
    return url.with_path(_ROUTE.sub("", path) if path else "/v1", keep_query=True)


def route(base: URL, name: str) -> URL:
    return (base / name).with_query(base.query)


def shown(url: URL) -> str:
    return str(url.with_query(None))  # A query may hold a key.


async def reply_text(response: aiohttp.ClientResponse) -> str:
    data = bytearray()
    async for piece in response.content.iter_any():
        data += piece
        if len(data) > REPLY_BYTES:
            raise Unreadable("shape", f"the reply is larger than {REPLY_BYTES // 2**20} MiB")
    return data.decode(errors="replace")


def cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no whole reply came within --timeout"
    if isinstance(error, aiohttp.ClientConnectorError):
        return str(error.os_error)
    return error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)

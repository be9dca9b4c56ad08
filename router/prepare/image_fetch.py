"""Fetches images over HTTPS, from the hosts that the operator has listed and from no others."""

import asyncio
import ssl
import string
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from urllib.parse import quote

import aiohttp
from yarl import URL

from thinkrelay.model import ImagePart
from thinkrelay.router.errors import invalid
from thinkrelay.router.limits import IMAGE_REDIRECTS, IMAGE_URL_LENGTH, Limits
from thinkrelay.router.prepare.images import too_many_bytes

_CONNECTIONS = 4  # One request opens at most so many.
_REDIRECTS = (301, 302, 303, 307, 308)
# With no compression, the limit on bytes holds for what is read and for what is kept.
_HEADERS = {
    "Accept": "image/png, image/jpeg, image/webp, image/gif",
    "Accept-Encoding": "identity",
    "User-Agent": "thinkrelay",
}

Count = Callable[[str, int], None]  # It is told a part's field and how many more bytes came, and may refuse.


@dataclass(frozen=True)
class ImageOptions:
    hosts: tuple[str, ...] = ()  # Images are fetched from these, each with its port if that is not 443.
    notes_unseen: bool = False  # A user's image that the model cannot see is a note, and not a refusal.


def listed_host(text: str) -> tuple[str, int]:
    """Read `HOST` or `HOST:PORT`. Raises ValueError."""
    url = URL(f"https://{text}")
    if not (url.raw_host and url.port) or any(character in text for character in "/?#@* "):
        raise ValueError(f"{text!r} is not HOST or HOST:PORT")
    return url.raw_host, url.port


def _as_written(text: str) -> URL:
    """yarl would respell the escapes in the path and the query, and a signed URL's signature covers them."""
    written = URL(text, encoded=True)
    path, query = (
        quote(part, string.punctuation, errors="surrogateescape")
        for part in (written.raw_path, written.raw_query_string)
    )
    return URL(f"{URL(text).with_path('')}{path}{query and '?'}{query}", encoded=True)


class Fetcher:
    def __init__(self, hosts: Collection[str], limits: Limits) -> None:
        self._hosts, self._limits = frozenset(map(listed_host, hosts)), limits
        self._tls: ssl.SSLContext | bool = ssl.create_default_context() if hosts else True

    async def fetched(self, parts: Sequence[ImagePart], count: Count) -> dict[str | bytes, bytes]:
        """The file at each part's URL. Nothing is fetched if any is refused."""
        remote: dict[str | bytes, tuple[URL, list[str]]] = {}  # Each is fetched once for all of its parts.
        for part in parts:
            if not part.source:
                raise invalid(part.field, "an image needs its data or a URL; this router stores no files")
            url = self._allowed(str(part.source), part.field)
            remote.setdefault(part.source, (url, []))[1].append(part.field)
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls, limit=_CONNECTIONS),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers=_HEADERS,
            auto_decompress=False,
        ) as session:
            tasks = [asyncio.create_task(self._fetch(session, *one, count)) for one in remote.values()]
            try:
                return dict(zip(remote, await asyncio.gather(*tasks), strict=True))
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    def _allowed(self, text: str, field: str, redirected_from: URL | None = None) -> URL:
        """An error names only the host, since the rest of a URL may be a secret."""
        subject = "the image's URL" if redirected_from is None else "the URL that the image redirects to"
        if len(text) > IMAGE_URL_LENGTH:
            raise invalid(
                field, f"{subject} is not a `data:` URL, and has over {IMAGE_URL_LENGTH} characters"
            )
        try:
            url = _as_written(text) if redirected_from is None else redirected_from.join(_as_written(text))
            host = url.raw_host, url.port
        except ValueError:
            raise invalid(field, f"{subject} is not valid") from None
        if url.scheme != "https" or not url.raw_host:
            either = "`data:` or " if redirected_from is None else ""
            raise invalid(field, f"{subject} must begin with {either}`https://`")
        if url.raw_user is not None or url.raw_password is not None:
            raise invalid(field, f"{subject} cannot hold a user's name or a password")
        if host not in self._hosts:
            name = repr(str(url.host_port_subcomponent)[:256])
            remedy = "send the image's data, or list the host with the router's --image-host"
            raise invalid(field, f"{subject} is on {name}, from which this router does not fetch: {remedy}")
        return url

    async def _fetch(
        self, session: aiohttp.ClientSession, url: URL, fields: list[str], count: Count
    ) -> bytes:
        field = fields[0]
        try:
            async with asyncio.timeout(self._limits.image_timeout):
                for _ in range(IMAGE_REDIRECTS + 1):
                    async with session.get(url, allow_redirects=False) as response:
                        if response.status not in _REDIRECTS or "Location" not in response.headers:
                            return await self._read(
                                response, field, lambda size: count(field, size * len(fields))
                            )
                        url = self._allowed(response.headers["Location"], field, url)
            problem = f"it redirects more than {IMAGE_REDIRECTS} times"
        except TimeoutError:
            problem = f"it took more than {self._limits.image_timeout:g} s (the router's --image-timeout)"
        except aiohttp.ClientConnectorCertificateError:
            problem = "the host's certificate is not trusted"
        except (aiohttp.ClientError, OSError) as error:  # Its words may hold addresses.
            problem = f"the connection failed ({type(error).__name__})"
        raise invalid(field, f"the image could not be fetched from {url.host}: {problem}")

    async def _read(
        self, response: aiohttp.ClientResponse, field: str, count: Callable[[int], None]
    ) -> bytes:
        if response.status != 200:
            host = response.url.host
            raise invalid(field, f"the image could not be fetched from {host}: it answered {response.status}")
        data = bytearray()
        while max(len(data), response.content_length or 0) <= self._limits.image_bytes:
            if not (chunk := await response.content.readany()):
                return bytes(data)
            count(len(chunk))
            data += chunk
        raise too_many_bytes(field, self._limits)

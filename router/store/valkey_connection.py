"""A client of Valkey or Redis, made from a URL, that follows the primary through a failover."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import unquote, urlsplit

from redis.asyncio import ConnectionPool, Redis
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import Sentinel, SentinelConnectionPool
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError, RedisError, ResponseError, TimeoutError

_SENTINEL_URL = re.compile(
    r"(?P<scheme>rediss?)\+sentinel://(?P<login>[^/?#]*@)?(?P<hosts>[^/?#@]+)"
    r"/(?P<name>[^/?#@]+)(?P<rest>(?:/\d*)?(?:\?[^#@]*)?)",
    re.IGNORECASE,
)
_SENTINEL_PORT = 26379
_SENTINEL_SECONDS = 0.5  # The sentinels are asked so often, and each has so long to answer.


class ValkeyConnection:
    """Knows nothing of responses, so anything else that routers share may use its `client`."""

    def __init__(self, url: str) -> None:
        """Connects to nothing yet. Raises a `ValueError` that quotes no part of the URL."""
        try:
            self._pool = _pool(re.sub(r"(?i)^valkey", "redis", url))
            self._pool.connection_class(**self._pool.connection_kwargs)  # This refuses unknown options.
        except (ValueError, TypeError, RedisError):
            raise ValueError(
                "give file, memory, off, or a URL such as valkey://:PASSWORD@HOST:6379/0, valkeys://…, "
                "unix://… or valkey+sentinel://:PASSWORD@HOST:26379,HOST:26379/NAME, "
                "with any of / ? # @ [ ] in its password percent-encoded"
            ) from None
        self.client = Redis.from_pool(self._pool)

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Follows the sentinels, if there are any, and closes every connection at the end."""
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self.client.aclose)
            if isinstance(self._pool, SentinelConnectionPool):
                stack.push_async_callback(self._pool.sentinel_manager.aclose)
                stack.callback(asyncio.create_task(_follow_sentinels(self._pool)).cancel)
            yield

    async def close_idle(self) -> None:
        """Closes the connections that are not in use, since they may lead to a primary that is gone."""
        with contextlib.suppress(RedisError, OSError):
            await self._pool.disconnect(inuse_connections=False)


async def _follow_sentinels(pool: SentinelConnectionPool) -> None:
    """Moves the pool to each new primary. The old one may take writes for a while, which would be lost."""
    while True:
        with contextlib.suppress(RedisError, OSError):
            await pool.get_master_address()  # type: ignore[no-untyped-call]
        await asyncio.sleep(_SENTINEL_SECONDS)


def _pool(url: str) -> ConnectionPool:
    # The one retry is on a new connection. The old one may have been closed while it was idle, or may lead
    # to a primary that was demoted, which Redis 6.2 reports from a script as an ordinary error.
    retry = Retry(NoBackoff(), 1, (ConnectionError, TimeoutError, ResponseError))
    options: dict[str, Any] = {"protocol": 2, "driver_info": None, "retry": retry, "socket_timeout": None}
    if match := _SENTINEL_URL.fullmatch(url):
        return _sentinel_pool(match, options)
    parts = urlsplit(url)
    if "@" in parts.path + parts.query + parts.fragment:
        raise ValueError  # The beginning of a password would be taken for the server's address.
    return ConnectionPool.from_url(url, **options)


def _sentinel_pool(url: re.Match[str], options: dict[str, Any]) -> SentinelConnectionPool:
    """The URL's login is the primary's. Options that begin with `sentinel_` are for the sentinels."""
    given: dict[str, Any] = dict(parse_url(f"redis://{url['login'] or ''}{url['rest']}"))
    given["ssl"] = url["scheme"].lower() == "rediss"
    own = {name: value for name, value in given.items() if name.startswith("ssl")}
    own |= dict.fromkeys(("socket_timeout", "socket_connect_timeout"), _SENTINEL_SECONDS)
    own |= {"protocol": 2, "driver_info": None}
    for name in ("username", "password"):
        own[name] = given.pop(f"sentinel_{name}", None)
    hosts = [urlsplit(f"//{host}") for host in url["hosts"].split(",")]
    addresses = [(host.hostname, host.port or _SENTINEL_PORT) for host in hosts if host.hostname]
    if not addresses:
        raise ValueError
    sentinels = Sentinel(addresses, sentinel_kwargs=own)
    return SentinelConnectionPool(unquote(url["name"]), sentinels, **options | given)  # type: ignore[no-untyped-call]

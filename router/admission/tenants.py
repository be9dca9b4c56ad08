"""A tenant is whoever holds a key: it has a name for logs and metrics, and may have limits of its own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import quote

from thinkrelay.router.store.interface import Owner, key_digest

ADMIN = "admin"  # The admin key has this name.


@dataclass(frozen=True)
class Tenant:
    name: str
    keys: tuple[str, ...] = field(repr=False)
    open_requests: int | None = None
    open_bytes: int | None = None
    request_rate: int | None = None  # Both rates are for a minute.
    token_rate: int | None = None
    models: frozenset[str] | None = None  # It may use the models with these names, or with None any.
    named: bool = True  # If not, its name is only its key's place among one router's flags.

    @cached_property
    def owner(self) -> Owner:
        """A named tenant also owns what its keys stored by themselves. Any other goes by its key's digest."""
        digests = tuple(map(key_digest, self.keys))
        return Owner(f"tenant:{quote(self.name)}", digests) if self.named else Owner(digests[0])


def numbered(keys: Sequence[str]) -> tuple[Tenant, ...]:
    """A key that comes with no name is a tenant of its own."""
    distinct = enumerate(dict.fromkeys(keys), 1)
    return tuple(Tenant(f"key-{number}", (key,), named=False) for number, key in distinct)


class Tenants:
    """The tenants in force: those of the `--tenants` file, which may change, and one for each `--api-key`."""

    def __init__(
        self, named: Sequence[Tenant] = (), api_keys: Sequence[str] = (), separate_caches: bool | None = None
    ) -> None:
        """With `separate_caches` as None, the number of named tenants decides."""
        self._numbered, self._separation = numbered(api_keys), separate_caches
        self._followers: list[Callable[[Tenants], None]] = []
        self.replace(named)

    def __iter__(self) -> Iterator[Tenant]:
        return iter(self._all)

    def would_separate_caches(self, named: Sequence[Tenant]) -> bool:
        return len(named) > 1 if self._separation is None else self._separation

    def replace(self, named: Sequence[Tenant]) -> None:
        self._all, self.separate_caches = (*named, *self._numbered), self.would_separate_caches(named)
        for follower in self._followers:
            follower(self)

    def follow(self, follower: Callable[["Tenants"], None]) -> None:
        """Call `follower` now, and after each change."""
        self._followers.append(follower)
        follower(self)

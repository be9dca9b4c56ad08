"""A tenant is whoever holds a key: it has a name for logs and metrics, and may have limits of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

ADMIN = "admin"  # The admin key has this name.


@dataclass(frozen=True)
class Tenant:
    name: str
    keys: tuple[str, ...] = field(repr=False)
    open_requests: int | None = None
    open_bytes: int | None = None
    named: bool = True  # If not, its name is only its key's place among one router's flags.


class Owner(NamedTuple):
    """Whose stored records a request may see. One under an alias moves to `name` when it is read."""

    name: str
    aliases: tuple[str, ...] = ()  # These are the names that a tenant's keys would have without the tenant.


def numbered(keys: Sequence[str]) -> tuple[Tenant, ...]:
    """A key that comes with no name is a tenant of its own."""
    distinct = enumerate(dict.fromkeys(keys), 1)
    return tuple(Tenant(f"key-{number}", (key,), named=False) for number, key in distinct)

"""A tenant is whoever holds a key: it has a name for logs and metrics, and may have limits of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, field

ADMIN = "admin"  # The admin key has this name.


@dataclass(frozen=True)
class Tenant:
    name: str
    keys: tuple[str, ...] = field(repr=False)
    open_requests: int | None = None
    open_bytes: int | None = None


def numbered(keys: Sequence[str]) -> tuple[Tenant, ...]:
    """A key that comes with no name is a tenant of its own."""
    return tuple(Tenant(f"key-{number}", (key,)) for number, key in enumerate(dict.fromkeys(keys), 1))

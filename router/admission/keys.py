"""API keys, checked alike on HTTP and gRPC."""

import hashlib
import hmac
from collections.abc import Mapping, Sequence
from urllib.parse import quote

from thinkrelay.router.admission.tenants import ADMIN, Owner, Tenant
from thinkrelay.router.errors import ApiError


class Keys:
    name = "API key"

    def __init__(self, tenants: Sequence[Tenant]) -> None:
        self._keys = [(key.encode(), tenant.name) for tenant in tenants for key in tenant.keys]
        self._owners = {tenant.name: _owner(tenant) for tenant in tenants}

    def check(self, headers: Mapping[str, str]) -> str:
        """Name the tenant of `Authorization: Bearer KEY` or `x-api-key: KEY`. With no keys set, all pass."""
        return self._find(headers)[1]

    def owner(self, headers: Mapping[str, str]) -> Owner:
        """Name whose stored responses the request may see, alike on every router."""
        return self._owners[self.check(headers)] if self._keys else Owner(_digest(""))

    def _find(self, headers: Mapping[str, str]) -> tuple[bytes, str]:
        if not self._keys:
            return b"", ""
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        offered = [bearer.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", "").strip()]
        for one in filter(None, offered):
            for key, tenant in self._keys:
                if hmac.compare_digest(one.encode(errors="replace"), key):
                    return key, tenant
        problem = "is wrong" if any(offered) else "is missing: send it as `Authorization: Bearer KEY`"
        raise ApiError(401, "invalid_api_key", f"The {self.name} {problem}.")


def _owner(tenant: Tenant) -> Owner:
    """A named tenant also owns what its keys stored by themselves. Any other is known by its key's digest."""
    digests = tuple(map(_digest, tenant.keys))
    return Owner(f"tenant:{quote(tenant.name)}", digests) if tenant.named else Owner(digests[0])


def _digest(key: str) -> str:
    return hashlib.blake2b(key.encode(), digest_size=16, person=b"thinkrelay owner").hexdigest()


class AdminKey(Keys):
    name = "admin key"

    def __init__(self, key: str | None) -> None:
        super().__init__([Tenant(ADMIN, (key,))] if key else [])

    def check(self, headers: Mapping[str, str]) -> str:
        """With no key set, no one passes."""
        if not self._keys:
            raise ApiError(403, "admin_disabled", "The admin API is off: start the router with --admin-key.")
        return super().check(headers)

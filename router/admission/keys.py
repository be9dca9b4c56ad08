"""API keys, checked alike on HTTP and gRPC."""

from collections.abc import Mapping

from thinkrelay.router.admission.tenants import ADMIN, Tenant, Tenants
from thinkrelay.router.errors import ApiError
from thinkrelay.router.request import Caller
from thinkrelay.router.store.interface import key_digest


class Keys:
    """A client sends its key as `Authorization: Bearer KEY` or `x-api-key: KEY`."""

    name = "API key"

    def __init__(self, tenants: Tenants | None = None) -> None:
        (tenants or Tenants()).follow(self._set_tenants)

    def _set_tenants(self, tenants: Tenants) -> None:
        # Looking up a digest takes a time that tells nothing of any key.
        self._by_digest = {key_digest(key): tenant for tenant in tenants for key in tenant.keys}
        self._separate_caches = tenants.separate_caches

    @property
    def required(self) -> bool:
        return bool(self._by_digest)

    def accepts(self, headers: Mapping[str, str]) -> bool:
        """Whether the headers hold one of the keys."""
        return self._find(headers) is not None

    def identify(self, caller: Caller, headers: Mapping[str, str]) -> None:
        """Note on `caller` whose key it has, or raise a 401. That holds even if the tenants then change."""
        if not self.required:
            return
        if (tenant := self._find(headers)) is None:
            problem = (
                "is wrong" if _offered(headers) else "is missing: send it as `Authorization: Bearer KEY`"
            )
            raise ApiError(401, "invalid_api_key", f"The {self.name} {problem}.")
        caller.tenant, caller.owner, caller.allowed_models = tenant.name, tenant.owner, tenant.models
        caller.has_own_cache = self._separate_caches

    def _find(self, headers: Mapping[str, str]) -> Tenant | None:
        return next(filter(None, (self._by_digest.get(key_digest(key)) for key in _offered(headers))), None)


class AdminKey(Keys):
    name = "admin key"

    def __init__(self, key: str | None) -> None:
        super().__init__(Tenants([Tenant(ADMIN, (key,))] if key else []))

    def identify(self, caller: Caller, headers: Mapping[str, str]) -> None:
        """With no key set, no one passes."""
        if not self.required:
            raise ApiError(403, "admin_disabled", "The admin API is off: start the router with --admin-key.")
        super().identify(caller, headers)


def _offered(headers: Mapping[str, str]) -> list[str]:
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    keys = bearer if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")
    return list(filter(None, map(str.strip, keys)))

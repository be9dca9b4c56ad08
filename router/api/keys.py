"""API keys, checked alike on HTTP and gRPC."""

import hmac
from collections.abc import Mapping, Sequence

from thinkrelay.router.errors import ApiError


class Keys:
    name = "API key"

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = [key.encode() for key in keys]

    def check(self, headers: Mapping[str, str]) -> None:
        """Takes `Authorization: Bearer KEY` or `x-api-key: KEY`. With no keys set, everyone passes."""
        if not self._keys:
            return
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        offered = [bearer.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")]
        if not any(
            hmac.compare_digest(one.encode(errors="replace"), key) for one in offered for key in self._keys
        ):
            problem = "is wrong" if any(offered) else "is missing: send it as `Authorization: Bearer KEY`"
            raise ApiError(401, "invalid_api_key", f"The {self.name} {problem}.")


class AdminKey(Keys):
    name = "admin key"

    def check(self, headers: Mapping[str, str]) -> None:
        """With no key set, no one passes."""
        if not self._keys:
            raise ApiError(403, "admin_disabled", "The admin API is off: start the router with --admin-key.")
        super().check(headers)

"""Puts a changed `--tenants` file in force."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.admission.tenants import Tenant, Tenants
from thinkrelay.router.reloading import Unusable
from thinkrelay.router.served_model import ServedModels


@dataclass(frozen=True)
class TenantsFile:
    path: Path
    read: Callable[[], Sequence[Tenant]]  # This raises `Unusable`.

    async def apply(self, tenants: Tenants, models: ServedModels) -> None:
        """Raises `Unusable` if the file is broken, or would leave some model with no usable worker."""
        named = await asyncio.to_thread(self.read)
        if tenants.would_separate_caches(named) and not tenants.separate_caches:
            for served in models:
                if served.fleet.lacking(frozenset({wire.FEATURE_CACHE_SALT})):
                    raise Unusable(
                        f"{self.path}: {len(named)} tenants get separate caches, and the workers of "
                        f"{served.name} cannot honour a cache salt: "
                        "to let them share one, start the router with --no-separate-caches"
                    )
        tenants.replace(named)

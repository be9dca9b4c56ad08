"""The models that a router serves now: starts their fleets, follows `--config`, and drains those that go."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from thinkrelay.model import Model
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.handoff import fingerprint
from thinkrelay.relay.security import LinkSecurity
from thinkrelay.router.admission.admission import Admission
from thinkrelay.router.admission.tenants import Tenants
from thinkrelay.router.fleet.discovery import discover
from thinkrelay.router.fleet.fleet import Fleet
from thinkrelay.router.fleet.identity import ModelIdentity
from thinkrelay.router.fleet.routing import ROUTINGS
from thinkrelay.router.limits import Limits
from thinkrelay.router.prepare.helpers import Helpers
from thinkrelay.router.reloading import Unusable
from thinkrelay.router.served_model import ServedModel, ServedModels

log = logging.getLogger(__name__)

LINKING_SECONDS = 5  # A new table's workers get so long to answer before the table is judged.
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class ModelConfig:
    names: tuple[str, ...]  # The first is the main name, and the rest are aliases.
    model: Model
    tokenizer: str  # This is the tokenizer's fingerprint.
    workers: list[tuple[str, wire.Role]]
    shape: wire.Shape = field(default_factory=wire.Shape)
    routing: str = "cost"
    skip_prefill_below: int = 0
    dns_interval: float = 5
    template_defaults: Mapping[str, Any] = field(default_factory=dict)
    own_limits: Mapping[str, Any] = field(default_factory=dict)  # These replace fields of the router's.


@dataclass(frozen=True)
class ModelsFile:
    path: Path
    # This may take long, and raises `Unusable`. For a table that is as before, it gives the same object.
    read: Callable[[], Sequence[ModelConfig]]


class _Running:
    """One table's model, with the links to its workers."""

    def __init__(self, config: ModelConfig, limits: Limits, link: LinkSecurity) -> None:
        expected = ModelIdentity(config.tokenizer, config.names, config.shape)
        self.config, model = config, config.model
        self.fleet = Fleet(expected, link, ROUTINGS[config.routing](), config.skip_prefill_below)
        self.served = ServedModel(
            config.names[0],
            config.names,
            model,
            fingerprint(config.tokenizer, model.format.name),
            self.fleet,
            replace(limits, **config.own_limits),
            config.template_defaults,
        )
        self._discoveries = [
            asyncio.create_task(discover(self.fleet, target, role, config.dns_interval))
            for target, role in config.workers
        ]

    async def close(self) -> None:
        for discovery in self._discoveries:
            discovery.cancel()
        await self.fleet.close()


class LiveModels:
    """A request keeps the `current` of its arrival to its end, so a change reaches only later requests."""

    def __init__(
        self,
        configs: Sequence[ModelConfig],
        limits: Limits,
        link: LinkSecurity,
        drain_timeout: float,
        tenants: Tenants,
        admission: Admission,
        helpers: Helpers,
    ) -> None:
        self._limits, self._link, self._drain_timeout = limits, link, drain_timeout
        self._tenants, self._admission, self._helpers = tenants, admission, helpers
        self._followers: list[Callable[[ServedModels], None]] = []
        self._linked: list[_Running] = []  # These are on trial, in force or draining.
        self._drains: set[asyncio.Task[None]] = set()
        self._put_in_force([self._start(config) for config in configs])
        tenants.follow(self._follow_tenants)

    def follow(self, follower: Callable[[ServedModels], None]) -> None:
        """Call `follower` now, and after each change."""
        self._followers.append(follower)
        follower(self.current)

    async def reload(self, file: ModelsFile) -> None:
        """Raises `Unusable` if the file is broken, or would take away a model's last usable worker."""
        configs, before = await asyncio.to_thread(file.read), self._in_force
        kept = {id(one.config): one for one in before}
        wanted = [kept.get(id(config)) or self._start(config) for config in configs]
        if wanted == before:
            return
        added = [one for one in wanted if one not in before]
        try:
            if added:
                await self._helpers.share([one.config.model for one in self._linked])
                await _until_linked(added)
            self._require_workers(wanted, file.path)
        except BaseException:
            await asyncio.gather(*map(self._stop, added))
            raise
        self._put_in_force(wanted)
        for one in added:
            log.info("serving %s", one.served.name)
        for one in before:
            if one not in wanted:
                self._drains.add(drain := asyncio.create_task(self._drain(one)))
                drain.add_done_callback(self._drains.discard)

    async def close(self) -> None:
        for drain in self._drains:
            drain.cancel()
        await asyncio.gather(*(one.close() for one in self._linked))

    def _start(self, config: ModelConfig) -> _Running:
        self._linked.append(one := _Running(config, self._limits, self._link))
        one.fleet.require_cache_salt(self._tenants.separate_caches)
        return one

    async def _drain(self, one: _Running) -> None:
        await self._admission.drain_model(one.fleet, self._drain_timeout)
        await self._stop(one)
        log.info("drained %s", one.served.name)

    async def _stop(self, one: _Running) -> None:
        self._linked.remove(one)
        await one.close()

    def _put_in_force(self, models: list[_Running]) -> None:
        self._in_force, self.current = models, ServedModels([one.served for one in models])
        for follower in self._followers:
            follower(self.current)

    def _require_workers(self, wanted: list[_Running], path: Path) -> None:
        """A name that is served must stay so. A new model may await its workers, if another has some."""
        ready = {name for served in self.current if served.fleet.ready for name in served.names}
        would_serve_none = ready and not any(one.fleet.ready for one in wanted)
        for one in wanted:
            if not one.fleet.ready and (would_serve_none or not ready.isdisjoint(one.served.names)):
                why = one.fleet.refusal().message
                raise Unusable(f"{path}: {one.served.name} would have no usable worker ({why})")

    def _follow_tenants(self, tenants: Tenants) -> None:
        for one in self._linked:
            one.fleet.require_cache_salt(tenants.separate_caches)
        served = {name for one in self.current for name in one.names}
        for tenant in tenants:
            for name in sorted((tenant.models or set()) - served):
                log.warning("the tenant %s may use the model %r, which is not served", tenant.name, name)


async def _until_linked(models: list[_Running]) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(LINKING_SECONDS):
            while not all(one.fleet.ready for one in models):
                await asyncio.sleep(_POLL_SECONDS)

"""One worker as a router sees it: its link, its health, its load and its record."""

import logging
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.handoff import STARTING, VERSION, role_name
from thinkrelay.relay.link import Link
from thinkrelay.relay.security import LinkSecurity
from thinkrelay.router.fleet.backoff import Backoff
from thinkrelay.router.fleet.features import Needs, field_names
from thinkrelay.router.fleet.identity import ModelIdentity
from thinkrelay.router.fleet.ranks import Rank, UsualRequest, updated

log = logging.getLogger(__name__)

FAILURES_IN_A_ROW = 3  # So many count as an outage, though the worker calls itself healthy.
FORGET_SECONDS = 120  # An outage after this long without one counts as a first again.
FIRST_REST_SECONDS = 5
LONGEST_REST_SECONDS = 60
_FIRST_WEIGHTS = "default"  # vLLM and SGLang give their weights this label until a trainer gives another.

Retirer = Literal["operator", "dns", "removal"]


@dataclass
class FleetHooks:
    """What the workers of one fleet share, and how they tell it of changes."""

    model: ModelIdentity
    changed: Callable[[], None]
    load_changed: Callable[[], None]  # Most heartbeats change nothing else.
    usual: UsualRequest = field(default_factory=UsualRequest)
    router_id: str = field(default_factory=lambda: secrets.token_hex(8))
    needs_cache_salt: bool = False


@dataclass(eq=False, slots=True)
class Outage:
    survived: bool = False  # The same shim came back with its engine well, so only the link had broken.


class Worker:
    def __init__(
        self, address: str, role: wire.Role, source: str, security: LinkSecurity, hooks: FleetHooks
    ) -> None:
        self.address, self.role, self.source, self._hooks = address, role, source, hooks
        self.capabilities = wire.Capabilities()
        self.features: Needs = frozenset()
        self.problem = "not connected yet"
        self.misfit = False  # It answers, but does not belong in this fleet.
        self.mismatch = ""  # This says why no partner's hand-offs fit it, while others' do.
        self.paused = False  # A trainer has paused its engine.
        self.weight_version = ""  # It is empty where the engine does not say.
        self.on_training: set[Callable[[], None]] = set()  # These are told when either of those changes.
        self.active = 0  # The fleet counts this router's reservations here.
        self.unread: set[object] = set()  # These attempts' decode workers have yet to read its hand-offs.
        self.ranks = [Rank(0, hooks.usual)]
        self.routers = self.router_index = 0  # Its shim has so many routers, and we have this place there.
        self.engine_load: wire.EngineLoad | None = None
        self.backoff = Backoff()
        self.outages = 0
        self.outage = Outage()  # This is the latest.
        self._instance: int | None = None  # This names the shim, for as long as its engine has been well.
        self._retired_by: Retirer | None = None
        self._draining = False  # The shim has said that it is shutting down.
        self._foreign_load = 0
        self._failures = 0
        self._flaps = 0
        self._last_outage = self._rest_until = 0.0
        self.link = Link(address, security, self, hooks.router_id)

    @property
    def retired(self) -> bool:
        """Whether this router has stopped giving it new work."""
        return self._retired_by is not None

    @property
    def usable(self) -> bool:
        return not (self.problem or self._draining or self.retired)

    @property
    def pairing(self) -> tuple[str, str]:
        """What two workers must have in common to share a request: a way of moving blocks, and weights."""
        return self.capabilities.kv_protocol, self.weight_version or _FIRST_WEIGHTS

    @property
    def resting(self) -> bool:
        return self._rest_until > 0 and time.monotonic() < self._rest_until

    @property
    def needed_by(self) -> int:
        """So many of this router's attempts would fail if the worker were stopped now."""
        return self.active + len(self.unread)

    @property
    def load(self) -> int:
        return self.active + self._foreign_load

    @property
    def full(self) -> bool:
        return 0 < self.capabilities.max_running <= self.load or not self.takes_work

    @property
    def takes_work(self) -> bool:
        return not (self.paused or self.backing_off)

    @property
    def backing_off(self) -> bool:
        return not self.backoff.has_room(self.active)

    @property
    def state(self) -> str:
        if self.problem:
            return "refused" if self.misfit else "down"
        if self._draining or self.retired:
            return "draining"
        if self.mismatch:
            return "refused"
        return "paused" if self.paused else "resting" if self.resting else "ready"

    def retire(self, by: Retirer) -> None:
        self._retired_by = self._retired_by or by

    def reinstate(self, by: Retirer) -> None:
        """Give the worker work again. An operator can undo any retirement, and DNS only its own."""
        if by in ("operator", self._retired_by):
            self._retired_by = None

    def set_mismatch(self, why: str) -> None:
        if why and not self.mismatch:
            log.warning("%s worker %s is left out: %s", role_name(self.role), self.address, why)
        self.mismatch = why

    def succeeded(self) -> None:
        self._failures = 0
        self.backoff.succeeded()

    def failed(self) -> None:
        self._failures += 1
        if self._failures >= FAILURES_IN_A_ROW and not self.resting:
            self._failures = 0
            self._note_outage(rest_at_once=True)

    def reported(self, status: wire.Status) -> None:
        if status.version == VERSION:  # Another version's figures may mean anything.
            self._take_load(status)
            self._take_training(status)
        instance = None if status.problem else status.instance
        is_as_before = instance == self._instance and status.capabilities == self.capabilities
        # A restarted shim has none while its engine loads, so it stays a known worker that is down.
        if status.HasField("capabilities"):
            self.capabilities = wire.Capabilities()
            self.capabilities.CopyFrom(status.capabilities)  # A reference would keep the whole frame alive.
        unsalted = self._why_unsalted()
        if (
            is_as_before
            and not unsalted
            and not (self.problem or self.mismatch or self._draining or status.draining)
        ):
            return self._hooks.load_changed()
        misfit = self._hooks.model.why_refused(status, self.role) or unsalted
        self.misfit, self._draining = bool(misfit), status.draining
        self.features = frozenset([*self.capabilities.features, *self.capabilities.adapters])
        if instance != self._instance:  # The engine may be a new one.
            for rank in self.ranks:
                rank.cache.clear()
        elif self.problem and instance is not None:
            self.outage.survived = True
        self._instance = instance
        return self._set_problem(misfit or status.problem)

    def _take_load(self, status: wire.Status) -> None:
        self._foreign_load = max(status.load - status.own_load, 0)
        self.ranks = updated(self.ranks, status)
        self.routers, self.router_index = status.routers, status.router_index
        self.engine_load = None
        if status.HasField("engine_load"):
            self.engine_load = wire.EngineLoad()
            self.engine_load.CopyFrom(status.engine_load)

    def _take_training(self, status: wire.Status) -> None:
        if (status.paused, status.weight_version) == (self.paused, self.weight_version):
            return
        if status.weight_version != self.weight_version:  # What the old weights computed is of no use.
            for rank in self.ranks:
                rank.cache.clear()
        self.paused, self.weight_version = status.paused, status.weight_version
        for tell in self.on_training:
            tell()

    def cached(self, prompts: Sequence[wire.CachedPrompt]) -> None:
        for prompt in prompts:
            if prompt.rank < len(self.ranks):
                self.ranks[prompt.rank].cache.add(prompt.blocks)

    def lost(self, why: str) -> None:
        if self.misfit:  # What it said of itself never held for this fleet.
            self.capabilities = wire.Capabilities()
        self.misfit = False
        self._set_problem(why)

    def _why_unsalted(self) -> str:
        if (
            self._hooks.needs_cache_salt
            and self.capabilities.kv_protocol  # Otherwise it has not yet said what it can do.
            and wire.FEATURE_CACHE_SALT not in self.capabilities.features
        ):
            return (
                "tenants have separate caches, and the engine cannot honour a cache salt: "
                "to let them share one, start the router with --no-separate-caches"
            )
        return ""

    def _set_problem(self, problem: str) -> None:
        if problem != self.problem:
            expected = self._draining or self.retired
            level = logging.WARNING if problem not in ("", STARTING) and not expected else logging.INFO
            log.log(level, "%s worker %s: %s", role_name(self.role), self.address, problem or "ready")
            if problem and not self.problem and not expected:
                self._note_outage(rest_at_once=False)
            self.problem = problem
        self._hooks.changed()

    def _note_outage(self, rest_at_once: bool) -> None:
        now = time.monotonic()
        repeated = self.outages > 0 and now - self._last_outage < FORGET_SECONDS
        self._flaps = self._flaps + 1 if repeated else int(rest_at_once)
        self.outages, self.outage, self._last_outage = self.outages + 1, Outage(), now
        if self._flaps:
            self._rest_until = now + min(FIRST_REST_SECONDS * 2 ** (self._flaps - 1), LONGEST_REST_SECONDS)

    def describe(self) -> dict[str, object]:
        return {
            "address": self.address,
            "role": role_name(self.role),
            "state": self.state,
            "problem": self.problem or self.mismatch,
            "source": self.source,
            "active": self.needed_by,
            "load": self.load,
            "ranks": len(self.ranks),
            "queued_tokens": round(sum(rank.queued_tokens for rank in self.ranks)),
            "held_tokens": round(sum(rank.held_tokens for rank in self.ranks)),
            "outages": self.outages,
            "engine": self.capabilities.engine,
            "model": self.capabilities.model,
            "weight_version": self.weight_version,
            "adapters": list(self.capabilities.adapters),
            "context_length": self.capabilities.context_length,
            "max_running": self.capabilities.max_running,
            "defers_grammar": self.capabilities.defers_grammar,
            "advances_grammar": self.capabilities.advances_grammar,
            "renews_lease": self.capabilities.renews_lease,
            "fields": field_names(self.features),
        }

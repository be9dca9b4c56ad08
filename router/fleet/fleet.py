"""One served model's pools of workers, and the queue for a pair of them."""

import asyncio
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.handoff import role_name
from thinkrelay.relay.security import LinkSecurity
from thinkrelay.router.errors import ApiError, unavailable
from thinkrelay.router.fleet.backoff import RetryBudget
from thinkrelay.router.fleet.features import Needs, field_names, in_words, strictest
from thinkrelay.router.fleet.identity import EngineModels, ModelIdentity
from thinkrelay.router.fleet.mismatches import Mismatches, Workers
from thinkrelay.router.fleet.queue import WaitingLine
from thinkrelay.router.fleet.ranks import RoutedPrompt
from thinkrelay.router.fleet.reservations import Pair, Reservation, Route
from thinkrelay.router.fleet.routing import PrefillSkipping, Routing, lightest
from thinkrelay.router.fleet.worker import FleetHooks, Worker

# With no worker up, a new request waits only as long as a link needs to come back.
RECONNECT_GRACE_SECONDS = 1.5
_TIMER_SLACK_SECONDS = 0.005  # A timer may fire a little before its time.

# An engine computes such a prompt whole, or it is longer than the router can tell.
_NEVER_SKIPS_PREFILL = frozenset({wire.FEATURE_PROMPT_LOGPROBS, wire.FEATURE_IMAGES})


@dataclass(slots=True)
class Placement:
    """One request's dealings with the fleet, shared by its choices."""

    conversation: int  # This is the same for each turn of a conversation.
    prompts: Sequence[RoutedPrompt]  # Only a batch has several.
    needs: Needs = frozenset()
    priority: int = 0
    tenant: str = ""
    avoid: set[Worker] = field(default_factory=set)
    doubted: set[Workers] = field(default_factory=set)  # These pairs failed it, and may not fit together.
    # Choices stay together: they share the prompt's cache, and a harmful request reaches one pair at a time.
    last: tuple[Route, ...] = ()


class Fleet:
    def __init__(
        self, model: ModelIdentity, security: LinkSecurity, routing: Routing, skip_prefill_below: int = 0
    ) -> None:
        self.workers: dict[str, Worker] = {}
        self.retry_budget = RetryBudget()
        self._security, self._routing = security, routing
        self._hooks = FleetHooks(model, self._workers_changed, self._load_changed)
        self.engine_models = EngineModels(model.names[0] if model.names else "")
        self._adapters: frozenset[str] | None = None
        self._limits: wire.EngineLimits | None = None
        self._skipping = PrefillSkipping(skip_prefill_below) if skip_prefill_below else None
        self._mismatches = Mismatches()
        self._queue = WaitingLine(self._has_room)
        self._turns = itertools.count()

    def add(self, address: str, role: wire.Role, source: str, name: str | None = None) -> Worker:
        """Link to a worker. `name` is the DNS name that gave its address, which its certificate has."""
        security, tls = self._security, self._security.tls
        if tls and not tls.server_name:
            security = replace(security, tls=replace(tls, server_name=name))
        worker = self.workers[address] = Worker(address, role, source, security, self._hooks)
        return worker

    async def remove(self, worker: Worker) -> None:
        """Close the link to a worker, which moves its streams to others."""
        worker.retire("removal")
        if self.workers.get(worker.address) is worker:
            del self.workers[worker.address]
            self._workers_changed()
        await asyncio.shield(worker.link.close())  # A close that was cut short would not tell the streams.

    async def close(self) -> None:
        await asyncio.gather(*(self.remove(worker) for worker in list(self.workers.values())))

    @property
    def ready(self) -> bool:
        return bool(self._pools()[1])

    @property
    def queued(self) -> int:
        return len(self._queue)

    @property
    def context_length(self) -> int | None:
        """The shortest context that an engine reports, since any worker may have to take over any stream."""
        members = (worker for worker in self.workers.values() if not (worker.misfit or worker.mismatch))
        return min(filter(None, (worker.capabilities.context_length for worker in members)), default=None)

    @property
    def limits(self) -> wire.EngineLimits:
        if self._limits is None:
            self._limits = strictest(w.capabilities.limits for w in self._known() if not w.mismatch)
        return self._limits

    @property
    def adapters(self) -> frozenset[str]:
        """The workers' adapters. One that is down counts, or an outage would read as an unknown model."""
        if self._adapters is None:
            self._adapters = frozenset().union(*(worker.capabilities.adapters for worker in self._known()))
        return self._adapters

    async def reserve(
        self, placement: Placement, timeout: float, moving: bool, prompt: int = 0, written: int = 0
    ) -> Pair:
        """Find workers for the placement's prompt of that number, followed by `written` tokens.

        Each reservation of the pair must be given to `release`. A request that has had its turn goes first.
        """
        pick = partial(self._pick, placement, placement.prompts[prompt], written)
        if not self._queue and (pair := pick()):
            return pair
        loop = asyncio.get_running_loop()
        deadline, needs = loop.time() + timeout, placement.needs
        paused_since = 0.0
        goes_first = moving or bool(placement.avoid)
        with self._queue.join(needs, placement.tenant, placement.priority, goes_first) as waiter:
            while not (self._queue.next_up() is waiter and (pair := pick())):
                now = loop.time()
                deadline += now - paused_since if paused_since else 0  # A trainer's pause is not counted.
                paused_since = now if self._is_paused(needs) else 0
                left = deadline - now
                grace_is_over = not moving and timeout - left >= RECONNECT_GRACE_SECONDS
                is_hopeless = grace_is_over or (not moving and self._refuses_all)
                if not paused_since and (left <= 0 or (is_hopeless and not self._pools(needs)[1])):
                    raise self.refusal(needs)
                waiter.woken.clear()
                wait = RECONNECT_GRACE_SECONDS if paused_since else min(left, RECONNECT_GRACE_SECONDS)
                timer = loop.call_later(wait + _TIMER_SLACK_SECONDS, waiter.woken.set)
                try:
                    await waiter.woken.wait()
                finally:
                    timer.cancel()
            return pair

    def release(self, reservation: Reservation, refused: bool = False) -> None:
        """End a reservation, and back off from a worker that is up but `refused` the job."""
        reservation.end()
        worker = reservation.worker
        if refused and worker.usable:
            pause = worker.backoff.begin(worker.active)
            asyncio.get_running_loop().call_later(pause + _TIMER_SLACK_SECONDS, self._queue.wake)
        self._queue.wake()

    def bar(self, pair: Pair, why: str) -> None:
        """Keep apart two workers whose hand-off did not fit."""
        self._mismatches.add(pair.workers, why)
        self._workers_changed()

    def hand_off_failed(self, pair: Pair) -> bool:
        """Note a failure between a hand-off and the first token, and say whether the pair is in doubt."""
        return self._mismatches.failed(pair.workers, _possible_pairs(self._up()))

    def began_writing(self, pair: Pair, placement: Placement) -> None:
        if self._mismatches.worked(pair.workers, placement.doubted):
            self._workers_changed()

    @property
    def all_barred(self) -> bool:
        return self._mismatches.everywhere

    def require_cache_salt(self, required: bool) -> None:
        """Refuse or admit the workers that cannot honour a salt, each from its next heartbeat on."""
        self._hooks.needs_cache_salt = required

    def could_meet(self, needs: Needs) -> bool:
        return bool(_pools(self._known(), needs)[1])

    def lacking(self, needs: Needs) -> dict[str, str]:
        """List the fields that no pair can honour, with the reasons. A worker that is only down counts."""
        if not self.could_meet(frozenset()) or self.could_meet(needs):
            return {}
        lacked = frozenset(feature for feature in needs if not self.could_meet(frozenset({feature})))
        why = "this model's workers cannot honour it" + ("" if lacked else " together with the others")
        return dict.fromkeys(field_names(lacked or needs), why)

    def refusal(self, needs: Needs = frozenset()) -> ApiError:
        """Say why no pair can be had. Clients see this, so it names no address."""
        prefills, writers = self._pools(needs)
        if writers and not any(_paired(prefills, writers)):
            return unavailable("no_worker", "No prefill worker has the weight version of a decode worker.")
        if writers:
            return unavailable("overloaded", "Every worker stayed full for the router's --queue-timeout.")
        if self.ready:
            return unavailable("no_worker", f"No worker that {in_words(needs)} is ready.")
        misfits = {worker.problem for worker in self.workers.values() if worker.misfit}
        up = self._up()
        if {wire.ROLE_PREFILL, wire.ROLE_DECODE} <= {worker.role for worker in up}:
            sides = {f"{role_name(worker.role)} uses {worker.capabilities.kv_protocol}" for worker in up}
            misfits.add(f"the engines cannot hand off to each other ({', '.join(sorted(sides))})")
        missing = {wire.ROLE_PREFILL: "decode worker", wire.ROLE_DECODE: "prefill worker"}
        what = missing[up[0].role] if up and not misfits else "worker"
        return unavailable("no_worker", "; ".join([f"No {what} is ready", *sorted(misfits)]) + ".")

    @property
    def _refuses_all(self) -> bool:
        """Whether every worker answers and is refused, so that waiting for a link would not help."""
        return bool(self.workers) and all(worker.misfit for worker in self.workers.values())

    def _up(self) -> list[Worker]:
        return [worker for worker in self.workers.values() if worker.usable]

    def _known(self) -> list[Worker]:
        """List the workers that have said what they can do, whether or not they are up now."""
        return [w for w in self.workers.values() if w.capabilities.kv_protocol and not w.misfit]

    def _workers_changed(self) -> None:
        self._adapters = self._limits = None
        named = (w for w in self.workers.values() if w.capabilities.model and not w.problem)
        self.engine_models.review({worker.capabilities.model: worker.address for worker in named})
        up = self._up()
        self._mismatches.review(up, _possible_pairs(up))
        self._queue.wake()

    def _load_changed(self) -> None:
        if self._mismatches.any_barred:  # Bars run out, and heartbeats are when that is noticed.
            self._workers_changed()
        else:
            self._queue.wake()

    def _pools(self, needs: Needs = frozenset()) -> tuple[list[Worker], list[Worker]]:
        return _pools(
            [worker for worker in self.workers.values() if worker.usable and not worker.mismatch], needs
        )

    def _has_room(self, needs: Needs) -> bool:
        return any(_with_room(*self._pools(needs)))

    def _is_paused(self, needs: Needs) -> bool:
        """Whether a trainer's pause is why no pair is at work."""
        pools = self._pools(needs)
        running = ([worker for worker in pool if not worker.paused] for pool in pools)
        return any(worker.paused for pool in pools for worker in pool) and not any(_paired(*running))

    def _pick(self, placement: Placement, prompt: RoutedPrompt, written: int) -> Pair | None:
        tokens, routes = len(prompt.ids) + written, placement.last
        if not self._still_suits(placement, prompt, tokens):
            routes = self._choose(placement, prompt, tokens)
        if not routes:
            return None
        placement.last = routes
        reservations = (Reservation(route, prompt, tokens, route is routes[0]) for route in routes)
        return Pair(tuple(reservations))

    def _still_suits(self, placement: Placement, prompt: RoutedPrompt, tokens: int) -> bool:
        """Whether the workers of the request's last attempt can take this one too."""
        workers = tuple(route.worker for route in placement.last)
        if not workers or workers[-1].full or workers in self._mismatches:
            return False
        if workers[0].pairing != workers[-1].pairing:
            return False
        if self._skipping and workers[0].role == wire.ROLE_DECODE:
            rank = placement.last[0].rank
            if not (rank and self._skipping.suits(rank, prompt, tokens)):
                return False
        return all(
            placement.needs <= w.features and w.usable and w.takes_work and w not in placement.avoid
            for w in workers
        )

    def _choose(self, placement: Placement, prompt: RoutedPrompt, tokens: int) -> tuple[Route, ...]:
        """Choose a route for each leg, or none if no worker has room."""
        prefills, writers = self._pools(placement.needs)
        likeliest = self._likeliest(placement, prefills, writers) if placement.doubted else None
        if likeliest is not None:
            writers = [worker for worker in writers if any(pair[-1] is worker for pair in likeliest)]
        writers = _preferred(list(_with_room(prefills, writers)), placement.avoid)
        if not writers:
            return ()
        first = next(self._turns) % len(writers)  # Workers with equal loads take turns.
        in_turn = [*writers[first:], *writers[:first]]
        decode, rank = lightest(in_turn)
        if decode.role == wire.ROLE_PLAIN:
            plain = [worker for worker in writers if worker.role == wire.ROLE_PLAIN]
            return (self._routing.choose(plain, placement.conversation, prompt),)

        may_skip = not placement.avoid and placement.needs.isdisjoint(_NEVER_SKIPS_PREFILL)
        if (
            self._skipping
            and may_skip
            and (alone := self._skipping.route(in_turn, rank.held_tokens, prompt, tokens))
        ):
            return (alone,)

        partners = [worker for worker in prefills if worker.pairing == decode.pairing and not worker.paused]
        partners = [worker for worker in partners if likeliest is None or (worker, decode) in likeliest]
        partners = [worker for worker in partners if (worker, decode) not in self._mismatches] or partners
        partners = _preferred([worker for worker in partners if not worker.backing_off], placement.avoid)
        if not partners:
            return ()
        route = self._routing.choose(partners, placement.conversation, prompt)
        return (route, Route(decode, rank, tracks_cache=bool(self._skipping)))

    def _likeliest(self, placement: Placement, prefills: list[Worker], writers: list[Worker]) -> set[Workers]:
        """Narrow the choice after a failed hand-off. Waiting for room is better than another such pair."""
        running = [worker for worker in (*prefills, *writers) if not worker.paused]
        pairs = {pair for pair in _possible_pairs(running) if pair[0].pairing == pair[-1].pairing}
        pairs = self._mismatches.hopeful(pairs) or pairs
        with_room = [pair for pair in pairs if not (pair[0].backing_off or pair[-1].full)]
        return self._mismatches.likeliest(with_room, placement.avoid)


def _possible_pairs(workers: list[Worker]) -> Iterator[tuple[Worker, ...]]:
    for writer in workers:
        if writer.role == wire.ROLE_PLAIN:
            yield (writer,)
        elif writer.role == wire.ROLE_DECODE:
            yield from ((prefill, writer) for prefill in _partners(writer, workers))


def _partners(decode: Worker, workers: list[Worker]) -> list[Worker]:
    protocol = decode.capabilities.kv_protocol
    return [w for w in workers if w.role == wire.ROLE_PREFILL and w.capabilities.kv_protocol == protocol]


def _pools(workers: list[Worker], needs: Needs) -> tuple[list[Worker], list[Worker]]:
    """Of the workers that meet the needs, return those that prefill and those that could write an answer."""
    able = [worker for worker in workers if needs <= worker.features] if needs else workers
    prefills = [worker for worker in able if worker.role == wire.ROLE_PREFILL]
    protocols = {worker.capabilities.kv_protocol for worker in prefills}
    writers = [
        worker
        for worker in able
        if worker.role == wire.ROLE_PLAIN
        or (worker.role == wire.ROLE_DECODE and worker.capabilities.kv_protocol in protocols)
    ]
    return prefills, writers


def _with_room(prefills: list[Worker], writers: list[Worker]) -> Iterator[Worker]:
    """Yield the writers that have room. A decode worker has none unless one of its partners has too."""
    return _paired([w for w in prefills if w.takes_work], (w for w in writers if not w.full))


def _paired(prefills: list[Worker], writers: Iterable[Worker]) -> Iterator[Worker]:
    """Yield the writers that need no partner, or have one with the same weights."""
    pairings = {worker.pairing for worker in prefills}
    return (worker for worker in writers if worker.role == wire.ROLE_PLAIN or worker.pairing in pairings)


def _preferred(workers: list[Worker], avoid: Collection[Worker]) -> list[Worker]:
    """Leave out the workers that have failed this request or are resting, unless no other is left."""
    untried = [worker for worker in workers if worker not in avoid] or workers
    return [worker for worker in untried if not worker.resting] or untried

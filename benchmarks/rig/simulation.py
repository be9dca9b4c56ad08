"""Real `Fleet`s, and the shims' real ledgers, before simulated prefill engines in simulated time.

An engine computes one prompt at a time, in order of arrival, at a fixed rate for the tokens that its LRU
cache lacks. The time to the first token is that wait and that work. Decode is taken to be free.
"""

import collections
import heapq
import itertools
import random
import time
import tracemalloc
from array import array
from dataclasses import dataclass
from unittest import mock

from rig.traffic import BLOCK_TOKENS
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.handoff import VERSION
from thinkrelay.relay.link import shortest_pause
from thinkrelay.relay.prefix_cache import blocks_of
from thinkrelay.relay.security import LinkSecurity
from thinkrelay.router.fleet.fleet import Fleet, Placement
from thinkrelay.router.fleet.identity import ModelIdentity
from thinkrelay.router.fleet.ranks import RoutedPrompt
from thinkrelay.router.fleet.routing import ROUTINGS, stable_hash
from thinkrelay.worker.ledger import Ledger
from thinkrelay.worker.shim import HEARTBEAT_SECONDS

LOAD = 0.8  # The workers would be so busy if they found nothing cached.
NETWORK_SECONDS = 0.001
CAPABILITIES = wire.Capabilities(kv_protocol="simulated")


@dataclass(frozen=True)
class SetUp:
    routers: int = 1
    workers: int = 8
    cache_tokens: int = 1_000_000  # The engines do not report it, so the routers assume a million.


@dataclass
class Result:
    waits: list
    cached_share: float
    placing_seconds: float  # This is the routers' CPU time for one request.


class Clock:
    def __init__(self):
        self.now, self._events, self._order = 0.0, [], itertools.count()

    def monotonic(self):
        return self.now

    def after(self, seconds, function, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), function, arguments))

    def run_until(self, moment):
        while self._events and self._events[0][0] <= moment:
            self.now, _, function, arguments = heapq.heappop(self._events)
            function(*arguments)
        self.now = moment


class Engine:
    def __init__(self, clock, tokens_a_second, cache_tokens):
        self._clock, self._rate, self._most_blocks = clock, tokens_a_second, cache_tokens // BLOCK_TOKENS
        self._cache, self.free_at = collections.OrderedDict(), 0.0

    def compute(self, request):
        """The seconds until it is done, and its cached tokens. It finds all that came before it cached."""
        cache = self._cache
        cached = min(
            BLOCK_TOKENS * len(list(itertools.takewhile(cache.__contains__, request.blocks))), request.tokens
        )
        for block in reversed(request.blocks):  # A prefix is evicted from its end.
            cache[block] = None
            cache.move_to_end(block)
        while len(cache) > self._most_blocks:
            cache.popitem(last=False)
        self.free_at = max(self.free_at, self._clock.now) + (request.tokens - cached) / self._rate
        return self.free_at - self._clock.now, cached


class Shim:
    """It tells the routers what a real one does, and as late."""

    def __init__(self, clock, engine, views, phase):
        """`views` are the `Worker`s by which the routers know it."""
        self._clock, self.engine, self._views = clock, engine, views
        self._ledger = Ledger()
        self._entries, self._news = {view: {} for view in views}, {view: [] for view in views}
        self._last_beat, self._next_beat, self._beats = 0.0, phase, 0
        self._report()
        clock.after(phase, self._beat, 0)

    def start(self, view, start):
        self._entries[view][start.leg] = self._ledger.enter(start)
        for other in self._views:
            if other is not view and start.blocks:
                self._news[other].append(wire.CachedPrompt(blocks=start.blocks))
        self._load_changed()

    def end(self, view, leg):
        self._entries[view].pop(leg).leave_queue(computed=True)
        self._load_changed()

    def _load_changed(self):
        soonest = max(self._last_beat + shortest_pause(len(self._views)), self._clock.now)
        if len(self._views) > 1 and soonest < self._next_beat:
            self._beats, self._next_beat = self._beats + 1, soonest
            self._clock.after(soonest - self._clock.now, self._beat, self._beats)

    def _beat(self, number):
        if number == self._beats:  # Or else an earlier one has taken its place.
            self._report()
            self._last_beat, self._next_beat = self._clock.now, self._clock.now + HEARTBEAT_SECONDS
            self._clock.after(HEARTBEAT_SECONDS, self._beat, number)

    def _report(self):
        loads = self._ledger.loads({view: legs.values() for view, legs in self._entries.items()})
        legs = sum(map(len, self._entries.values()))
        for index, view in enumerate(self._views):
            status = status_of(
                wire.ROLE_PREFILL,
                load=legs,
                own_load=len(self._entries[view]),
                ranks=loads[view],
                routers=len(self._views),
                router_index=index,
            )
            self._clock.after(NETWORK_SECONDS, view.reported, status)
            if news := self._news[view]:
                self._clock.after(NETWORK_SECONDS, view.cached, news)
                self._news[view] = []


class NoLink:
    def __init__(self, *_):
        pass

    def start(self, start, leg):
        """The simulation hands `start` to the shim itself."""


def status_of(role, **fields):
    return wire.Status(version=VERSION, role=role, capabilities=CAPABILITIES, **fields)


def prompt_of(request):
    ids = array("I")
    for block in request.blocks:
        ids += array("I", [block % 2**32]) * BLOCK_TOKENS
    return ids[: request.tokens]


async def simulate(requests, routing, set_up):
    clock = Clock()
    with (
        mock.patch("thinkrelay.router.fleet.worker.Link", NoLink),
        mock.patch("thinkrelay.router.fleet.routing.time", clock),
        mock.patch("thinkrelay.router.fleet.ranks.time", clock),
        mock.patch("thinkrelay.worker.ledger.time", clock),
    ):
        return await _replay(requests, routing, set_up, clock)


async def _replay(requests, routing, set_up, clock):
    """A larger fleet gets the requests so much faster, and each of its workers is as fast as before."""
    dice, speed = random.Random(0), set_up.workers / SetUp.workers
    began, seconds = requests[0].seconds, requests[-1].seconds - requests[0].seconds
    rate = sum(request.tokens for request in requests) / seconds / SetUp.workers / LOAD
    fleets, shims = (
        [Fleet(ModelIdentity(""), LinkSecurity(), ROUTINGS[routing]()) for _ in range(set_up.routers)],
        {},
    )
    for fleet in fleets:
        fleet.add("decode", wire.ROLE_DECODE, "flag").reported(status_of(wire.ROLE_DECODE, ranks=[{}]))
    for number in range(set_up.workers):
        views = [fleet.add(f"prefill-{number}", wire.ROLE_PREFILL, "flag") for fleet in fleets]
        engine = Engine(clock, rate, set_up.cache_tokens)
        shims[views[0].address] = Shim(clock, engine, views, dice.random())

    def finish(fleet, pair, leg):
        shims[pair.prefill.address].end(pair.prefill, leg)
        for reservation in pair.reservations:
            fleet.release(reservation)

    waits, cached_tokens, placing = [], 0, 0.0
    for leg, request in enumerate(requests):
        clock.run_until(1 + (request.seconds - began) / speed)
        fleet, ids, opening = dice.choice(fleets), prompt_of(request), request.blocks[:2]
        name = stable_hash(repr(opening))
        before = time.process_time()
        pair = await fleet.reserve(Placement(name, [RoutedPrompt(ids)]), timeout=0, moving=False)
        placing += time.process_time() - before
        start, shim = (
            wire.Start(leg=leg, job={"prompt": ids.tobytes()}),
            shims[pair.prefill.address],
        )
        pair.reservations[0].start(start, None)
        shim.start(pair.prefill, start)
        wait, cached = shim.engine.compute(request)
        clock.after(wait, finish, fleet, pair, leg)
        waits.append(wait)
        cached_tokens += cached
    return Result(waits, cached_tokens / sum(request.tokens for request in requests), placing / len(requests))


async def heaviest_placing(workers=64, tokens=100_000):
    """Seconds to place a long prompt, and the bytes of all estimates, when each is full of its like."""
    fleet, dice = Fleet(ModelIdentity(""), LinkSecurity(), ROUTINGS["cost"]()), random.Random(0)
    document = array("I", dice.randbytes(4 * (tokens - 1000)))
    start = blocks_of(document)
    with mock.patch("thinkrelay.router.fleet.worker.Link", NoLink):
        views = [fleet.add(f"worker-{number}", wire.ROLE_PLAIN, "flag") for number in range(workers)]
    tracemalloc.start()
    for view in views:
        view.reported(status_of(wire.ROLE_PLAIN, ranks=[{}]))
        view.cached([wire.CachedPrompt(blocks=start + dice.randbytes(32)) for _ in range(100)])
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    prompts = [document + array("I", dice.randbytes(4000)) for _ in range(100)]
    before = time.process_time()
    for number, ids in enumerate(prompts):
        pair = await fleet.reserve(Placement(number, [RoutedPrompt(ids)]), 0, False)
        fleet.release(pair.reservations[0])
    return (time.process_time() - before) / len(prompts), size

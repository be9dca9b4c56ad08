"""Placing by tokens, through real routers and shims."""

import asyncio
import contextlib
from array import array
from types import SimpleNamespace
from unittest import mock

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.deployment import deploy, until
from support.scripted import ScriptedEngine, fail_at
from support.turns import END
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.handoff import VERSION
from thinkrelay.relay.security import LinkSecurity
from thinkrelay.router.fleet.fleet import Fleet, Placement
from thinkrelay.router.fleet.identity import ModelIdentity
from thinkrelay.router.fleet.ranks import RoutedPrompt
from thinkrelay.router.fleet.routing import CostRouting
from thinkrelay.worker.ledger import Ledger

ALONE = {"decodes_alone": True}


def asking(topic, clauses=0, question=""):
    text = " ".join(f"{topic} {n} applies." for n in range(clauses))
    return [{"role": "user", "content": f"{topic}: {text} {question}"}]


class Reporting(ScriptedEngine):
    def __init__(self, stage, **figures):
        super().__init__(stage)
        self.figures = wire.EngineLoad(**figures)

    async def load(self):
        await super().load()
        return self.figures


async def last_prefill(d, messages, **settings):
    """The shim that computed the prompt, and its engine's task."""
    script = d.write(f"Hi{END}")
    assert (await d.chat(messages=messages, **settings)).status == 200
    return next(shim for shim in d.shims if script.prefills[0] in shim.engine.served), script.prefills[0]


def view(d, shim):
    return d.fleet.workers[shim.address]


@contextlib.asynccontextmanager
async def open_requests(d):
    """Yields a function that sends a request, and returns once an engine has it in `tasks`."""
    held = []

    async def send(tasks, messages, **settings):
        before = len(tasks)
        held.append(asyncio.create_task(d.chat(messages=messages, **settings)))
        await until(lambda: len(tasks) > before)

    try:
        yield send
    finally:
        for request in held:
            request.cancel()
        await asyncio.gather(*held, return_exceptions=True)


def never(*_):
    return asyncio.Event().wait()


@pytest.mark.parametrize("routers", [1, 2])
async def test_short_prompts_avoid_one_long_one_though_they_outnumber_it(routers):
    async with deploy(prefill=2) as d, open_requests(d) as send:
        script, first = d.write(f"Hi{END}", before_prefill=never), d.url
        if routers == 2:
            await d.add_router()
        await send(script.prefills, asking("Long", 300), url=first)
        (long,) = d.busy("prefill")
        await until(lambda: view(d, long).describe()["queued_tokens"] > 1000)
        for number in range(6):
            await send(script.prefills, asking(f"Short {number}"))
        assert len(long.engine.running) == 1


@pytest.mark.parametrize("role", ["prefill", "plain"])
async def test_a_prompt_that_was_given_up_before_it_was_computed_does_not_count_as_cached(role):
    async with deploy(**{"prefill": 0, "decode": int(role == "prefill"), role: 1}) as d:
        own = view(d, shim := d.pool(role)[0])
        d.write(f"Hi{END}")
        await d.chat(messages=asking("Long", 100))
        cached, queued = own.ranks[0].cache.tokens, []
        for _ in range(2):  # The client loses patience, and tries again.
            script = d.write(f"Hi{END}", before_prefill=never, before_step=never)
            async with open_requests(d) as send:
                await send(script.prefills if role == "prefill" else script.decodes, asking("Long", 400))
                queued.append(own.ranks[0].queued)
            await until(lambda: not (own.active or shim.engine.running))
        assert queued[0] == queued[1] > 1000 and own.ranks[0].cache.tokens == cached > 0

        await d.add_router()  # It knows only what the shim tells it.
        await until(lambda: view(d, shim).ranks[0].cache.tokens)
        assert view(d, shim).ranks[0].cache.tokens == cached


async def test_decode_goes_by_the_tokens_held_the_written_ones_included():
    async with deploy(decode=2) as d, open_requests(d) as send:
        script = d.write("word " * 2000, step_tokens=1500, pause=60)
        await send(script.decodes, asking("Long answer"))
        (long,) = d.busy()
        await until(lambda: view(d, long).describe()["held_tokens"] > 1500)
        script = d.write(f"Hi{END}", pause=60)
        for number in range(6):
            await send(script.decodes, asking(f"Short {number}"))
        assert len(long.engine.running) == 1


async def test_other_routers_learn_what_is_cached_whether_they_were_there_or_join_later():
    async with deploy(prefill=4) as d:
        first, documents = d.url, [f"Topic{n}" for n in range(6)]
        holders = [(await last_prefill(d, asking(topic, 100)))[0] for topic in documents[:3]]
        await d.add_router()
        holders += [(await last_prefill(d, asking(topic, 100), url=first))[0] for topic in documents[3:]]
        await until(lambda: sum(len(list(w.ranks[0].cache)) for w in d.fleet.workers.values()) == 6)
        for topic, holder in zip(documents, holders, strict=True):
            assert (await last_prefill(d, asking(topic, 100, "And why?")))[0] is holder


async def test_each_rank_is_a_cache_of_its_own_and_both_legs_are_pinned():
    async with deploy(prefill=0, decode=0) as d, open_requests(d) as send:
        for role in ("prefill", "decode"):
            d.add_shim(role, engine=Reporting(d, ranks=4))
        await d.add_router()
        ranks = [(await last_prefill(d, asking(f"Topic{n}", 60)))[1].rank for n in range(8)]
        assert len(set(ranks)) > 1
        assert [(await last_prefill(d, asking(f"Topic{n}", 60, "Why?")))[1].rank for n in range(8)] == ranks
        script = d.write(f"Hi{END}", pause=60)
        for _ in range(4):
            await send(script.decodes, asking("Same"))
        assert sorted(task.rank for task in script.decodes) == [0, 1, 2, 3]


async def test_an_engine_that_was_down_is_taken_to_have_an_empty_cache():
    async with deploy() as d:
        shim, _ = await last_prefill(d, asking("Topic", 100))
        assert view(d, shim).ranks[0].cache.tokens
        shim.engine.down = True
        await until(lambda: view(d, shim).problem)
        shim.engine.down = False
        await d.add_router()
        assert not view(d, shim).ranks[0].cache.tokens


async def test_a_prompt_with_little_uncached_text_skips_prefill():
    async with deploy(decode=2, engine=ALONE, skip_prefill_below=200) as d:

        async def skips(messages, **settings):
            script = d.write(f"Hi{END}")
            assert (await d.chat(messages=messages, **settings)).summary[1] == "Hi"
            return not script.prefills

        assert await skips(asking("Short"), n=2)
        assert not await skips(asking("Long", 200))
        for _ in range(3):  # Only one of the decode workers has it.
            assert await skips(asking("Long", 200, "Why?"))
        assert not await skips(asking("Long", 200, "Why?"), cache_salt="other")

        script = d.write(f"Hi{END}")
        batch = {"prompt": ["Short", asking("Unseen", 200)[0]["content"]], "max_tokens": 4}
        async with d.http.post(f"{d.url}/v1/completions", json=batch) as response:
            assert response.status == 200
        assert [len(task.prompt) > 200 for task in script.prefills] == [True]

        script = d.write(f"One two three{END}", before_step=fail_at(1))
        assert (await d.chat(stream=True)).summary[1] == "One two three"
        assert len(script.prefills) == 1


@pytest.mark.parametrize("settings", [{"engine": ALONE}, {"skip_prefill_below": 200}])
async def test_prefill_is_skipped_only_if_both_the_flag_and_the_engine_allow(settings):
    async with deploy(**settings) as d:
        assert (await last_prefill(d, asking("Short")))[0] is d.pool("prefill")[0]


async def test_the_engines_figures_are_gauges_of_their_pool():
    async with deploy(prefill=0, decode=0) as d:
        d.add_shim("prefill", engine=Reporting(d, queued_requests=7))
        for running, usage in ((2, 0.25), (3, 0.75)):
            d.add_shim(
                "decode", engine=Reporting(d, running_requests=running, queued_requests=1, kv_usage=usage)
            )
        await d.add_router()

        async def figures():
            async with d.http.get(f"{d.url}/metrics") as response:
                families = text_string_to_metric_families(await response.text())
            samples = (one for family in families for one in family.samples if "_engine_" in one.name)
            return {
                (one.name.removeprefix("thinkrelay_engine_"), one.labels["role"]): one.value
                for one in samples
            }

        assert await figures() == {
            ("queued_requests", "prefill"): 7,
            ("running_requests", "prefill"): 0,
            ("queued_requests", "decode"): 2,
            ("running_requests", "decode"): 5,
            ("kv_usage_ratio", "decode"): 0.5,
        }
        await d.shims[-1].kill()
        await until(lambda: view(d, d.shims[-1]).problem)
        assert (await figures())["kv_usage_ratio", "decode"] == 0.25


@pytest.fixture
def clock():
    """Fleets with no links, which hear only what a test tells them, in time that stands still."""
    clock = SimpleNamespace(now=100.0, monotonic=lambda: clock.now)
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch("thinkrelay.router.fleet.worker.Link"))
        for module in ("router.fleet.routing", "router.fleet.ranks", "worker.ledger"):
            stack.enter_context(mock.patch(f"thinkrelay.{module}.time", clock))
        yield clock


def tell(worker, **fields):
    capabilities, fields = {"kv_protocol": "scripted"}, {"ranks": [{}]} | fields
    worker.reported(wire.Status(version=VERSION, role=worker.role, capabilities=capabilities, **fields))


def fleet_of(count, role=wire.ROLE_PREFILL, **fields):
    fleet = Fleet(ModelIdentity(""), LinkSecurity(), CostRouting())
    workers = [fleet.add(f"worker-{number}", role, "flag") for number in range(count)]
    for worker in [*workers, fleet.add("decode", wire.ROLE_DECODE, "flag")]:
        tell(worker, **fields)
    return fleet, workers


async def place(fleet, conversation, tokens=5000, text=None):
    ids = array("I", [conversation if text is None else text]) * tokens
    return await fleet.reserve(Placement(conversation, [RoutedPrompt(ids)]), 0, False)


def finish(fleet, pair):
    for reservation in pair.reservations:
        fleet.release(reservation)


async def test_requests_that_were_sent_past_a_shim_count_as_usual_ones(clock):
    fleet, (shared, own) = fleet_of(2)
    finish(fleet, await place(fleet, 0))
    tell(shared, load=4)
    tell(own, load=1, ranks=[{"requests": 1, "queued_tokens": 7000}])
    assert [(await place(fleet, number)).prefill for number in (1, 2, 3, 4)] == [*[own] * 3, shared]


async def test_conversations_spread_and_every_router_breaks_their_ties_alike(clock):
    chosen = []
    for fleet, _ in (fleet_of(4), fleet_of(4)):
        chosen.append([])
        for conversation in range(12):
            finish(fleet, pair := await place(fleet, conversation))
            chosen[-1].append(pair.prefill.address)
    assert chosen[0] == chosen[1] and len(set(chosen[0])) > 2


async def test_a_shim_of_the_last_release_is_refused_with_both_versions(clock):
    fleet, (worker,) = fleet_of(1)
    worker.lost("it was restarted")
    worker.reported(wire.Status(version=1, role=worker.role, capabilities={"kv_protocol": "scripted"}))
    assert worker.state == "refused"
    assert f"link version 1 and the router {VERSION}" in fleet.refusal().message


async def test_routers_that_share_a_burst_keep_to_different_workers(clock):
    chosen = []
    for index in range(2):
        fleet, workers = fleet_of(8, ranks=[{}], routers=2, router_index=index)
        for burst in range(5):
            clock.now += 3
            pairs = [await place(fleet, 10 * burst + number) for number in range(4)]
            for pair in pairs:
                finish(fleet, pair)
        chosen += [workers.index(pair.prefill) for pair in pairs]
    assert sorted(chosen) == list(range(8))


async def test_a_prompt_that_is_nearly_done_counts_for_little_until_it_is_overdue(clock):
    _, (worker,) = fleet_of(1)
    ledger, start = Ledger(), wire.Start(job={"prompt": bytes(4 * 10_000)})
    first, second = ledger.enter(start), ledger.enter(start)
    clock.now += 10
    first.leave_queue(computed=True)
    clock.now += 2
    tell(worker, load=1, ranks=ledger.loads({"other": [second], "this": []})["this"])
    queued = []
    for seconds in (0, 5, 5, 5):
        clock.now += seconds
        queued.append(worker.ranks[0].queued_tokens - 128)
    assert queued == [8000, 3000, 1000, 10_000]


async def test_plain_workers_share_out_a_common_prompt_as_their_answers_pile_up(clock):
    fleet, workers = fleet_of(2, wire.ROLE_PLAIN, ranks=[{}])
    for conversation in range(30):
        (await place(fleet, conversation, text=0)).reservations[0].prompt_computed()
    assert [worker.active for worker in workers] == [15, 15]

"""A failure counts against whoever caused it: the request, a worker, or no one."""

import asyncio
import contextlib
from types import SimpleNamespace

import pytest

from support.deployment import Reply, deploy, until
from support.processes import free_port
from support.scripted import fail_at
from support.turns import END
from thinkrelay.engines.protocol import EngineError
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.fleet import backoff, mismatches
from thinkrelay.router.generation.failure_log import PROGRESS_TOKENS
from thinkrelay.router.generation.failure_policy import CRASHES, FRUITLESS_ATTEMPTS
from thinkrelay.router.limits import Limits

HI = f"Hi{END}"


def states(d):
    return [d.fleet.workers[shim.address].state for shim in d.shims]


def with_another_model(d, odd):
    """Decode finds that the blocks do not fit if just one of the pair is the `odd` shim."""
    for shim in d.pool("decode"):

        async def generate(task, prefilled, emit, engine=shim.engine, honest=shim.engine.generate):
            if (engine is odd.engine) != (task.id in [one.id for one in odd.engine.served]):
                raise EngineError(wire.OUTCOME_MISMATCH, "another model's cache")
            return await honest(task, prefilled, emit)

        shim.engine.generate = generate


@pytest.mark.parametrize(("role", "prefill", "decode"), [("decode", 2, 4), ("prefill", 2, 7)])
async def test_the_odd_worker_of_a_mismatch_leaves_the_pool_and_fails_no_request(
    role, prefill, decode, monkeypatch
):
    async with deploy(prefill=prefill, decode=decode, routing="round-robin") as d:
        with_another_model(d, odd := d.pool(role)[0])
        script = d.write(HI)
        assert {reply.status for reply in await asyncio.gather(*(d.chat() for _ in range(20)))} == {200}
        for _ in range(40):
            assert (await d.chat()).status == 200
        assert states(d) == ["refused" if shim is odd else "ready" for shim in d.shims]
        assert d.fleet.workers[odd.address].describe()["problem"] == "another model's cache"

        script.prefills.clear()
        await asyncio.gather(*(d.chat() for _ in range(8)))
        assert len(script.prefills) == 8
        monkeypatch.setattr(mismatches, "BARRED_SECONDS", 0)
        await until(lambda: set(states(d)) == {"ready"})


async def test_a_mismatch_is_an_error_only_when_no_pair_fits_and_does_not_close_the_fleet():
    async with deploy(decode=2) as d:
        script = d.write(HI, before_step=fail_at(0, wire.OUTCOME_MISMATCH, times=2))
        reply = await d.chat()
        assert (reply.status, reply.error["code"], len(script.decodes)) == (500, "worker_mismatch", 2)
        assert (await d.chat()).status == 200


@pytest.mark.parametrize("fault", ["tokenizer", "hand-off"])
async def test_a_refused_worker_never_caps_the_context_even_once_it_is_stopped(fault):
    async with deploy(prefill=0, decode=0) as d:
        d.add_shim("prefill")
        d.add_shim("decode", engine={"context_length": 4096})
        odd = d.add_shim("decode", tokenizer=fault == "tokenizer" and "other", engine={"context_length": 64})
        await d.add_router(wait=False)
        await until(lambda: len(d.fleet.workers) == 3 and "down" not in states(d))
        with_another_model(d, odd)
        d.write(HI)
        for _ in range(2):
            await d.chat()
        assert (states(d)[-1], d.fleet.context_length) == ("refused", 4096)
        await odd.drain()
        await until(lambda: states(d)[-1] == "down")
        assert d.fleet.context_length == 4096


@pytest.fixture
def clock(monkeypatch):
    """The back-off's time stands still until the test moves it."""
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(backoff, "time", clock)
    return clock


@pytest.mark.parametrize("hook", ["before_prefill", "before_step"])
async def test_a_full_engine_is_waited_for_and_not_blamed(clock, hook):
    async with deploy() as d:
        refusals = FRUITLESS_ATTEMPTS + 1
        script = d.write(HI, **{hook: fail_at(0, wire.OUTCOME_REFUSED, times=refusals)})
        answer = asyncio.create_task(d.chat())
        for tries in range(1, refusals + 1):
            await until(lambda tries=tries: d.fleet.queued and len(script.prefills) >= tries)
            assert (len(script.prefills), states(d)) == (tries, ["ready", "ready"])
            clock.now += backoff.LONGEST_PAUSE_SECONDS
            d.fleet._queue.wake()
        assert (await answer).status == 200


async def test_a_job_that_ends_makes_room_on_a_full_engine_at_once(clock):
    async def one_at_a_time(engine, _):
        if len(engine.running) > 1:
            raise EngineError(wire.OUTCOME_REFUSED, "full")
        await gate.wait()

    async with deploy() as d:
        gate, script = asyncio.Event(), d.write(HI, before_step=one_at_a_time)
        answers = [asyncio.create_task(d.chat())]
        await until(d.busy)
        for waiting in range(1, 5):
            answers.append(asyncio.create_task(d.chat()))
            await until(lambda waiting=waiting: d.fleet.queued == waiting)
        gate.set()
        assert {reply.status for reply in await asyncio.gather(*answers)} == {200}
        assert len(script.prefills) == len(answers) + 1


@pytest.mark.parametrize("others", [["plain"], ["prefill", "decode"]])
async def test_a_full_prefill_engine_holds_up_no_workers_that_can_do_without_it(clock, others):
    async with deploy(prefill=0, decode=0) as d:
        full = d.add_shim("prefill", engine={"kv_protocol": "its own"})
        d.add_shim("decode", engine={"kv_protocol": "its own"})
        for role in others:
            d.add_shim(role)
        await d.add_router(limits=Limits(queue_timeout=0))
        d.fleet.workers[full.address].backoff.begin(0)
        d.fleet.workers[d.shims[-1].address].ranks[0].requests += 1  # The full one's partner is the idlest.
        d.write(HI)
        assert (await d.chat()).status == 200


async def test_an_engine_that_stays_full_is_a_503_after_the_queues_time(clock):
    async with deploy(limits=Limits(queue_timeout=0.05)) as d:
        script = d.write(HI, before_step=fail_at(0, wire.OUTCOME_REFUSED, times=10**6))
        reply = await d.chat()
        assert (reply.status, reply.error["code"], len(script.prefills)) == (503, "overloaded", 1)


def test_the_pause_doubles_and_then_the_room_does(clock):
    full = backoff.Backoff()
    assert [full.begin(3), full.begin(2)] == [0.25, 0.25]
    assert (full.has_room(1), full.has_room(2)) == (True, False)
    rooms = []
    for step in (0.25, 0.5, 0.5):
        clock.now += step
        rooms.append(sum(map(full.has_room, range(100))))
    assert (rooms, full.begin(2)) == ([3, 4, 6], 0.5)
    full.succeeded()
    clock.now += 0.5
    assert full.begin(2) == 0.25


@pytest.mark.parametrize(
    ("prefill", "decode", "status"), [(True, True, 200), (True, False, 504), (False, True, 504)]
)
async def test_a_lease_is_the_engines_own_only_where_both_renew_it(prefill, decode, status):
    async with deploy(prefill=0, decode=0) as d:
        d.add_shim("prefill", engine={"renews_lease": prefill, "lease_seconds": 1e-9})
        d.add_shim("decode", engine={"renews_lease": decode})
        await d.add_router()
        script = d.write(HI)
        assert (await d.chat()).status == status
        assert len(script.prefills) == (1 if status == 200 else FRUITLESS_ATTEMPTS)


@contextlib.asynccontextmanager
async def proxy_to(address):
    """Yields its own address, and a function that resets the connections that it has."""
    transports = []

    async def copy(reader, writer):
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            while data := await reader.read(2**16):
                writer.write(data)

    async def serve(reader, writer):
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            shim_reader, shim_writer = await asyncio.open_connection(*address.split(":"))
            transports.extend([writer.transport, shim_writer.transport])
            await asyncio.gather(copy(reader, shim_writer), copy(shim_reader, writer))

    def reset():
        while transports:
            transports.pop().abort()

    port = free_port()
    async with await asyncio.start_server(serve, "127.0.0.1", port):
        yield f"127.0.0.1:{port}", reset
        reset()


@pytest.mark.parametrize("words_between", [1, PROGRESS_TOKENS])
@pytest.mark.parametrize("restarts", [False, True], ids=["reset", "death"])
async def test_a_stream_that_progresses_outlasts_any_number_of_resets_but_not_of_deaths(
    restarts, words_between
):
    stops = [number * words_between for number in range(1, CRASHES + 2)]

    async def wait_for_the_break(_, position):
        if stops and position == stops[0]:
            await asyncio.Event().wait()

    async with deploy(prefill=0, decode=0) as d, proxy_to(d.add_shim("plain").address) as (address, reset):
        await d.add_router(workers=[(address, wire.ROLE_PLAIN)])
        d.write(" word" * 200 + END, before_step=wait_for_the_break)
        async with d.post(stream=True) as response:
            read = b""
            async for line in response.content:
                read += line
                if stops and read.count(b"word") == stops[0]:
                    del stops[0]
                    if restarts:
                        await d.shims[0].kill()
                        d.shims[0].start()
                    else:
                        reset()
    reply = Reply(200, response.headers, read)
    if restarts:
        assert reply.error["code"] == "no_worker" and stops
    else:
        assert (reply.summary[1].split(), stops) == (["word"] * 200, [])

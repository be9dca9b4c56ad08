"""Ordinary events on a shared cluster, as each engine's source has them, are no outage."""

import asyncio
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.deployment import until
from support.stand_ins.core import KV_USAGE, Refusal
from support.stand_ins.fleet import Bench
from support.turns import END, TOOLS
from thinkrelay.engines.sglang import loads
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.worker import health, training
from thinkrelay.worker.engine_metrics import labelled

HI = f"Hi{END}"
OLD, NEW = {"version": "0.32.0"}, {"version": "0.35.0"}


@pytest.fixture
def quick_renewal(monkeypatch):
    monkeypatch.setattr(loads, "RENEWAL_SECONDS", 0.05)


def states(d):
    return [d.fleet.workers[shim.address].state for shim in d.shims]


async def statuses(d, count, **body):
    return {reply.status for reply in await asyncio.gather(*(d.chat(**body) for _ in range(count)))}


@pytest.mark.parametrize("kind", ["vllm-http", "vllm-grpc", "sglang-http"])
@pytest.mark.parametrize("odd", [0, 2], ids=["prefill", "decode"])
async def test_one_odd_worker_fails_no_request_and_is_not_paired_again(kind, odd):
    roles = ["prefill", "prefill", "decode", "decode", "decode"]
    roles[odd] = (roles[odd], {"kv_layout": "fp8"})
    async with Bench(kind) as bench:
        d = await bench.deployment(*roles, routing="round-robin")
        d.fleet.retry_budget._retries = 0  # A burst of such failures must not depend on it.
        bench.stage.write(HI)
        assert await statuses(d, 24) == {200}
        for _ in range(20):
            if "refused" not in states(d):  # Some pair has yet to be tried.
                assert await statuses(d, 3) == {200}
        assert states(d) == ["refused" if at == odd else "ready" for at in range(5)]
        before = len(bench.started[odd].seen)
        assert await statuses(d, 8) == {200} and len(bench.started[odd].seen) == before


@pytest.mark.parametrize("new", [NEW, OLD | {"kv_layout": "fp8"}], ids=["version", "setting"])
async def test_no_request_fails_in_the_middle_of_an_upgrade(new):
    async def keep_asking():
        while upgrading:
            answered.append((await d.chat()).status)

    async with Bench("vllm-http") as bench:
        d = await bench.deployment(*[("prefill", OLD), ("decode", OLD)] * 3, routing="round-robin")
        bench.stage.write(HI)
        upgrading, answered = True, []
        clients = asyncio.gather(*(keep_asking() for _ in range(6)))
        for number, old in enumerate(d.shims[:]):
            shim = await bench.add_worker(d, "decode" if number % 2 else "prefill", **new)
            worker = d.fleet.add(shim.address, shim.role.kind, "flag")
            await until(lambda worker=worker: worker.usable)
            await old.drain()
        upgrading = False
        await clients
        assert set(answered) == {200} and states(d)[6:] == ["ready"] * 6


@pytest.mark.parametrize("change", [{"paused": True}, {"weight_version": "2"}], ids=["pause", "update"])
async def test_a_failed_hand_off_does_not_wait_for_a_proven_pair_that_a_trainer_holds(change, monkeypatch):
    monkeypatch.setattr(training, "POLL_SECONDS", 0.05)
    async with Bench("vllm-http", dev_mode=True) as bench:
        d = await bench.deployment("prefill", "decode", routing="round-robin")
        bench.stage.write(HI)
        assert await statuses(d, 1) == {200}
        vars(bench.engines["prefill"]).update(change)
        proven, decode = d.fleet.workers.values()
        await until(lambda: proven.paused or proven.pairing != decode.pairing)
        for layout in ("fp8", "usual"):
            shim = await bench.add_worker(d, "prefill", kv_layout=layout)
            worker = d.fleet.add(shim.address, shim.role.kind, "flag")
            await until(lambda worker=worker: worker.usable)
        assert await asyncio.wait_for(statuses(d, 4), 20) == {200} and bench.started[2].seen


async def test_a_request_that_fails_on_every_pair_keeps_none_apart():
    async with Bench("vllm-http") as bench:
        d = await bench.deployment("prefill", "prefill", "decode", "decode")
        bench.stage.write(f"Not a number{END}")
        assert (await d.chat(structured_outputs={"regex": r"\d+"}, enable_thinking=False)).status == 502
        assert await statuses(d, 1) == {200} and set(states(d)) == {"ready"}


async def test_a_pair_that_has_worked_is_not_kept_apart_for_one_failure():
    async with Bench("vllm-http") as bench:
        d = await bench.deployment("prefill", "decode", "decode")
        bench.stage.write(HI)
        assert await statuses(d, 8) == {200}
        bench.engines["decode"].refusal = Refusal(500, "Internal server error")
        while bench.engines["decode"].refusal:
            assert await statuses(d, 1) == {200}
        assert set(states(d)) == {"ready"}


@pytest.mark.parametrize(
    ("kind", "options"),
    [(kind, version) for kind in ("vllm-http", "vllm-grpc") for version in (OLD, NEW)]
    + [("trtllm-grpc", {})],
)
async def test_a_request_that_kills_engines_takes_two_at_most(kind, options):
    async with Bench(kind, **options) as bench:
        deadly = bench.stage.encode("<tool_call>")[0]
        d = await bench.deployment("prefill", *[("decode", {"deadly": deadly})] * 5)
        bench.stage.write(f"Hi there{END}")
        reply = await d.chat(tools=TOOLS)  # Only the prompt's instructions for tools hold that token.
        assert (reply.status, reply.error["code"]) == (502, "request_crashes_workers")
        assert reply.headers["X-Should-Retry"] == "false"
        assert sum(not engine.healthy for engine in bench.started) == 2


@pytest.mark.parametrize(
    ("kind", "options", "most"),
    [
        ("vllm-http", {}, 1024),
        ("vllm-grpc", {}, 1024),
        ("vllm-http", OLD | {"speculates": True}, 0),
        ("vllm-grpc", OLD | {"speculates": True}, 0),
        ("trtllm-grpc", {}, 0),
    ],
)
async def test_more_biases_than_an_engine_holds_never_reach_it(kind, options, most):
    async with Bench(kind, **options) as bench:
        d = await bench.deployment("prefill", "decode")
        bench.stage.write(HI)
        reply = await d.chat(logit_bias=dict.fromkeys(range(most + 1), 1))
        assert (reply.status, reply.error["param"]) == (400, "logit_bias")
        assert "engines take" in reply.error["message"] and not bench.engines["prefill"].seen
        assert await statuses(d, 1, logit_bias=dict.fromkeys(range(most), 1)) == {200}


@pytest.mark.parametrize("chunked", [False, True])
async def test_trtllm_takes_a_prompt_past_its_batch_only_with_chunked_prefill(chunked):
    async with Bench("trtllm-grpc", max_num_tokens=64, chunked_prefill=chunked) as bench:
        d = await bench.deployment("prefill", "decode")
        bench.stage.write(HI)
        reply = await d.chat(messages=[{"role": "user", "content": "word " * 80}])
        assert reply.status == 200 if chunked else reply.error["code"] == "context_length_exceeded"
        assert set(states(d)) == {"ready"}


async def test_vllms_transfers_are_no_queue():
    async with Bench("vllm-http", waiting=2, transfers=5) as bench:
        load = await (await bench.described("decode")).load()
        assert (load.queued_requests, load.running_requests) == (2, 5)


@pytest.mark.parametrize("kind", ["sglang-http", "sglang-grpc"])
async def test_sglangs_decode_is_well_and_idle_while_its_requests_are_in_prefill(kind, quick_renewal):
    async with Bench(kind, reserved=2, unreserved=3) as bench, asyncio.timeout(20):
        decode = await bench.described("decode")
        load = await decode.load()
        assert (load.queued_requests, load.kv_usage) == (0, 0)
        bench.engines["decode"].running.update("abcdef")  # Now it is answers that leave no room.
        load = await decode.load()
        assert load.queued_requests == 3 and KV_USAGE / 2 < load.kv_usage <= KV_USAGE


@pytest.mark.parametrize("kind", ["sglang-http", "sglang-grpc"])
async def test_requests_that_get_just_ahead_of_sglangs_health_check_do_not_fail_it(kind, quick_renewal):
    async def overtaken():
        engine.unreserved = 1
        await health_request()

    async with Bench(kind) as bench:
        decode, engine = await bench.described("decode"), bench.engines["decode"]
        health_request, engine.health_request = engine.health_request, overtaken
        await asyncio.wait_for(decode.load(), 10)
        assert engine.unreserved
        engine.unreserved = 0


@pytest.mark.parametrize("in_prefill", [0, 1])
async def test_a_hung_sglang_scheduler_still_fails_its_health_check(in_prefill, quick_renewal):
    async with Bench("sglang-http", unreserved=in_prefill) as bench:
        decode = await bench.described("decode")
        bench.engines["decode"].hung_since = time.time()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(decode.load(), 0.5)
        bench.engines["decode"].hung_since = None


async def scrape(d, url, **headers):
    async with d.http.get(f"{url}/metrics", headers=headers) as response:
        return list(text_string_to_metric_families(await response.text()))


@pytest.mark.parametrize(
    ("kind", "name"), [("vllm-http", "vllm:num_requests_running"), ("sglang-http", "sglang:num_running_reqs")]
)
async def test_engines_behind_a_key_serve_and_only_the_operator_sees_their_metrics(kind, name):
    async with Bench(kind, key="secret") as bench:
        d = await bench.deployment("prefill", "decode", api_keys=["client"], admin_key="admin")
        bench.stage.write(HI)
        assert await statuses(d, 1, headers={"x-api-key": "client"}) == {200}
        families = await scrape(d, d.url, Authorization="Bearer admin")
        [family] = [family for family in families if family.name == name]
        assert family.type == "gauge"
        assert {one.labels["worker"] for one in family.samples} == {shim.address for shim in d.shims}
        assert not any("worker" in one.labels for f in families if ":" not in f.name for one in f.samples)
        assert not [one for one in await scrape(d, d.url, Authorization="Bearer client") if ":" in one.name]


async def test_of_two_routers_one_serves_a_workers_metrics():
    async with Bench("vllm-http") as bench:
        d = await bench.deployment("plain")
        first, first_fleet = d.url, d.fleet
        await d.add_router()
        await until(lambda: {w.routers for f in (first_fleet, d.fleet) for w in f.workers.values()} == {2})
        pages = [await scrape(d, url) for url in (first, d.url)]
        assert sorted(any(":" in family.name for family in page) for page in pages) == [False, True]


def test_an_engines_series_keep_their_families_and_labels():
    page = b"""# TYPE e:wait histogram
e:wait_bucket{le="1",n="a} 1 \\",worker=",worker="a"} 2
e:wait_count 2 1700000000000
e:bare 1e3
python_info{version="3"} 1
"""
    assert labelled(page, "[::1]:8").families[:] == [
        wire.MetricFamily(
            name="e:wait",
            comments=b"# TYPE e:wait histogram\n",
            samples=b'e:wait_bucket{worker="[::1]:8",le="1",n="a} 1 \\",worker=",exported_worker="a"} 2\n'
            b'e:wait_count{worker="[::1]:8"} 2 1700000000000\n',
        ),
        wire.MetricFamily(name="e:bare", samples=b'e:bare{worker="[::1]:8"} 1e3\n'),
    ]


@pytest.mark.parametrize("kind", ["vllm-http", "sglang-http"])
async def test_a_shim_seldom_writes_to_its_engines_log(kind, monkeypatch):
    monkeypatch.setattr(health, "CHECK_SECONDS", 0.01)
    async with Bench(kind) as bench:
        await bench.deployment("plain")
        engine = bench.engines["plain"]
        engine.access_log = ()
        await asyncio.sleep(2)
        assert len(engine.access_log) <= 6, engine.access_log

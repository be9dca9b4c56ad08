"""Helpers are real processes here. Jobs meet the test through named pipes, so nothing depends on timing."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest

from support.deployment import until
from support.models import build_model
from support.processes import free_port
from thinkrelay.parsers import Constraint
from thinkrelay.router.errors import ApiError, ContextOverflow
from thinkrelay.router.limits import Limits
from thinkrelay.router.prepare import scheduler
from thinkrelay.router.prepare.child import Bounds
from thinkrelay.router.prepare.grammar_check import GrammarChecker
from thinkrelay.router.prepare.helpers import Helpers, OutOfBounds
from thinkrelay.router.prepare.scheduler import Scheduler
from thinkrelay.router.request import Caller

pytestmark = pytest.mark.slow
AMPLE = Bounds(60, 2**28)


class Heavy:
    def __reduce__(self):
        raise AssertionError("it was sent")


HEAVY = Heavy()


@pytest.fixture
def helpers():
    started = Helpers([HEAVY], preload=int)
    yield started
    started.close()


@pytest.fixture
def work(helpers):
    return Scheduler(helpers, Limits())


def evaluated(source, **names):
    """A job. pytest's own modules cannot be found by name, so it is written as text."""
    return partial(eval, source, names)


def noting_pid(file, then):
    return evaluated(
        f"(print(__import__('os').getpid(), file=open({str(file)!r}, 'a'), flush=True), {then})[1]"
    )


async def pids(file, count=1):
    await until(lambda: file.exists() and file.read_text().count("\n") >= count)
    return [int(line) for line in file.read_text().split()]


SPIN, SLEEP = "sum(iter(int, 1))", "__import__('time').sleep(200)"


async def test_a_burst_of_cheap_jobs_lets_the_loop_turn_and_none_is_refused(helpers):
    scheduler, turns, seen = Scheduler(helpers, Limits(queue_timeout=0)), [], []

    async def count_turns():
        while True:
            turns.append(await asyncio.sleep(0))

    def job(tenant):
        seen.append((len(turns), tenant))
        time.sleep(0.006)

    counting = asyncio.create_task(count_turns())
    callers = [Caller("chat", tenant=tenant) for tenant in "aaaaab"]
    await asyncio.gather(*(scheduler.run(one, partial(job, one.tenant), on_loop=True) for one in callers))
    counting.cancel()
    assert len(set(seen)) == 6 and "".join(tenant for _, tenant in seen) == "aabaaa"


async def test_jobs_keep_to_the_first_helper_unless_it_stays_busy(work, tmp_path, monkeypatch):
    def pid():
        return work.run(Caller("chat"), os.getpid)

    with monkeypatch.context() as patient:
        patient.setattr(scheduler, "MOMENT_SECONDS", 60)
        [warm] = set(await asyncio.gather(*(pid() for _ in range(5))))
    os.mkfifo(gate := tmp_path / "gate")
    busy = asyncio.create_task(work.run(Caller("chat"), gate.read_text))
    await asyncio.sleep(0)
    assert await pid() != warm
    await asyncio.to_thread(gate.write_text, "")
    await busy
    assert await pid() == warm


async def test_a_reply_of_any_size_comes_back_whole(helpers):
    for size in (0, 100_000, 5_000_000, 1):
        assert await helpers.run(partial(bytes.upper, b"a" * size), AMPLE) == b"A" * size


async def test_a_helper_inherits_what_is_shared_and_no_open_file(helpers):
    assert await helpers.run(partial(id, HEAVY), AMPLE) == id(HEAVY)
    assert psutil.Process(await helpers.run(os.getpid, AMPLE)).num_fds() == 4


async def test_a_refusal_comes_back_whole_and_a_bug_as_a_500(helpers, caplog):
    with pytest.raises(ContextOverflow) as refusal:
        await helpers.run(evaluated("(_ for _ in ()).throw(error)", error=ContextOverflow(9, 8)), AMPLE)
    assert (refusal.value.status, refusal.value.tokens, refusal.value.field) == (400, 9, "messages")
    with pytest.raises(ApiError) as fault:
        await helpers.run(partial(int, "private"), AMPLE)
    assert fault.value.status == 500 and "job failed" in caplog.text and "private" not in caplog.text


@pytest.mark.parametrize(("source", "timed_out"), [(SPIN, True), ("bytearray(2**29)", False)])
async def test_native_code_is_held_to_its_bounds(helpers, source, timed_out):
    with pytest.raises(OutOfBounds) as passed:
        await helpers.run(evaluated(source), Bounds(0.05 if timed_out else 60, 2**26))
    assert passed.value.timed_out == timed_out
    assert await helpers.run(partial(int, "7"), AMPLE) == 7


async def test_a_job_stops_when_its_client_leaves(helpers, tmp_path):
    job = asyncio.create_task(helpers.run(noting_pid(tmp_path / "pids", SLEEP), AMPLE))
    [pid] = await pids(tmp_path / "pids")
    job.cancel()
    await until(lambda: not psutil.pid_exists(pid))


@pytest.mark.parametrize("with_fork_server", [False, True])
async def test_a_helper_killed_from_outside_is_retried_once_and_then_a_503(
    helpers, tmp_path, with_fork_server
):
    job = asyncio.create_task(helpers.run(noting_pid(tmp_path / "pids", SLEEP), AMPLE))
    for count in (1, 2):
        helper = psutil.Process((await pids(tmp_path / "pids", count))[-1])
        for process in [helper.parent()] * with_fork_server + [helper]:
            process.kill()
    with pytest.raises(ApiError) as refusal:
        await job
    assert (refusal.value.status, refusal.value.retry_after) == (503, 1)
    assert await helpers.run(partial(int, "7"), AMPLE) == 7


async def test_idle_helpers_that_were_killed_cost_no_request(helpers):
    for pid in await asyncio.gather(*(helpers.run(os.getpid, AMPLE) for _ in range(3))):
        os.kill(pid, signal.SIGKILL)
    assert await helpers.run(partial(int, "7"), AMPLE) == 7


@pytest.mark.parametrize("size", [0, 2**25])
@pytest.mark.parametrize(("tenant", "kind"), [("other", "grammar"), ("slow", "prompt")])
async def test_a_job_of_any_size_passes_a_queue_of_slow_schemas(
    work, tmp_path, monkeypatch, size, tenant, kind
):
    monkeypatch.setattr(scheduler, "SLOW_SECONDS", 200)
    endless = noting_pid(tmp_path / "pids", SLEEP)
    slow = [asyncio.create_task(work.run_in_helper("slow", "grammar", endless, 0, 200)) for _ in range(6)]
    await pids(tmp_path / "pids", 2)
    assert await work.run_in_helper(tenant, kind, partial(int, "7"), size, 200) == 7
    assert len(await pids(tmp_path / "pids")) == 2
    for job in slow:
        job.cancel()


@pytest.mark.parametrize("tenants", ["aaaa", "bcde"])
async def test_slow_jobs_give_way_and_still_finish(work, tmp_path, monkeypatch, tenants):
    monkeypatch.setattr(scheduler, "SLOW_SECONDS", 0.2)
    gate = tmp_path / "gate"
    is_open = f"__import__('pathlib').Path({str(gate)!r}).exists"
    wait = f"[__import__('time').sleep(0.01) for _ in iter({is_open}, True)]"
    job = noting_pid(tmp_path / "pids", f"({wait}, 'done')[1]")
    slow = [asyncio.create_task(work.run_in_helper(tenant, "", job, 0, 200)) for tenant in tenants]
    await pids(tmp_path / "pids", 2)
    assert await work.run_in_helper("a", "", partial(int, "7"), 0, 200) == 7
    assert not any(job.done() for job in slow)
    gate.touch()
    assert await asyncio.gather(*slow) == ["done"] * 4
    assert len(await pids(tmp_path / "pids")) <= 2 * 4


async def test_a_job_that_waits_too_long_is_a_503(helpers, tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "MOMENT_SECONDS", 60)
    work = Scheduler(helpers, Limits(queue_timeout=0.05))
    busy = asyncio.create_task(work.run(Caller("chat"), noting_pid(tmp_path / "pids", SLEEP)))
    [pid] = await pids(tmp_path / "pids")
    with pytest.raises(ApiError, match="--queue-timeout"):
        await work.run(Caller("chat"), int)
    busy.cancel()
    await until(lambda: not psutil.pid_exists(pid))


def constraint(schema):
    tag = {"type": "structural_tag", "format": {"type": "json_schema", "json_schema": schema}}
    return Constraint(json.dumps(tag), "")


async def test_every_verdict_on_a_schema_is_reached_once(work, helpers, monkeypatch):
    checker, run, jobs = GrammarChecker(work, 60), helpers.run, []
    monkeypatch.setattr(helpers, "run", lambda *job: jobs.append(job) or run(*job))
    good = constraint({"type": "integer"})
    leaving, *staying = [asyncio.create_task(checker.check(good, "tools")) for _ in range(4)]
    await until(lambda: jobs)
    leaving.cancel()
    await asyncio.gather(*staying)
    assert len(jobs) == 2

    slow = constraint({"type": "string", "pattern": "^.{1,8000}$"})
    hurried = GrammarChecker(work, 0.05)
    for _ in range(2):
        with pytest.raises(ApiError, match="response_format: its grammar cannot be compiled"):
            await checker.check(constraint({"$ref": "#/$defs/gone"}), "response_format")
        with pytest.raises(ApiError, match="takes more than"):
            await hurried.check(slow, "tools")
    assert len(jobs) == 4


COUNT_THREADS_AT_FORK = """
import os, psutil
from thinkrelay.cli.main import main

def count():
    print(psutil.Process().num_threads(), flush=True)
    os._exit(0)

os.register_at_fork(before=count)
main()
"""


def test_a_router_has_one_thread_when_it_first_forks(tmp_path):
    flags = [
        "--model",
        str(build_model("qwen3", tmp_path)),
        "--worker",
        f"127.0.0.1:{free_port()}",
        "--log-level",
        "debug",
    ]
    command = [sys.executable, "-c", COUNT_THREADS_AT_FORK, "router", *flags]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert ended.stdout == "1\n", ended.stderr

"""Helpers are real processes here. Jobs meet the test through named pipes, so nothing depends on timing."""

import asyncio
import json
import os
import signal
from functools import partial

import psutil
import pytest

from support.deployment import until
from thinkrelay.model import PromptError, allowance
from thinkrelay.parsers import Constraint
from thinkrelay.router.errors import ApiError, ContextOverflow
from thinkrelay.router.limits import Limits
from thinkrelay.router.prepare.child import Bounds
from thinkrelay.router.prepare.grammar_check import GrammarChecker
from thinkrelay.router.prepare.helpers import Helpers, OutOfBounds
from thinkrelay.router.prepare.scheduler import CostlyWork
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
    return CostlyWork(helpers, Limits(), lambda: 2)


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


async def test_a_cheap_job_stays_on_the_loop_and_a_costly_one_leaves_it(work):
    def pid_after(step):
        return evaluated(
            f"({step}, getpid())[1]", getpid=os.getpid, expect=allowance.expect, limited=allowance.is_limited
        )

    assert await work.run(Caller("chat"), pid_after("0")) == os.getpid()
    assert await work.run(Caller("chat"), pid_after("expect(1)")) != os.getpid()
    assert await work.run(Caller("chat"), pid_after("[0 for _ in iter(limited, False) if 0]")) != os.getpid()


async def test_the_loop_turns_between_jobs_that_spend_their_allowance(work):
    turns, seen = [], []

    async def count_turns():
        while True:
            turns.append(await asyncio.sleep(0))

    def job():
        seen.append(len(turns))
        work._spent_this_turn += 1

    counting = asyncio.create_task(count_turns())
    await asyncio.gather(*(work.run(Caller("chat"), job) for _ in range(5)))
    counting.cancel()
    assert len(set(seen)) == 5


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


@pytest.mark.parametrize("with_nursery", [False, True])
async def test_a_helper_killed_from_outside_is_retried_once_and_then_a_503(helpers, tmp_path, with_nursery):
    job = asyncio.create_task(helpers.run(noting_pid(tmp_path / "pids", SLEEP), AMPLE))
    for count in (1, 2):
        helper = psutil.Process((await pids(tmp_path / "pids", count))[-1])
        for process in [helper.parent()] * with_nursery + [helper]:
            process.kill()
    with pytest.raises(ApiError) as refusal:
        await job
    assert (refusal.value.status, refusal.value.retry_after) == (503, 1)
    assert await helpers.run(partial(int, "7"), AMPLE) == 7


async def test_idle_helpers_that_were_killed_cost_no_request(helpers):
    for pid in await asyncio.gather(*(helpers.run(os.getpid, AMPLE) for _ in range(3))):
        os.kill(pid, signal.SIGKILL)
    assert await helpers.run(partial(int, "7"), AMPLE) == 7


async def test_slow_jobs_never_keep_every_lane(work, tmp_path, monkeypatch):
    monkeypatch.setattr("thinkrelay.router.prepare.scheduler.QUICK_SECONDS", 0.05)
    endless = noting_pid(tmp_path / "pids", SPIN)
    slow = [asyncio.create_task(work.run_in_helper("", endless, 0, 200)) for _ in range(4)]
    await pids(tmp_path / "pids", 3)
    assert await work.run_in_helper("", partial(int, "7"), 0, 200) == 7
    assert not any(job.done() for job in slow)
    for job in slow:
        job.cancel()


def constraint(schema):
    tag = {"type": "structural_tag", "format": {"type": "json_schema", "json_schema": schema}}
    return Constraint(json.dumps(tag), "")


async def test_every_verdict_on_a_schema_is_reached_once(work, helpers, monkeypatch):
    checker, run, jobs = GrammarChecker(work, 60), helpers.run, []
    monkeypatch.setattr(helpers, "run", lambda *job: jobs.append(job) or run(*job))
    good = constraint({"type": "integer"})
    leaving, *staying = [asyncio.create_task(checker.check(good, "tools")) for _ in range(4)]
    await asyncio.sleep(0)
    leaving.cancel()
    await asyncio.gather(*staying)
    assert len(jobs) == 2

    slow = constraint({"type": "string", "pattern": "^.{1,8000}$"})
    hurried = GrammarChecker(work, 0.05)
    for _ in range(2):
        with pytest.raises(PromptError, match="response_format cannot be compiled"):
            await checker.check(constraint({"$ref": "#/$defs/gone"}), "response_format")
        with pytest.raises(PromptError, match="takes more than"):
            await hurried.check(slow, "tools")
    assert len(jobs) == 4

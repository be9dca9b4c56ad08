"""Beyond its ceiling a router refuses new requests at once, and finishes those that it has begun."""

import asyncio
import os
import socket
import time
from functools import partial

import pytest
import uvloop

from support.deployment import deploy
from support.processes import free_port
from support.turns import END
from thinkrelay.router.admission import admission
from thinkrelay.router.api.listener import Listener
from thinkrelay.router.errors import ApiError
from thinkrelay.router.limits import Limits
from thinkrelay.router.prepare import scheduler
from thinkrelay.router.prepare.helpers import Helpers
from thinkrelay.router.request import Caller


async def test_a_loop_that_stays_behind_refuses_new_requests_until_it_has_caught_up(monkeypatch):
    monkeypatch.setattr(admission, "LOOP_CHECK_SECONDS", 0.002)
    monkeypatch.setattr(admission, "LATE_SECONDS", 0.01)
    monkeypatch.setattr(admission, "LATE_CHECKS", 10)
    may_end = asyncio.Event()

    async def hog():
        while True:
            time.sleep(0.02)
            await asyncio.sleep(0)

    async with deploy() as d:
        d.write(f"Hi.{END}", before_step=lambda engine, at: may_end.wait() if at else asyncio.sleep(0))
        async with d.post(stream=True) as begun:
            d.write(f"Hi.{END}")
            time.sleep(0.3)
            assert (await d.chat()).status == 200
            hogging = asyncio.create_task(hog())
            while (reply := await d.chat()).status == 200:
                pass
            assert reply.status == 429 and reply.headers["Retry-After"] == "1"
            assert reply.error["code"] == "too_many_requests" and "overloaded" in reply.error["message"]
            may_end.set()
            assert b'"finish_reason":"stop"' in await begun.read()
        hogging.cancel()
        await asyncio.sleep(0.5)
        assert (await d.chat()).status == 200


@pytest.mark.parametrize("on_loop", [True, False])
async def test_a_queue_that_has_fallen_behind_takes_no_more_of_its_tenants_requests(on_loop, monkeypatch):
    monkeypatch.setattr(scheduler, "BACKLOG_SHARE", 0)
    helpers = Helpers([], preload=int)
    work = scheduler.Scheduler(helpers, Limits())

    def ask(tenant, job=os.getpid):
        return work.run_for(Caller("chat", tenant=tenant), job, on_loop)

    try:
        running, waiting, refused, other = await asyncio.gather(
            ask("a", partial(time.sleep, 0.01)), ask("a"), ask("a"), ask("b"), return_exceptions=True
        )
        assert running is None and type(waiting) is type(other) is type(await ask("a")) is int
        assert isinstance(refused, ApiError) and (refused.status, refused.retry_after) == (429, 1)
    finally:
        helpers.close()


def test_waiting_connections_are_accepted_together_and_none_after_the_port_is_closed():
    async def turns_to_accept(count):
        made, address = [], ("127.0.0.1", free_port())

        class Noting(asyncio.Protocol):
            def connection_made(self, transport):
                made.append(transport)

        await (listener := Listener(Noting)).open(*address)
        clients, turns = [socket.create_connection(address) for _ in range(count)], 0
        while len(made) < count:
            turns += await asyncio.sleep(0, 1)
        listener.close()
        for end in (*clients, *made):
            end.close()
        await asyncio.sleep(0.01)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address)
        return turns

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        assert runner.run(turns_to_accept(100)) < 10

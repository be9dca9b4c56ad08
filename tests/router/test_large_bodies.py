"""A burst of large bodies is read a few at a time."""

import asyncio

import pytest

from support.deployment import deploy, until
from support.turns import END
from thinkrelay.router.admission import large_bodies
from thinkrelay.router.limits import Limits

BODY = b'{"messages": [{"role": "user", "content": "Hi"}]}'.ljust(10_000)


@pytest.fixture(autouse=True)
def one_body_at_a_time(monkeypatch):
    monkeypatch.setattr(large_bodies, "LARGE_BYTES", 1000)
    monkeypatch.setattr(large_bodies, "UNPREPARED_BYTES", len(BODY))


async def send(d, pause, key="a"):
    """The status and text for a body whose last byte comes once `pause` has returned."""

    async def pieces():
        yield BODY[:-1]
        await pause()
        yield BODY[-1:]

    headers = {"Content-Length": str(len(BODY)), "x-api-key": key}
    async with d.http.post(f"{d.url}/v1/chat/completions", data=pieces(), headers=headers) as response:
        return response.status, await response.text()


async def test_a_line_that_moves_outlasts_the_timeouts_and_one_too_long_is_refused():
    limits = Limits(queue_timeout=2, reader_timeout=2, open_bytes=5 * len(BODY))
    async with deploy(limits=limits) as d:
        d.write(f"Hi{END}")
        assert (await send(d, lambda: asyncio.sleep(0)))[0] == 200  # This starts a helper.
        gates, sent = [asyncio.Event() for _ in range(6)], []
        for gate in gates:
            sent.append(asyncio.create_task(send(d, gate.wait)))
            await until(lambda: d.router.admission.open_requests == len(sent))
        status, text = await send(d, lambda: asyncio.sleep(0))
        assert status == 429 and "--max-open-bytes" in text
        assert d.router.admission.bytes.total < len(BODY) and (await d.chat()).status == 200
        for gate in gates:
            await asyncio.sleep(0.5)
            gate.set()
        assert [status for status, _ in await asyncio.gather(*sent)] == [200] * 6


async def test_a_line_that_stands_still_holds_up_only_its_own_tenant():
    async with deploy(limits=Limits(queue_timeout=1), api_keys=("a", "b")) as d:
        d.write(f"Hi{END}")
        stalled = asyncio.create_task(send(d, (gate := asyncio.Event()).wait))
        await until(lambda: d.router.admission.bytes.total)
        own, other = await asyncio.gather(*(send(d, lambda: asyncio.sleep(0), key) for key in "ab"))
        assert (own[0], other[0]) == (503, 200) and "--queue-timeout" in own[1]
        gate.set()
        assert (await stalled)[0] == 200

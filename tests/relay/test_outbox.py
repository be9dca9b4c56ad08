"""How long the shim gathers tokens."""

import asyncio
from unittest import mock

import pytest

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay import outbox as module
from thinkrelay.relay.outbox import MOST_HELD_TOKENS, RELEASED_TOKENS, Outbox


async def test_tokens_wait_for_one_timer_however_early_it_fires():
    outbox, frames = Outbox(), asyncio.Queue()
    with mock.patch.object(asyncio.get_running_loop(), "call_later") as call_later:
        outbox.tokens(1, [5], ())
        outbox.tokens(1, [6], ())
        _, fire, *arguments = call_later.call_args.args
        fire(*arguments)
    assert call_later.call_count == 1
    sending = asyncio.create_task(outbox.send_frames(frames.put))
    assert (await frames.get()).tokens == [5, 6]
    sending.cancel()


@pytest.fixture
async def link(monkeypatch):
    monkeypatch.setattr(module, "HOLD_SECONDS", 3600)
    outbox, frames = Outbox(), asyncio.Queue()
    sending = asyncio.create_task(outbox.send_frames(frames.put))
    yield outbox, frames.get
    sending.cancel()


async def test_held_tokens_pass_a_heartbeat_and_leave_with_their_own_legs_end(link):
    outbox, next_frame = link
    for leg, token in [(1, 5), (2, 6), (1, 7)]:
        outbox.hold(leg, [token], [wire.TokenLogprob(logprob=-token)])
    outbox.status(wire.Status())
    assert not (await next_frame()).tokens
    outbox.end(wire.End(leg=1))
    frame = await next_frame()
    assert (frame.legs, frame.tokens, frame.ends[0].leg) == ([1], [5, 7], 1)
    assert [entry.logprob for entry in frame.logprobs[0].entries] == [-5, -7]


async def test_of_too_many_held_tokens_the_oldest_legs_leave_whole(link):
    outbox, next_frame = link
    each = RELEASED_TOKENS // 2
    legs = range(1, MOST_HELD_TOKENS // each + 1)
    for token in range(each):
        for leg in legs:
            outbox.hold(leg, [token], ())
    frame = await next_frame()
    assert (frame.legs, frame.tokens) == ([1, 2], [*range(each)] * 2)
    outbox.hold(1, [5] * RELEASED_TOKENS, ())
    assert (await next_frame()).legs == [3, 4]


async def test_held_tokens_all_leave_in_time_though_no_more_come(link, monkeypatch):
    outbox, next_frame = link
    monkeypatch.setattr(module, "HOLD_SECONDS", 0.01)
    for leg, count in [(1, RELEASED_TOKENS), (2, RELEASED_TOKENS), (3, 1)]:
        outbox.hold(leg, [leg] * count, ())
    tokens = []
    while len(tokens) <= 2 * RELEASED_TOKENS:
        tokens += (await next_frame()).tokens
    assert tokens == [1] * RELEASED_TOKENS + [2] * RELEASED_TOKENS + [3]


@pytest.mark.parametrize("news", [{"paused": True}, {"weight_version": "v2"}])
async def test_held_tokens_arrive_before_news_of_a_trainer(link, news):
    outbox, next_frame = link
    outbox.hold(1, [5], ())
    outbox.status(wire.Status(**news))
    first, second = await next_frame(), await next_frame()
    assert (first.tokens, first.HasField("status"), second.status) == ([5], False, wire.Status(**news))

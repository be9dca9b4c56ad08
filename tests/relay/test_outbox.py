"""How long the shim gathers tokens."""

import asyncio
from unittest import mock

from thinkrelay.relay.outbox import Outbox


async def test_tokens_wait_for_one_timer_however_early_it_fires():
    outbox, frames = Outbox(), asyncio.Queue()
    with mock.patch.object(asyncio.get_running_loop(), "call_later") as call_later:
        outbox.tokens(1, [5])
        outbox.tokens(1, [6])
        _, fire, *arguments = call_later.call_args.args
        fire(*arguments)
    assert call_later.call_count == 1
    sending = asyncio.create_task(outbox.send_frames(frames.put))
    assert (await frames.get()).tokens == [5, 6]
    sending.cancel()

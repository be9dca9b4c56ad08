"""SGLang's load and health, which both mislead while a decode engine's requests are still in prefill."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from thinkrelay.engines.remote import engine_load
from thinkrelay.proto import relay_pb2 as wire

SECTIONS = ("core", "disagg")
RENEWAL_SECONDS = 1.25  # A health check over HTTP takes one second, so it usually comes first.

Snapshot = Mapping[str, Any]  # A rank's scheduler publishes one as it works, and as it waits.


def load_from(snapshots: Sequence[Snapshot], ranks: int) -> wire.EngineLoad:
    return engine_load(
        (rank["num_running_reqs"] for rank in snapshots),
        map(_queued, snapshots),
        [rank["token_usage"] * _arrived_share(rank) for rank in snapshots if "token_usage" in rank],
        ranks,
        min((rank.get("max_total_num_tokens", 0) for rank in snapshots), default=0),
    )


async def once_alive(
    read: Callable[[], Awaitable[Sequence[Snapshot]]], check_health: Callable[[], Awaitable[object]]
) -> Sequence[Snapshot]:
    """A health check waits behind requests that are in prefill, so then new snapshots stand for it."""
    first = await read()

    async def renewal() -> None:
        while True:  # Such requests may also arrive just ahead of the check.
            await asyncio.sleep(RENEWAL_SECONDS)
            later = await read()
            if any(map(_awaits_prefill, [*first, *later])) and all(map(_is_renewed, first, later)):
                return

    signs = [renewal()] if any(map(_awaits_prefill, first)) else [renewal(), check_health()]
    tasks = [asyncio.ensure_future(sign) for sign in signs]
    try:
        await next(asyncio.as_completed(tasks))
    finally:
        for task in tasks:
            task.cancel()
    return first


def _awaits_prefill(rank: Snapshot) -> bool:
    return any(_before_decode(rank))


def _is_renewed(then: Snapshot, now: Snapshot) -> bool:
    """An idle scheduler may sleep, and over gRPC a snapshot has no time."""
    is_idle = not (now["num_running_reqs"] or now["num_waiting_reqs"])
    return is_idle or "timestamp" not in now or now["timestamp"] != then["timestamp"]


def _before_decode(rank: Snapshot) -> tuple[int, int]:
    """Count the requests that decode has yet to reserve KV memory for, and those whose KV is to come."""
    queues = rank.get("disaggregation") or {}
    return queues.get("decode_prealloc_queue_reqs", 0), queues.get("decode_transfer_queue_reqs", 0)


def _arrived_share(rank: Snapshot) -> float:
    """The share of the used KV memory that is more than a reservation. Over gRPC it is all or nothing."""
    if not _awaits_prefill(rank):
        return 1
    if "num_active_tokens" in rank and rank["num_used_tokens"]:
        return float(min(rank["num_active_tokens"] / rank["num_used_tokens"], 1))
    return bool(rank["num_running_reqs"])


def _queued(rank: Snapshot) -> int:
    """A wait for KV memory is decode's own only if answers, and not reservations, take up most of it."""
    unreserved, reserved = _before_decode(rank)
    return max(int(rank["num_waiting_reqs"]) - reserved - unreserved * (_arrived_share(rank) < 0.5), 0)

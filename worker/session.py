"""One router's link as the shim serves it: each leg is a task, and none outlives the link."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from thinkrelay.engines.protocol import Aborted, Ending, Engine, EngineError
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.outbox import Outbox
from thinkrelay.worker.health import EngineHealth
from thinkrelay.worker.ledger import Entry
from thinkrelay.worker.role import NO_ADAPTER, Assignment

log = logging.getLogger(__name__)

_TOKEN_BYTES = 4

Serve = Callable[[Assignment], Awaitable[Ending]]


class UnreadHandOffs:
    """Hand-offs that a drain must wait for: each until its router is done with it, or its lease ends."""

    def __init__(self) -> None:
        self._leases: dict[int, tuple[int, asyncio.TimerHandle]] = {}  # A leg maps to its record's hash.
        self._legs: dict[int, int] = {}  # That hash maps back to the leg.

    def __len__(self) -> int:
        return len(self._leases)

    def add(self, leg: int, record: wire.HandOff) -> None:
        if record.lease_seconds:  # Without a lease, the leg itself lasts until the blocks have moved.
            name = hash(record.kv_parameters)
            expiry = asyncio.get_running_loop().call_later(record.lease_seconds, self.forget, leg)
            self._leases[leg], self._legs[name] = (name, expiry), leg

    def forget(self, leg: int) -> None:
        if leg in self._leases:
            name, expiry = self._leases.pop(leg)
            expiry.cancel()
            self._legs.pop(name, None)

    def released(self, record: wire.HandOff) -> None:
        if (leg := self._legs.get(hash(record.kv_parameters))) is not None:
            self.forget(leg)


class Session:
    def __init__(
        self,
        router_id: str,
        serve: Serve,
        engine: Engine,
        health: EngineHealth,
        tokenizer: str,
        load_changed: Callable[[], None],
    ) -> None:
        self._load_changed = load_changed
        self._serve, self._engine, self._health, self._tokenizer = serve, engine, health, tokenizer
        self.router_id = router_id
        self.outbox = Outbox()
        self.legs: dict[int, asyncio.Task[None]] = {}
        self.entries: dict[int, Entry] = {}  # Each of those legs has one.
        self.unread = UnreadHandOffs()

    def start(self, start: wire.Start, entry: Entry) -> None:
        self.legs[start.leg], self.entries[start.leg] = asyncio.create_task(self._run(start, entry)), entry
        self._load_changed()

    def cancel(self, leg: int) -> None:
        """Abort a leg. For a prefill leg that has ended, note instead that decode has read its hand-off."""
        self.unread.forget(leg)
        if task := self._forget(leg):
            task.cancel()

    def abort_all(self, outcome: wire.Outcome, why: str) -> None:
        for leg in list(self.legs):
            self.cancel(leg)
            self.outbox.end(wire.End(leg=leg, outcome=outcome, message=why))

    async def _run(self, start: wire.Start, entry: Entry) -> None:
        end = wire.End(leg=start.leg)
        try:
            version = "" if self._health.problem else await self._health.training.current_version()
            ending = await self._serve(self._assign(start, entry, version))
            end.outcome = wire.OUTCOME_LENGTH if ending.cut else wire.OUTCOME_STOP
            entry.leave_queue(computed=True)
            _report(ending, end)
        except Aborted as aborted:
            end.outcome, end.message = aborted.outcome, str(aborted)
            _report(aborted.ending, end)
        except EngineError as error:
            end.outcome, end.message = error.outcome, str(error)
            if error.prompt_length:  # The router then tells the client that the context is full.
                self._measured(start, error.prompt_length)
            if error.outcome == wire.OUTCOME_CRASHED:
                self._health.crashed(end.message)
            elif error.outcome == wire.OUTCOME_FAILED and await self._health.is_gone():
                end.outcome = wire.OUTCOME_CRASHED
            elif start.job.adapter and await self._health.lacks(start.job.adapter):
                # It was unloaded since the last health check, which is no fault of the request's.
                end.outcome, end.message = wire.OUTCOME_REFUSED, NO_ADAPTER
        except (Exception, asyncio.CancelledError) as error:
            if start.leg not in self.legs:  # We cancelled it, and no library under the adapter did.
                raise
            log.exception("job %s failed in the shim", start.job.id)
            end.outcome, end.message = wire.OUTCOME_FAILED, f"the shim failed ({type(error).__name__})"
        if self._forget(start.leg):
            self.outbox.end(end)

    def _forget(self, leg: int) -> asyncio.Task[None] | None:
        if entry := self.entries.pop(leg, None):
            entry.leave_queue(computed=False)
            self._load_changed()
        return self.legs.pop(leg, None)

    def _measured(self, start: wire.Start, length: int, prompt: wire.ExpandedPrompt | None = None) -> None:
        if start.job.images:
            self.outbox.expansion(start.leg, max(length - len(start.job.prompt) // _TOKEN_BYTES, 0), prompt)

    def _assign(self, start: wire.Start, entry: Entry, version: str) -> Assignment:
        capabilities = self._health.capabilities
        if self._health.problem or capabilities is None:
            raise EngineError(wire.OUTCOME_REFUSED, self._health.problem)
        leg, outbox = start.leg, self.outbox
        send_later = outbox.hold if start.job.gathered else outbox.tokens

        def emit(ids: Sequence[int], logprobs: Sequence[wire.TokenLogprob]) -> None:
            if not ids:
                return
            if entry.written:
                send_later(leg, ids, logprobs)
            else:
                outbox.tokens(leg, ids, logprobs)
                entry.leave_queue(computed=True)
                self._load_changed()
                outbox.flush()
            entry.written += len(ids)

        def hand_off(record: wire.HandOff) -> None:
            self.unread.add(leg, record)
            outbox.hand_off(leg, record)

        measured = partial(self._measured, start)
        return Assignment(
            start, self._engine, capabilities, self._tokenizer, emit, hand_off, measured, version
        )


def _report(ending: Ending, end: wire.End) -> None:
    end.cached_tokens = ending.cached_tokens
    end.prompt_logprobs.extend(ending.prompt_logprobs)
    end.weight_versions.extend(ending.weight_versions)
    end.routed_experts = ending.routed_experts

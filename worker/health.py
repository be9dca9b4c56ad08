"""Watching an engine: what it can do, how busy it is, and whether it answers at all."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable

from thinkrelay.engines.protocol import Engine, EngineError, HostsAdapters, ServesMetrics
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.checkpoint import read_engine_shape
from thinkrelay.relay.handoff import STARTING
from thinkrelay.worker.training import TrainingWatch

log = logging.getLogger(__name__)

CHECK_SECONDS = 1.0
RETRY_SECONDS = 0.25
LOGGED_CHECK_SECONDS = 5.0  # An HTTP server writes a line to its log for each question.
_DESCRIBE_TIMEOUTS = 6  # Describing an engine takes several requests.


class EngineHealth:
    def __init__(
        self,
        engine: Engine,
        shape: wire.Shape,
        timeout: float,
        legs: Callable[[], int],
        changed: Callable[[], None],
        hung: Callable[[], None],
    ) -> None:
        """`shape` is that of the shim's own `--model`, which stands in where the engine's is unknown."""
        self._engine, self._timeout, self._changed, self._hung = engine, timeout, changed, hung
        self._shape, self._legs, self._suspect = shape, legs, asyncio.Event()
        self._asking, self._seen_alive = asyncio.Lock(), 0.0
        self.capabilities: wire.Capabilities | None = None
        self.problem = STARTING
        self.training = TrainingWatch(engine, changed)
        self.load = wire.EngineLoad()
        self.outside_load = 0  # So many of the engine's requests did not come through this shim.

    def crashed(self, why: str) -> None:
        """Take no more work until the engine, which a request found gone, has described itself again."""
        self._report(why)
        self._suspect.set()

    async def is_gone(self) -> bool:
        """Ask afresh whether an engine that has failed a request still lives. Its words do not tell."""
        failed = time.monotonic()
        async with self._asking:  # One question serves all the requests that failed before it.
            if not self.problem and self._seen_alive < failed:
                asked = time.monotonic()
                try:
                    await asyncio.wait_for(self._engine.load(), self._timeout)
                except EngineError as error:
                    self.crashed(str(error))
                except TimeoutError:
                    self._suspect.set()
                self._seen_alive = asked
        return bool(self.problem)

    async def lacks(self, adapter: str) -> bool:
        """Ask the engine afresh, and return whether it no longer has this adapter."""
        with contextlib.suppress(EngineError, TimeoutError):
            async with asyncio.timeout(self._timeout):
                await self._list_adapters(self.capabilities)
        return self.capabilities is not None and adapter not in self.capabilities.adapters

    async def watch(self) -> None:
        """Run until cancelled. Raises `EngineError` if the engine is misconfigured from the start."""
        while True:
            self._suspect.clear()
            try:
                await self._check_unless_paused()
            except EngineError as error:
                if error.outcome == wire.OUTCOME_MISMATCH and self.capabilities is None:
                    raise
                self._report(str(error))
            except TimeoutError:
                self._report(f"the engine did not answer a health check within {self._timeout:g} s")
                self._hung()
            except Exception as error:
                if self.capabilities is None:
                    raise
                self._report(f"the health check failed ({type(error).__name__})")
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(RETRY_SECONDS if self.problem else self._pause_between_checks):
                    await self._suspect.wait()

    async def _check_unless_paused(self) -> None:
        """A paused engine may answer no check, so one that a pause has met counts for nothing."""
        training, pauses = self.training, self.training.pauses
        if training.paused:
            return
        try:
            await self._check()
        except (EngineError, TimeoutError):
            if training.pauses == pauses:
                raise

    @property
    def _pause_between_checks(self) -> float:
        """Adapters may come and go quickly, once an engine has any."""
        known = self.capabilities
        return (
            LOGGED_CHECK_SECONDS if known and known.serves_metrics and not known.adapters else CHECK_SECONDS
        )

    async def _check(self) -> None:
        # What returns after an outage may be another engine. No limit at first: weights may be loading.
        async with asyncio.timeout(None if self.capabilities is None else self._timeout * _DESCRIBE_TIMEOUTS):
            described = await self._engine.describe() if self.problem else None
        legs = self._legs()
        async with asyncio.timeout(self._timeout):
            load = await self._engine.load()
            await self._list_adapters(described or self.capabilities)
            if described:  # Routers must know its weights before they send it work.
                await self.training.refresh()
        self.load = load
        held = self.load.running_requests + self.load.queued_requests
        self.outside_load = max(held - max(legs, self._legs()), 0)
        if described is not None:
            described.shape.CopyFrom(self._shape)
            described.shape.MergeFrom(await asyncio.to_thread(read_engine_shape, described.checkpoint))
            described.serves_metrics = isinstance(self._engine, ServesMetrics)
            self.capabilities = described
            self._report("")

    async def _list_adapters(self, capabilities: wire.Capabilities | None) -> None:
        if capabilities is None or not isinstance(self._engine, HostsAdapters):
            return
        if (names := sorted(await self._engine.adapters())) != capabilities.adapters:
            log.info("the engine's adapters are now %s", names)
            capabilities.adapters[:] = names
            self._changed()

    def _report(self, problem: str) -> None:
        if problem == self.problem:
            return
        if problem:
            log.warning("the engine cannot serve: %s", problem)
        elif self.capabilities:
            log.info("serving from %s", self.capabilities.engine)
        self.problem = problem
        self._changed()

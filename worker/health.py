"""Watching an engine: what it can do, how busy it is, and whether it answers at all."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from thinkrelay.engines.protocol import Engine, EngineError
from thinkrelay.proto import relay_pb2 as wire

log = logging.getLogger(__name__)

CHECK_SECONDS = 1.0
RETRY_SECONDS = 0.25


class EngineHealth:
    def __init__(
        self, engine: Engine, timeout: float, changed: Callable[[], None], hung: Callable[[], None]
    ) -> None:
        self._engine, self._timeout, self._changed, self._hung = engine, timeout, changed, hung
        self._suspect = asyncio.Event()
        self.capabilities: wire.Capabilities | None = None
        self.problem = "the engine has not answered yet"
        self.load = 0

    def crashed(self, why: str) -> None:
        """A request found the engine gone: take no more work until it has described itself again."""
        self._report(why)
        self._suspect.set()

    async def watch(self) -> None:
        """Returns never. Raises `EngineError` if the engine is misconfigured from the start."""
        while True:
            self._suspect.clear()
            try:
                await self._check()
            except EngineError as error:
                if error.outcome == wire.OUTCOME_MISMATCH and self.capabilities is None:
                    raise
                self._report(str(error))
            except TimeoutError:
                self._report(f"the engine did not answer a health check within {self._timeout:g} s")
                self._hung()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._suspect.wait(), RETRY_SECONDS if self.problem else CHECK_SECONDS)

    async def _check(self) -> None:
        # What returns after an outage may be another engine. No time limit: weights may be loading.
        described = await self._engine.describe() if self.problem else None
        async with asyncio.timeout(self._timeout):
            self.load = await self._engine.load()
        if described is not None:
            self.capabilities = described
            self._report("")

    def _report(self, problem: str) -> None:
        if problem == self.problem:
            return
        if problem:
            log.warning("the engine cannot serve: %s", problem)
        elif self.capabilities:
            log.info("serving from %s", self.capabilities.engine)
        self.problem = problem
        self._changed()

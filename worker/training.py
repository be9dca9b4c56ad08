"""What a trainer has done to an engine, past its shim: whether it is paused, and which weights it has."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from thinkrelay.engines.protocol import Engine, EngineError, Trainable

log = logging.getLogger(__name__)

POLL_SECONDS = 2.0  # Each question is a line in the engine's log, and most engines have no trainer.
TRAINED_POLL_SECONDS = 0.5  # The engine has been paused before.
PAUSED_POLL_SECONDS = 0.1  # Requests are waiting for the pause to end.


class TrainingWatch:
    def __init__(self, engine: Engine, changed: Callable[[], None]) -> None:
        self._engine, self._changed = engine if isinstance(engine, Trainable) else None, changed
        self.paused = False
        self.pauses = 0  # So many have begun.
        self.version = ""  # It is empty where the engine does not say.

    async def watch(self) -> None:
        """Run until cancelled. There is no time limit: an engine is silent while it takes new weights."""
        while True:
            try:
                await self.refresh()
            except EngineError:  # An engine that has gone is not paused, and its health check will say so.
                self._note(False, self.version)
            usual = TRAINED_POLL_SECONDS if self.pauses else POLL_SECONDS
            await asyncio.sleep(PAUSED_POLL_SECONDS if self.paused else usual)

    async def refresh(self) -> None:
        """Ask for the version last, so that the end of a pause is never told with the weights before it."""
        if self._engine:
            paused = await self._engine.paused()
            self._note(paused or self.paused, self.version)
            self._note(paused, await self._engine.weight_version())

    async def current_version(self) -> str:
        """Ask afresh, since an update may be quicker than a poll."""
        if self._engine and self.version:
            with contextlib.suppress(EngineError):  # The request that follows will find what is wrong.
                version = await self._engine.weight_version()
                self._note(self.paused, version)
        return self.version

    def _note(self, paused: bool, version: str) -> None:
        if (paused, version) == (self.paused, self.version):
            return
        log.info("the engine is %s, with the weights %r", "paused" if paused else "running", version)
        self.pauses += paused and not self.paused
        self.paused, self.version = paused, version
        self._changed()

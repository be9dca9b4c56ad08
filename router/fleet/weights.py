"""Notices engines of one fleet that report different models.

A tokenizer's fingerprint cannot tell two checkpoints of one family apart. An engine's name for its model may
be only another path to the same weights, so this is a warning, and the workers stay in use.
"""

import logging
from collections.abc import Iterable

from thinkrelay.router.fleet.worker import Worker

log = logging.getLogger(__name__)


class EngineModels:
    def __init__(self, served_name: str) -> None:
        self._served_name = served_name
        self._reported: set[str] = set()

    @property
    def warning(self) -> str:
        if len(self._reported) < 2:
            return ""
        return f"its engines report different models: {', '.join(sorted(self._reported))}"

    def review(self, workers: Iterable[Worker]) -> None:
        """Logs once, and again only when another model appears."""
        up = [worker for worker in workers if worker.capabilities.model and not worker.problem]
        before, self._reported = self._reported, {worker.capabilities.model for worker in up}
        if self.warning and not self._reported <= before:
            examples = {worker.capabilities.model: worker.address for worker in up}
            where = ", ".join(f"{address} has {model}" for model, address in sorted(examples.items()))
            log.warning("the engines of %s report different models: %s", self._served_name, where)

"""Workers that could not act on each other's hand-offs.

Decode reports a mismatch, but the odd one may as well be prefill. So it is the pair that is barred, and a
worker leaves the pool once it has no partner left while others have one.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from thinkrelay.router.fleet.worker import Worker

BARRED_SECONDS = 60  # An engine can be mended without its shim noticing, so the pair is then tried again.

Workers = tuple[Worker, ...]


@dataclass(frozen=True, slots=True)
class _Bar:
    why: str
    since: float


class Mismatches:
    def __init__(self) -> None:
        self._bars: dict[Workers, _Bar] = {}
        self.everywhere = False  # No pair is better than another, so all stay in use.

    def __contains__(self, pair: Workers) -> bool:
        return pair in self._bars

    @property
    def any_barred(self) -> bool:
        return bool(self._bars)

    def add(self, pair: Workers, why: str) -> None:
        self._bars[pair] = _Bar(why, time.monotonic())

    def review(self, up: list[Worker], possible: Iterable[Workers]) -> None:
        """Take workers out of the pool, or put them back. One that is stopped stays as it was."""
        if not (self._bars or any(worker.mismatch for worker in up)):
            return
        pairs, oldest = set(possible), time.monotonic() - BARRED_SECONDS
        # A worker that has been down may return with another engine.
        self._bars = {pair: bar for pair, bar in self._bars.items() if pair in pairs and bar.since > oldest}
        matched = {worker for pair in pairs - self._bars.keys() for worker in pair}
        self.everywhere = not matched
        reasons = {worker: bar.why for pair, bar in self._bars.items() for worker in pair}
        for worker in up:
            worker.set_mismatch("" if self.everywhere or worker in matched else reasons.get(worker, ""))

"""Which pairs of workers can move a KV cache, and which are kept apart.

Decode reports a mismatch, but the odd one may as well be prefill. So it is the pair that is barred, and a
worker leaves the pool once it has no partner left while others have one.

Most engines do not name a mismatch, and only fail. Such a pair is in doubt, and is barred once the same
request has worked on another, which shows that the request was not at fault.
"""

import collections
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from thinkrelay.router.fleet.worker import Worker

BARRED_SECONDS = 60  # An engine can be mended without its shim noticing, so the pair is then tried again.
_MOST_DOUBLINGS = 6  # Each time that it fails again, it is barred for twice as long.
_CANNOT_MOVE = (
    "hand-offs with its partners fail, and the same requests work on other pairs: "
    "give the engines one version, model and set of KV settings, and see their logs"
)

Workers = tuple[Worker, ...]


@dataclass(frozen=True, slots=True)
class _Bar:
    why: str
    since: float
    doublings: int

    @property
    def holds(self) -> bool:
        return time.monotonic() - self.since < BARRED_SECONDS << self.doublings


class Mismatches:
    def __init__(self) -> None:
        self._bars: dict[Workers, _Bar] = {}
        self._earlier_bars: collections.Counter[Workers] = collections.Counter()
        self._worked: dict[Workers, bool] = {}  # This is how each pair's latest hand-off went.
        self.everywhere = False  # No pair is better than another, so all stay in use.

    def __contains__(self, pair: Workers) -> bool:
        return pair in self._bars

    @property
    def any_barred(self) -> bool:
        return bool(self._bars)

    def add(self, pair: Workers, why: str) -> None:
        self._worked[pair] = False
        if pair not in self._bars:
            self._bars[pair] = _Bar(why, time.monotonic(), min(self._earlier_bars[pair], _MOST_DOUBLINGS))
            self._earlier_bars[pair] += 1

    def failed(self, pair: Workers, possible: Iterable[Workers]) -> bool:
        """Note a failed hand-off. The pair is in doubt unless its last one worked, or all pairs fail."""
        had_worked, self._worked[pair] = self._worked.get(pair), False
        return not had_worked and bool(self.hopeful(possible))

    def worked(self, pair: Workers, doubted: Iterable[Workers]) -> bool:
        """Note a first token, and bar the pairs that the same request put in doubt. Return whether any."""
        self._worked[pair] = True
        odd = [other for other in doubted if self._worked.get(other) is False and other not in self._bars]
        for other in odd:
            self.add(other, _CANNOT_MOVE)
        return bool(odd)

    def hopeful(self, pairs: Iterable[Workers]) -> set[Workers]:
        """Leave out the pairs whose latest hand-off failed."""
        return {pair for pair in pairs if self._worked.get(pair, True)}

    def likeliest(self, pairs: Collection[Workers], avoid: Collection[Worker]) -> set[Workers]:
        """Prefer pairs that have worked, then engines of one version, then workers new to the request."""

        def promise(pair: Workers) -> tuple[bool, bool, int]:
            alike = pair[0].capabilities.engine == pair[-1].capabilities.engine
            return self._worked.get(pair, False), alike, -sum(worker in avoid for worker in pair)

        best = max(map(promise, pairs), default=None)
        return {pair for pair in pairs if promise(pair) == best}

    def review(self, up: list[Worker], possible: Iterable[Workers]) -> None:
        """Take workers out of the pool, or put them back. One that is stopped stays as it was."""
        present = set(up)  # A worker that has been down may return with another engine.
        for gone in [pair for pair in self._worked if not present.issuperset(pair)]:
            del self._worked[gone], self._earlier_bars[gone]
        if not (self._bars or any(worker.mismatch for worker in up)):
            return
        pairs = set(possible)
        self._bars = {pair: bar for pair, bar in self._bars.items() if pair in pairs and bar.holds}
        matched = {worker for pair in pairs - self._bars.keys() for worker in pair}
        self.everywhere = not matched
        reasons = {worker: bar.why for pair, bar in self._bars.items() for worker in pair}
        for worker in up:
            worker.set_mismatch("" if self.everywhere or worker in matched else reasons.get(worker, ""))

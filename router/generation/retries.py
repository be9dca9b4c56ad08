"""Whether a failed attempt is followed by another."""

from collections import Counter

from thinkrelay.router.errors import ApiError, unavailable
from thinkrelay.router.fleet.fleet import Fleet
from thinkrelay.router.fleet.worker import Worker
from thinkrelay.router.generation.attempt import AttemptRecord

FRUITLESS_ATTEMPTS = 5  # in a row, for one choice
CRASHES_IN_A_ROW = 2  # in one role: a node may take a prefill and a decode worker down together
CRASHES = 4
# Workers that died together are all known to be gone by then, so the next is not blamed on the request.
CRASH_PAUSE_SECONDS = 0.05
PROGRESS_TOKENS = 32  # a request that got this far on a worker has not killed it outright


class RetryBudget:
    """Retries on workers that are up but failing may add a fifth to their load, and no more."""

    SHARE, MOST = 0.2, 100.0

    def __init__(self) -> None:
        self._retries = self.MOST

    def earn(self) -> None:
        self._retries = min(self._retries + self.SHARE, self.MOST)

    def spend(self) -> bool:
        if self._retries < 1:
            return False
        self._retries -= 1
        return True


class Retries:
    """One request's failures. Its choices share them, so that what befalls them all counts once."""

    def __init__(self, fleet: Fleet, budget: RetryBudget) -> None:
        self._fleet, self._budget = fleet, budget
        self._failures: set[tuple[Worker, int]] = set()  # with the attempt's number
        self._crashes: set[tuple[Worker, int]] = set()
        self._crashes_in_a_row: Counter[int] = Counter()  # by role

    def allow(self, attempts: list[AttemptRecord], tokens: int) -> None:
        """Return if the choice may go on after its last attempt, and raise the client's error if not."""
        last = attempts[-1]
        if last.outcome == "rejected":
            raise ApiError(400, "rejected_by_engine", last.message)
        if last.outcome == "mismatch":
            raise ApiError(500, "worker_mismatch", f"The workers do not match: {last.message}.")
        worker = last.culprit
        assert worker is not None
        if worker.usable and (worker, len(attempts)) not in self._failures:
            self._failures.add((worker, len(attempts)))
            worker.failed()
        if last.outcome == "crashed" and not worker.retired:
            self._count_crash(worker, progressed=tokens - last.first_position >= PROGRESS_TOKENS)
        if _fruitless(attempts, tokens) or _fruitless(attempts[:-1], last.first_position):
            raise self._failure(last, f"{FRUITLESS_ATTEMPTS} attempts in a row failed")
        # A lost worker's streams all move at once, and that is no retry storm.
        if worker.usable and not self._budget.spend():
            raise self._failure(last, "the router's retry budget is spent")

    def _count_crash(self, worker: Worker, progressed: bool) -> None:
        if (worker, worker.outages) in self._crashes:
            return
        self._crashes.add((worker, worker.outages))
        if progressed:
            self._crashes_in_a_row.clear()
        self._crashes_in_a_row[worker.role] += 1
        if self._crashes_in_a_row[worker.role] >= CRASHES_IN_A_ROW or len(self._crashes) >= CRASHES:
            if not self._fleet.ready:
                raise self._fleet.refusal()
            message = (
                f"{len(self._crashes)} workers went down with this request, so it is not offered to more."
            )
            raise ApiError(502, "request_crashes_workers", message)

    def _failure(self, last: AttemptRecord, why: str) -> ApiError:
        # An engine's own words may hold addresses, so they go to the log alone.
        if last.outcome == "refused":
            return unavailable("overloaded", f"The workers refused this request, and {why}.")
        status = 504 if last.outcome in ("lease", "stall") else 502
        return ApiError(status, "worker_failed", f"A worker failed ({last.outcome}), and {why}.")


def _fruitless(attempts: list[AttemptRecord], kept: int) -> bool:
    """Tokens that are rewound are no progress, which shows only when the next attempt begins."""
    return len(attempts) >= FRUITLESS_ATTEMPTS and kept <= attempts[-FRUITLESS_ATTEMPTS].first_position

"""Limits on trying again: after an engine has turned a job away, and after it has failed one."""

import time

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 4.0
DOUBLING_SECONDS = 0.5
_MOST_DOUBLINGS = 16


class Backoff:
    """For a pause, the worker only gets jobs in place of those that end. Then its room doubles in steps.

    Trying a full decode worker costs a whole prefill, so a long queue must not try it all at once.
    """

    def __init__(self) -> None:
        self._held = 0
        self._pause = 0.0
        self._until = float("-inf")

    def begin(self, held: int) -> float:
        """Note that the worker was full with `held` of our jobs, and return the seconds to pause."""
        now, self._held = time.monotonic(), held
        if now >= self._until:  # Jobs that were on their way together are refused together, and count once.
            self._pause = min(max(2 * self._pause, FIRST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)
            self._until = now + self._pause
        return self._until - now

    def succeeded(self) -> None:
        self._pause = 0.0

    def has_room(self, held: int) -> bool:
        doublings = (time.monotonic() - self._until) / DOUBLING_SECONDS
        if doublings >= _MOST_DOUBLINGS:
            return True
        return held < self._held + (1 << int(doublings) if doublings >= 0 else 0)


class RetryBudget:
    """Retries on workers that are up but failing may add a fifth to their load, and no more."""

    SHARE, MOST = 0.2, 100.0

    def __init__(self) -> None:
        self._retries = self.MOST

    @property
    def spent(self) -> bool:
        return self._retries < 1

    def earn(self) -> None:
        self._retries = min(self._retries + self.SHARE, self.MOST)

    def spend(self) -> None:
        self._retries -= 1

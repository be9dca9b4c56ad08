"""Retries on workers that are up but failing may add a fifth to their load, and no more."""


class RetryBudget:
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

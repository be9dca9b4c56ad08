"""The CPU time that checking an answer may take, since schema and value both come from outside."""

import time


class TooCostly(Exception):
    pass


class Allowance:
    """It runs from now, in this thread."""

    def __init__(self, seconds: float = 0.01) -> None:
        self._ends = time.thread_time() + seconds
        self.gave_up = False  # Something was left unchecked, for its cost or because it has no meaning.

    def require(self, seconds: float = 0) -> float:
        """The time that is left. Raises TooCostly if that is less than `seconds`."""
        now = time.thread_time()
        if now + seconds >= self._ends:
            raise TooCostly
        return self._ends - now

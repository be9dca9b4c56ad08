"""The CPU time that checking an answer may take, since schema and value both come from outside."""

import time

_SLICE_SECONDS = 0.001


class TooCostly(Exception):
    pass


class Allowance:
    """It runs from now, in this thread. A `sliced` one lets other threads have the interpreter in turns."""

    def __init__(self, seconds: float = 0.01, sliced: bool = False) -> None:
        self._slice_began = time.thread_time()
        self._ends, self._sliced = self._slice_began + seconds, sliced
        self.gave_up = False  # Something was left unchecked, for its cost or because it has no meaning.

    def require(self, seconds: float = 0) -> float:
        """The time that is left. Raises TooCostly if that is less than `seconds`."""
        now = time.thread_time()
        if now + seconds >= self._ends:
            raise TooCostly
        if self._sliced and now > self._slice_began + _SLICE_SECONDS:
            time.sleep(_SLICE_SECONDS)
            self._slice_began = now
        return self._ends - now

"""Applies changes to the router's files while it runs: when a file changes, and on SIGHUP."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
_LONGEST_RETRY_SECONDS = 60

Contents = tuple[bytes | None, ...]  # None stands for a file that cannot be read.


class Unusable(Exception):
    """The files cannot be used, so nothing was changed. The message goes to the log, and holds no secret."""


class Reloader(Collector):
    """Polls the files' contents, which notices an edit in place, a rename and a swapped symlink alike."""

    def __init__(self) -> None:
        self._watches: list[_Watch] = []

    def watch(self, name: str, files: Sequence[Path], apply: Callable[[], Awaitable[None]]) -> None:
        """`apply` reads the files, and either puts all of them in force or raises `Unusable`.

        It also runs once soon after the start, since a file may have changed while the models loaded.
        """
        if all(file.is_file() for file in files):  # A pipe can be read only once.
            self._watches.append(_Watch(name, files, apply))

    def reload_now(self) -> None:
        for watch in self._watches:
            watch.asked.set()

    async def run(self) -> None:
        """Poll until cancelled. Each watch goes at its own pace, so a slow one delays no key's removal."""
        await asyncio.gather(*(watch.run() for watch in self._watches))

    @property
    def refused(self) -> dict[str, str]:
        """Why each kind of file, such as the tenants', is not in force as it now stands."""
        return {watch.name: watch.problem for watch in self._watches if watch.problem}

    def collect(self) -> Iterator[Metric]:
        summary = "Changed files that are refused, so that their earlier contents stay in force."
        yield GaugeMetricFamily("thinkrelay_reload_refused", summary, len(self.refused))


class _Watch:
    def __init__(self, name: str, files: Sequence[Path], apply: Callable[[], Awaitable[None]]) -> None:
        self.name, self._files, self._apply = name, files, apply
        self.asked = asyncio.Event()
        self.problem = ""  # This says why the files' contents are not in force.

    async def run(self) -> None:
        """Contents that were refused are tried again, ever more rarely, since the obstacle may pass."""
        seen: Contents | None = None
        tried: Contents | None = None
        pause = retry_at = 0.0
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self.asked.wait()
            asked = self.asked.is_set()
            self.asked.clear()
            before, seen = seen, await asyncio.to_thread(lambda: tuple(map(_read, self._files)))
            settled = seen == before  # Half a file may be valid, so its writer gets time to finish.
            is_due = seen != tried or (self.problem and time.monotonic() >= retry_at)
            if asked or (settled and is_due):
                await self._try(asked, is_first=tried is None)
                pause = min(2 * pause, _LONGEST_RETRY_SECONDS) if seen == tried else POLL_SECONDS
                tried, retry_at = seen, time.monotonic() + pause

    async def _try(self, asked: bool, is_first: bool) -> None:
        try:
            await self._apply()
        except Exception as error:  # A fault in one reader must not end all reloading.
            problem = str(error) if isinstance(error, Unusable) else type(error).__name__
            if asked or problem != self.problem:
                log.error("kept the %s as before: %s", self.name, problem)
            self.problem = problem
        else:
            log.log(logging.DEBUG if is_first and not asked else logging.INFO, "reloaded the %s", self.name)
            self.problem = ""


def _read(file: Path) -> bytes | None:
    try:
        return file.read_bytes()
    except OSError:
        return None

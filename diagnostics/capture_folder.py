"""A folder of captures that only its owner can read, and that never outgrows its cap."""

import contextlib
import os
import re
import tempfile
from collections import deque
from pathlib import Path

from thinkrelay.diagnostics.capture import Capture, Origin

_OUR_NAMES = re.compile(r"\d{8}T\d{6}\.\d{3}Z-[\w-]+-\d+\.json")  # Nothing else is ever deleted.


class CaptureFolder:
    """Only one thread may use it. Raises `OSError` if nothing can be written in `path`."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        self._path, self._max_bytes = path, max_bytes
        path.mkdir(0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
        ours = sorted(file for file in path.iterdir() if _OUR_NAMES.fullmatch(file.name))
        self._files = deque((file, file.stat().st_size) for file in ours)
        self._bytes = sum(size for _, size in self._files)

    def add(self, capture: Capture) -> None:
        """The oldest captures make room for it."""
        assert capture.request
        data = capture.dumps()
        if len(data) > self._max_bytes:
            raise OSError(f"its {len(data)} bytes are more than the folder's cap")
        while self._bytes + len(data) > self._max_bytes:
            oldest, size = self._files.popleft()
            self._bytes -= size
            oldest.unlink(missing_ok=True)
        file = self._path / file_name(capture.request)
        write_private(file, data)
        self._files.append((file, len(data)))
        self._bytes += len(data)


def file_name(request: Origin) -> str:
    """Names sort by time."""
    time = f"{request.time:%Y%m%dT%H%M%S.%f}"[:-3]
    return f"{time}Z-{re.sub(r'[^A-Za-z0-9_-]', '_', request.id)[:64]}-{request.choice}.json"


def write_private(file: Path, data: bytes) -> None:
    """The file appears whole or not at all, with mode 0600."""
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(".partial", ".", file.parent)
    try:
        with open(descriptor, "wb") as stream:
            stream.write(data)
        os.replace(partial, file)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        raise

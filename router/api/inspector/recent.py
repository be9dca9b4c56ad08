"""The latest answers and the capture files that were opened, in memory, and the jobs that read them.

A file may hold anything, so those jobs run as costly work.
"""

import hashlib
import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from thinkrelay.diagnostics.annotation import annotate, finite
from thinkrelay.diagnostics.capture import Capture
from thinkrelay.diagnostics.replay import replay
from thinkrelay.router.errors import ApiError
from thinkrelay.router.prepare.validation import limit_json_values
from thinkrelay.router.records.captures import captures_of
from thinkrelay.router.records.record import RequestRecord
from thinkrelay.telemetry.logs import printable

MOST_ANSWERS, MOST_BYTES = 200, 32 * 2**20  # Each shelf holds this much.
_PREVIEW = 120
_NAME = 256

Shelf = Literal["suspicious", "ordinary", "files"]
Summary = dict[str, object]


@dataclass(frozen=True, slots=True)
class _Entry:
    number: int
    summary: Summary
    capture: bytes


class Recent:
    """Each kind of answer has a shelf of its own, so that ordinary traffic cannot push the others out."""

    def __init__(self) -> None:
        self._shelves: dict[Shelf, dict[str, _Entry]] = {"suspicious": {}, "ordinary": {}, "files": {}}
        self._count = 0
        self._lock = threading.Lock()

    def add(self, record: RequestRecord) -> None:
        for index, capture in enumerate(captures_of(record)):
            if len(data := capture.dumps()) > MOST_BYTES // 8:  # A few large images must not empty a shelf.
                data = capture.model_copy(update={"body": None}).dumps()
            if len(data) > MOST_BYTES:
                raise OSError(f"its {len(data)} bytes are more than the inspector keeps")
            shelf: Shelf = "suspicious" if capture.suspicious else "ordinary"
            self.keep(shelf, f"{record.caller.id}-{index}", summarize(capture, capture.suspicious), data)

    def keep(self, name: Shelf, key: str, summary: Summary, capture: bytes) -> None:
        with self._lock:
            shelf = self._shelves[name]
            self._count += 1
            shelf.pop(key, None)  # A file that is opened again becomes the newest.
            shelf[key] = _Entry(self._count, {"key": key, "file": name == "files", **summary}, capture)
            size = sum(len(one.capture) for one in shelf.values())
            while len(shelf) > MOST_ANSWERS or size > MOST_BYTES:
                size -= len(shelf.pop(next(iter(shelf))).capture)

    def summaries(self) -> list[Summary]:
        """The newest comes first."""
        with self._lock:
            entries = [entry for shelf in self._shelves.values() for entry in shelf.values()]
        return [entry.summary for entry in sorted(entries, key=lambda entry: -entry.number)]

    def capture(self, key: str) -> bytes | None:
        with self._lock:
            return next((shelf[key].capture for shelf in self._shelves.values() if key in shelf), None)


def summarize(capture: Capture, reasons: Sequence[str]) -> Summary:
    """A row of the list. It is small whatever a file holds, and a regression case has no request."""
    request, returned = capture.request, capture.returned
    attempts = request.attempts if request else []
    calls = " ".join(f"{call.name[:_PREVIEW]}({call.arguments[:_PREVIEW]})" for call in returned.calls[:8])
    return {
        "id": request.id[:_NAME] if request else "",
        "caller_id": ((request and request.caller_id) or "")[:_NAME],
        "model": capture.model[:_NAME],
        "time": request and request.time.isoformat(),
        "preview": (calls or returned.content.strip() or returned.reasoning.strip())[:_PREVIEW],
        "tokens": len(capture.tokens),
        "seconds": attempts[-1].ended if attempts else 0,
        "attempts": len(attempts),
        "finish_reason": returned.finish_reason,
        "error": request and request.error and request.error[:_NAME],
        "cache_miss": request and request.last_turn and (request.last_turn.cause or "")[:_NAME],
        "suspicious": list(reasons),
    }


def file_summary(data: bytes) -> tuple[str, Summary]:
    """The file's key, which is the same each time that it is opened, and its row."""
    limit_json_values(data)
    try:
        capture = Capture.loads(data)
        reasons = annotate(capture).to_json()["suspicious"]
    except ValueError as error:  # Besides a `CaptureError`, this is a value that cannot be written as JSON.
        cause = printable(str(error)[:300])
        raise ApiError(400, "invalid_request", f"This file cannot be opened: {cause}.") from None
    return f"file-{hashlib.sha256(data).hexdigest()[:24]}", finite(summarize(capture, list(reasons)))


def annotated(data: bytes) -> bytes:
    """Today's parse as JSON, with its differences from what the client was given."""
    limit_json_values(data)
    capture = Capture.loads(data)
    changes = [[change.field, *change.excerpts()] for change in replay(capture).changes]
    shown = annotate(capture).to_json() | {"changes": changes}
    shown.pop("body", None)  # It may hold images, and the page shows the prompt instead.
    return json.dumps(finite(shown)).encode()

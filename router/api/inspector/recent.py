"""The latest answers, in memory."""

import threading
from dataclasses import dataclass

from thinkrelay.diagnostics.capture import Capture
from thinkrelay.router.records.captures import captures_of
from thinkrelay.router.records.record import RequestRecord

MOST_ANSWERS, MOST_BYTES = 200, 8 * 2**20  # Each of the two shelves holds this much.
_PREVIEW = 120


@dataclass(frozen=True, slots=True)
class _Entry:
    number: int
    summary: dict[str, object]
    capture: bytes


class Recent:
    """Suspicious answers have a shelf of their own, so that ordinary traffic cannot push them out."""

    def __init__(self) -> None:
        self._shelves: tuple[dict[str, _Entry], dict[str, _Entry]] = ({}, {})
        self._count = 0
        self._lock = threading.Lock()

    def add(self, record: RequestRecord) -> None:
        for index, capture in enumerate(captures_of(record)):
            key = f"{record.caller.id}-{index}"
            self._count += 1
            entry = _Entry(self._count, {"key": key, **_summary(capture)}, capture.dumps())
            if len(entry.capture) > MOST_BYTES:
                raise OSError(f"its {len(entry.capture)} bytes are more than the inspector keeps")
            with self._lock:
                shelf = self._shelves[bool(capture.suspicious)]
                shelf[key] = entry
                size = sum(len(one.capture) for one in shelf.values())
                while len(shelf) > MOST_ANSWERS or size > MOST_BYTES:
                    size -= len(shelf.pop(next(iter(shelf))).capture)

    def summaries(self) -> list[dict[str, object]]:
        """The newest comes first."""
        with self._lock:
            entries = [entry for shelf in self._shelves for entry in shelf.values()]
        return [entry.summary for entry in sorted(entries, key=lambda entry: -entry.number)]

    def capture(self, key: str) -> bytes | None:
        with self._lock:
            return next((shelf[key].capture for shelf in self._shelves if key in shelf), None)


def _summary(capture: Capture) -> dict[str, object]:
    request, returned = capture.request, capture.returned
    assert request
    calls = " ".join(f"{call.name}({call.arguments[:_PREVIEW]})" for call in returned.calls[:8])
    return {
        "time": request.time.isoformat(),
        "preview": (calls or returned.content.strip() or returned.reasoning.strip())[:_PREVIEW],
        "tokens": len(capture.tokens),
        "seconds": request.attempts[-1].ended if request.attempts else 0,
        "attempts": len(request.attempts),
        "finish_reason": returned.finish_reason,
        "error": request.error,
        "suspicious": capture.suspicious,
    }

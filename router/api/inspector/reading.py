"""Jobs that read a capture for the page. A file may hold anything, so they run as costly work."""

import hashlib
import json

from thinkrelay.diagnostics.annotation import annotate, finite
from thinkrelay.diagnostics.capture import Capture
from thinkrelay.diagnostics.replay import replay
from thinkrelay.router.api.bodies import limit_json_values
from thinkrelay.router.api.inspector.recent import Summary, summarize
from thinkrelay.router.errors import ApiError
from thinkrelay.telemetry.logs import printable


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

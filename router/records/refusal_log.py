"""A log line for each refused request, which names the field at fault and never its value."""

import logging
import time
from dataclasses import dataclass
from urllib.parse import quote

from thinkrelay.router.records.record import RequestRecord

log = logging.getLogger(__name__)

MOST_LINES, PERIOD_SECONDS = 10, 10.0
_LONGEST_FIELD = 96


@dataclass(slots=True)
class _Quota:
    renewed_at: float = 0.0
    lines: int = 0
    left_out: int = 0


class RefusalLog:
    """Each tenant has a quota for each error code, so that one flood of refusals hides no other."""

    def __init__(self) -> None:
        self._quotas: dict[tuple[str, str], _Quota] = {}

    def observe(self, record: RequestRecord) -> None:
        error, caller = record.error, record.caller
        if error is None or error.status >= 500:  # The line of the request's ending tells of a 5xx.
            return
        quota = self._quotas.setdefault((caller.tenant, error.code), _Quota())
        if (now := time.monotonic()) >= quota.renewed_at:
            quota.renewed_at, quota.lines = now + PERIOD_SECONDS, MOST_LINES
        if not quota.lines:
            quota.left_out += 1
            return
        fields = {
            "api": caller.api,
            "status": error.status,
            "code": error.code,
            "field": quote((error.field or "")[:_LONGEST_FIELD], safe="[]#", errors="replace"),
            "tenant": caller.tenant,
            "left_out": quota.left_out,
            "request_id": caller.id,  # The log has no ids of its own for a route that is not traced.
            "caller_id": record.caller_id,
        }
        quota.lines, quota.left_out = quota.lines - 1, 0
        given = {name: value for name, value in fields.items() if value}
        log.info("request refused", extra={"fields": given, "quote": error.message})

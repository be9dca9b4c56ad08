"""The log's lines about requests: endings, refusals and ignored fields. None holds a field's value."""

import logging
import time
from dataclasses import dataclass
from urllib.parse import quote

from thinkrelay.router.records.record import RequestRecord

log = logging.getLogger(__name__)

MOST_LINES, PERIOD_SECONDS = 10, 10.0
MOST_LOGGED_FIELDS = 256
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


class IgnoredFieldLog:
    """Names each ignored field once. Clients choose the names, so the log takes only so many."""

    def __init__(self) -> None:
        self._named: set[str] = set()

    def observe(self, record: RequestRecord) -> None:
        for name in record.caller.ignored_fields:
            if name not in self._named and len(self._named) < MOST_LOGGED_FIELDS:
                self._named.add(name)
                fields = {"api": record.caller.api, "field": name}
                log.warning("a request's field is ignored", extra={"fields": fields})


def log_ending(record: RequestRecord) -> None:
    error, answer = record.error, record.answer
    suspicions = sorted({why for choice in answer.choices for why in choice.suspicions}) if answer else []
    level = (
        logging.WARNING if error and error.status >= 500 else logging.INFO if suspicions else logging.DEBUG
    )
    if not log.isEnabledFor(level):
        return
    seconds = round(record.ended - record.began, 3)
    fields = {"api": record.caller.api, "ending": record.ending, "seconds": seconds}
    if record.caller.model:
        fields["model"] = record.caller.model
    if record.caller.tenant:
        fields["tenant"] = record.caller.tenant
    if answer:
        usage = answer.usage
        fields |= {"prompt_tokens": usage.prompt_tokens, "completion_tokens": usage.completion_tokens}
    if suspicions:
        fields["suspicious"] = ",".join(suspicions)
    if error and error.status >= 500:  # These are our own words, whereas a 4xx may quote the request.
        fields["error"] = error.message
    quote = error.message if error and error.status < 500 else ""
    log.log(level, "request ended", extra={"fields": fields, "quote": quote})

"""The record step: each request of every front end goes to the observers once, when it has ended."""

import contextlib
import logging
from collections.abc import Callable, Iterator

from thinkrelay.router.records.progress import Progress
from thinkrelay.router.records.record import RequestRecord
from thinkrelay.router.records.refusal_log import RefusalLog
from thinkrelay.telemetry import logs
from thinkrelay.telemetry.tracing import Tracer

log = logging.getLogger(__name__)

MOST_LOGGED_FIELDS = 256

# An observer runs on the event loop. One that may be slow goes behind a `BackgroundObserver`.
Observer = Callable[[RequestRecord], None]


class Recorder:
    def __init__(self, tracer: Tracer, keeps_requests: bool = False) -> None:
        self._tracer, self._keeps_requests = tracer, keeps_requests
        self._observers: list[Observer] = [RefusalLog().observe]

    def subscribe(self, observer: Observer) -> None:
        self._observers.append(observer)

    @contextlib.contextmanager
    def watch(self, progress: Progress, traced: bool = True) -> Iterator[None]:
        """Front ends hold this around a whole request, the key's check included, and let errors through."""
        progress.keeps_body = self._keeps_requests
        if traced:
            progress.caller.trace = self._tracer.enter(progress.parent)
            logs.bind(progress.caller.id, progress.caller.trace, progress.caller_id)
        try:
            yield
        except BaseException as error:
            self._publish(progress, error)
            raise
        self._publish(progress, None)

    def _publish(self, progress: Progress, raised: BaseException | None) -> None:
        try:
            record = progress.record(raised)
        except Exception:
            log.exception("a request could not be reported")
            return
        for observer in self._observers:
            try:
                observer(record)
            except Exception:
                log.exception("an observer failed")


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

"""Follows each request of every front end, and reports it once, when it has ended."""

import contextlib
import logging
import time
from collections.abc import Iterator

from thinkrelay.router.errors import ApiError, internal
from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.observe.metrics import Metrics
from thinkrelay.router.observe.spans import request_spans
from thinkrelay.router.observe.visit import Rendering, Visit
from thinkrelay.router.request import Caller, RawPrompt, Request
from thinkrelay.telemetry import logs
from thinkrelay.telemetry.context import TraceContext
from thinkrelay.telemetry.tracing import Tracer

log = logging.getLogger(__name__)


class Monitor:
    def __init__(self, served_name: str, metrics: Metrics, tracer: Tracer) -> None:
        self.metrics, self._served_name, self._tracer = metrics, served_name, tracer
        self._visits: dict[str, Visit] = {}

    @contextlib.contextmanager
    def watch(self, caller: Caller, traced: bool = True) -> Iterator[None]:
        """Front ends hold this around a whole request, the key's check included, and let errors through."""
        visit = self._visits[caller.id] = Visit(caller, TraceContext.parse(caller.traceparent), time.time())
        if traced:
            caller.trace = self._tracer.enter(visit.parent)
            logs.bind(caller.id, caller.trace)
        try:
            yield
        except ApiError as error:
            visit.error = error
            raise
        except BaseException as error:
            if isinstance(error, ConnectionError) or not isinstance(error, Exception):
                visit.cancelled |= visit.generation is None  # a client may hang up once it has its answer
            else:
                visit.error = visit.error or internal()
            raise
        finally:
            del self._visits[caller.id]
            visit.ended = time.time()
            try:
                self._report(visit)
            except Exception:
                log.exception("a request could not be reported")

    @contextlib.contextmanager
    def rendering(self, request: Request) -> Iterator[None]:
        given = request.input
        effort = None if isinstance(given, RawPrompt) else given.reasoning_effort
        rendering = Rendering(request, isinstance(given, RawPrompt), effort, time.time())
        if visit := self._visits.get(request.caller.id):
            visit.rendering = rendering
        try:
            yield
        except Exception:
            rendering.failed = True
            raise
        finally:
            rendering.ended = time.time()

    def generation_ended(self, generation: Generation) -> None:
        """A stream's error never reaches `watch` as an exception: it has gone out as an event."""
        if visit := self._visits.get(generation.request.caller.id):
            visit.generation, visit.error, visit.cancelled = (
                generation,
                generation.error,
                generation.cancelled,
            )
        self.metrics.count_generation(generation)

    def _report(self, visit: Visit) -> None:
        self.metrics.count_request(visit)
        if visit.caller.trace.recorded:
            self._tracer.export(request_spans(visit, self._served_name, self._tracer))
        _log_ending(visit)


def _log_ending(visit: Visit) -> None:
    error, generation = visit.error, visit.generation
    suspicions = sorted(set().union(*generation.review.suspicions)) if generation else []
    level = (
        logging.WARNING if error and error.status >= 500 else logging.INFO if suspicions else logging.DEBUG
    )
    if not log.isEnabledFor(level):
        return
    fields = {"api": visit.caller.api, "ending": visit.ending, "seconds": round(visit.ended - visit.began, 3)}
    if generation:
        usage = generation.usage
        fields |= {"prompt_tokens": usage.prompt_tokens, "completion_tokens": usage.completion_tokens}
    if suspicions:
        fields["suspicious"] = ",".join(suspicions)
    if error and error.status >= 500:  # these are our own words; a 4xx may quote the request
        fields["error"] = error.message
    quote = error.message if error and error.status < 500 else ""
    log.log(level, "request ended", extra={"fields": fields, "quote": quote})

"""Chooses the tracer by the OTEL_* variables. Without a destination among them, no SDK is loaded."""

import contextlib
import logging
import os
from collections.abc import Iterator

from thinkrelay.telemetry.tracing import Tracer, otlp_setting

log = logging.getLogger(__name__)


@contextlib.contextmanager
def tracer_from_environment(service: str) -> Iterator[Tracer]:
    tracer = Tracer()
    if _wanted():
        from thinkrelay.telemetry.otlp import OtlpTracer

        tracer = OtlpTracer(service)
    with contextlib.closing(tracer):
        yield tracer


def _wanted() -> bool:
    exporters = os.environ.get("OTEL_TRACES_EXPORTER", "").lower().replace(",", " ").split()
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return False
    if unknown := set(exporters) - {"otlp", "none"}:
        log.warning("OTEL_TRACES_EXPORTER names %s, but traces leave only by otlp", min(unknown))
    return "otlp" in exporters if exporters else bool(otlp_setting("ENDPOINT"))

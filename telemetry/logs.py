"""Log records as JSON or as readable lines, with the request's ids and without anyone's text.

Pass `extra={"fields": {...}}` for values that programs may want, and `extra={"quote": text}` for words
that may quote a request. A quote, like an exception's message, is written only when that was asked for.
"""

import json
import logging
import re
import sys
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime

from thinkrelay.telemetry.context import NO_TRACE, TraceContext
from thinkrelay.telemetry.log_writer import LogWriter

_request: ContextVar[tuple[str, TraceContext, str]] = ContextVar("request", default=("", NO_TRACE, ""))
_STANDARD_ERROR = 2
_WITHHELD = "(withheld: see --log-message-text)"
_LONGEST_ID = 128
_UNSAFE_IN_ID = re.compile(r"[^A-Za-z0-9._:/+=@-]")
_ID_WITH_SECRET = re.compile(r"(_(?<=[a-z]{2}_)[0-9a-f]{24})[0-9a-f]{24}(?![0-9a-f])")


def without_id_secrets(text: str) -> str:
    """Cuts the id of any stored response or item down to its request's id, which opens nothing."""
    return _ID_WITH_SECRET.sub(r"\1", text)


def safe_id(given: str) -> str:
    """A caller's request id, cut and spelled so that it is plain text wherever it is shown."""
    return given and _UNSAFE_IN_ID.sub("_", without_id_secrets(given)[:_LONGEST_ID])


def bind(request_id: str, trace: TraceContext, caller_id: str = "") -> None:
    """From here on, what this task and its new tasks log carries these ids."""
    _request.set((request_id, trace, caller_id))


def configure(level: str, format: str = "auto", with_text: bool = False) -> None:
    readable = format == "text" or (format == "auto" and sys.stderr.isatty())
    handler = LogWriter(_STANDARD_ERROR)
    handler.setFormatter((TextFormatter if readable else JsonFormatter)(with_text))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("thinkrelay").setLevel(level.upper())


def write_in_background() -> None:
    """From now on no line waits for the log's reader. This starts a thread, so a process forks before it."""
    for handler in logging.root.handlers:
        if isinstance(handler, LogWriter):
            handler.start()


class JsonFormatter(logging.Formatter):
    def __init__(self, with_text: bool = False) -> None:
        super().__init__()
        self._with_text = with_text

    def format(self, record: logging.LogRecord) -> str:
        return without_id_secrets(json.dumps(self._entry(record), default=str))

    def _entry(self, record: logging.LogRecord) -> dict[str, object]:
        error = record.exc_info[1] if record.exc_info else None
        request_id, trace, caller_id = _request.get()
        entry: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": self._message(record, error),
            **getattr(record, "fields", {}),
        }
        if request_id:
            entry["request_id"] = request_id
        if caller_id:
            entry["caller_id"] = caller_id
        if trace.trace_id:
            entry |= {"trace_id": trace.trace, "span_id": f"{trace.span_id:016x}"}
        if quote := getattr(record, "quote", ""):
            entry["quote"] = quote if self._with_text else _WITHHELD
        if error:
            lines = traceback.format_exception(error) if self._with_text else _without_messages(error)
            entry["exception"] = "".join(lines).rstrip()
        return entry

    def _message(self, record: logging.LogRecord, error: BaseException | None) -> str:
        message = record.getMessage()
        if error and not self._with_text and not record.name.startswith("thinkrelay"):
            # Libraries repeat the exception after a colon or on further lines.
            return message.partition("\n")[0].partition(": ")[0]
        return message


class TextFormatter(JsonFormatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = self._entry(record)
        entry.pop("span_id", None)
        exception = str(entry.pop("exception", ""))
        _, level, logger, message = (entry.pop(key) for key in ("time", "level", "logger", "message"))
        fields = "".join(f" {key}={value}" for key, value in entry.items())
        line = f"{self.formatTime(record)} {str(level).upper()} {logger}: {message}{fields}"
        return without_id_secrets("\n  ".join(map(printable, [line, *exception.splitlines()])))


def printable(text: str) -> str:
    """Line breaks and terminal escapes are spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _without_messages(error: BaseException) -> list[str]:
    """The types and places of an exception, its causes and its group's members."""
    lines: list[str] = []
    chain = [error]
    for link in chain:
        kind = type(link)
        name = (
            kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
        )
        lines += [f"{'caused by ' * (link is not error)}{name} {_WITHHELD}\n"]
        lines += traceback.format_tb(link.__traceback__)
        cause = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
        members = link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        chain += [other for other in (cause, *members) if other is not None and other not in chain]
    return lines

"""Takes a call's arguments out of a lone `arguments` key that its tool does not declare."""

import json
import re
from enum import Enum, auto

from thinkrelay.parsers.scan.reader import Sink
from thinkrelay.parsers.spec import Tool
from thinkrelay.parsers.syntaxes.json_text import is_json
from thinkrelay.schema.reading import required_of

WRAPPER_KEY = "arguments"
_START = f'{{"{WRAPPER_KEY}":'
_WRAPPER = re.compile(rf'\s*\{{\s*"{WRAPPER_KEY}"\s*:\s*')
_MOST_HELD = 256  # Up to this length, arguments wait until it is certain that no other key follows.
_CLOSING = "} \t\r\n"


def may_wrap(tool: Tool | None) -> bool:
    """Whether the key can only be a wrapper, since the tool neither names it nor has free-form keys."""
    if tool is None:
        return False
    schema = tool.parameters or {}
    keys = tool.types.keys
    is_free_form = schema.get("additionalProperties", False) is not False and not keys
    return not (
        is_free_form or schema.get("patternProperties") or WRAPPER_KEY in (*keys, *required_of(schema))
    )


class _State(Enum):
    UNDECIDED = auto()
    PLAIN = auto()
    HELD = auto()  # The wrapper has begun, and all of it waits.
    STREAMING = auto()  # Only the braces at the end wait.


class WrappedArguments:
    """Passes one call's JSON text on to `sink`."""

    def __init__(self, tool: Tool | None, sink: Sink) -> None:
        self._tool, self._sink = tool, sink
        self._state = _State.UNDECIDED
        self._start = ""  # This is all the text while it waits.
        self._inner: list[str] = []
        self._sent = 0  # So many pieces of `_inner` have gone to the sink.

    @property
    def is_plain(self) -> bool:
        """Whether further text may go past this."""
        return self._state is _State.PLAIN

    def write(self, text: str) -> None:
        if self._state is _State.PLAIN:
            self._sink(text)
        elif self._state is _State.STREAMING:
            self._stream(text)
        else:
            self._start += text
            self._decide()

    def end(self) -> bool:
        """Write what is held. True if a wrapper was taken off."""
        if self._state is _State.STREAMING:
            inner, closing = "".join(self._inner), "".join(self._inner[self._sent :])
            if is_json(inner.rstrip().removesuffix("}")) and closing.rstrip().endswith("}"):
                self._sink(closing.rstrip()[:-1].rstrip())
            elif not is_json(inner):  # Without the wrapper's own brace, the call must not look whole.
                self._sink(closing)
            return True
        unwrapped = _unwrapped(self._start) if self._state is _State.HELD else ""
        self._sink(unwrapped or self._start)
        return bool(unwrapped)

    def _decide(self) -> None:
        start = self._start
        wrapper = _WRAPPER.match(start, 0, _MOST_HELD)
        if self._state is _State.UNDECIDED:
            if wrapper and may_wrap(self._tool):
                self._state = _State.HELD
            elif wrapper or len(start) > _MOST_HELD or not _START.startswith("".join(start.split())):
                return self._pass_as_written()
        if wrapper and len(start) > _MOST_HELD:
            inner = start[wrapper.end() :]
            if inner[0] != "{" or _has_ended(start[wrapper.end() : _MOST_HELD]):
                return self._pass_as_written()
            self._state = _State.STREAMING
            self._stream(inner)
        return None

    def _pass_as_written(self) -> None:
        self._state = _State.PLAIN
        self._sink(self._start)
        self._start = ""

    def _stream(self, text: str) -> None:
        if body := text.rstrip(_CLOSING):
            self._inner.append(body)
            self._sink("".join(self._inner[self._sent :]))
            self._sent = len(self._inner)
        self._inner.append(text[len(body) :])


def _has_ended(text: str) -> bool:
    """Whether a whole JSON value begins `text`, and another key follows it."""
    try:
        return text[json.JSONDecoder().raw_decode(text)[1] :].lstrip().startswith(",")
    except ValueError:
        return False


def _unwrapped(text: str) -> str:
    """The object under the only key of `text`, which may also be written as a string. Else nothing."""
    inner = _WRAPPER.sub("", text, count=1).rstrip().removesuffix("}").rstrip()
    if not (is_json(text) and is_json(inner)):
        return ""
    if inner.startswith('"'):
        inner = json.loads(inner).strip()
    is_sendable = not re.search("[\ud800-\udfff]", inner)
    return inner if inner.startswith("{") and is_json(inner) and is_sendable else ""

"""Turning an argument's raw text into JSON, as early as its type is certain."""

import re
from json.encoder import encode_basestring

from thinkrelay.parsers.scan.reader import FastPath, Reader
from thinkrelay.parsers.syntaxes.base import CallReader
from thinkrelay.parsers.syntaxes.json_text import (
    CONTAINERS,
    LITERALS,
    JsonContainer,
    decoded,
    escaped,
    is_json,
    string_fast_path,
)
from thinkrelay.parsers.syntaxes.python_text import PythonContainer
from thinkrelay.schema.parameter_types import Admitted
from thinkrelay.schema.reading import JSON_TYPES

_NUMBER_START = re.compile(r"[-0-9][-+.0-9eE]*\s*")
_STRING_BODY = r'"(?:[^"\\\x00-\x1f]|\\.)*+'
_JSON_START = re.compile(
    rf'(?:true|false|null|[-+.0-9eE\s\[\]{{}},:]|{_STRING_BODY}")*+(?:{_STRING_BODY}\\?|[a-z]{{1,4}})?'
)
_MAY_DECODE = re.compile(rf"[\[{{].*|{_NUMBER_START.pattern}|[A-Za-z]{{0,5}}\s*", re.DOTALL)
_EVIDENCE = 120  # This much JSON shows that a container is meant, so it starts to stream.


class Value:
    """One argument that is written as bare text.

    With `marked_json`, its element says that it is no raw string. With `python`, a container may be Python's.
    """

    def __init__(
        self,
        reader: CallReader,
        key: str,
        admitted: Admitted,
        marked_json: bool = False,
        python: bool = False,
    ) -> None:
        self._reader, self._key, self._admitted, self._marked_json = reader, key, admitted, marked_json
        types = admitted.types | {"integer"} if "number" in admitted.types else admitted.types
        self._types = types
        self.may_be_string = not marked_json and (not types or "string" in types)
        # Where a string is not admitted anyway, whatever the text reads as is the better guess.
        self._decodable = types if types and self.may_be_string else frozenset(JSON_TYPES)
        self._mode = "undecided"
        self._python = python
        self._container: Reader | None = None  # It reads a container that streams.
        self._held: list[str] = []
        self._start = ""  # The first characters after any whitespace decide the type.
        self._start_known = False  # No further text could change what the value reads as.
        if self._decodable == {"string"}:
            self._stream("string")

    def write(self, text: str) -> None:
        if self._mode == "undecided":
            self._held.append(text)
        elif self._container:
            self._container.feed(text)
        else:
            self._reader.arguments(escaped(text))
        if not self._start_known:
            self._start = (self._start + text).lstrip()[:_EVIDENCE]
            self._start_known = len(self._start) == _EVIDENCE or not _MAY_DECODE.fullmatch(self._start)
            if self._mode == "undecided" and self._start:
                self._decide_early()

    def fast_path(self) -> FastPath | None:
        if self._mode == "undecided" or not self._start_known:
            return None
        if self._container:
            return self._container.fast_path()
        return string_fast_path(self._reader)

    def end(self, closed: bool) -> None:
        """Unless it was `closed`, the output ended inside it, and what is held goes out as it is."""
        if self._container:
            self._container.finish(cut=not closed)
        elif closed:
            self._close()
        elif self._mode == "undecided":
            # Inside an open string, no bracket of the text can close the arguments.
            held = "".join(self._held)
            self._reader.arguments('"' + escaped(held) if is_json('{"": ' + held) else held)

    def _close(self) -> None:
        reader, text, kind = self._reader, "".join(self._held), "string"
        if self._mode == "string":
            reader.arguments('"')
        elif self._marked_json and self._start.startswith('"') and is_json(text):
            reader.arguments(text.strip())
        else:
            kind, json_text = decoded(text)
            if kind == "string" and self._python and (rewritten := self._from_python(text, whole=True)):
                kind, json_text = CONTAINERS[rewritten[0]], rewritten
            if kind not in self._decodable or text in self._admitted.strings:
                kind, json_text = "string", encode_basestring(text)
            reader.arguments(json_text)
        if self._types and kind not in self._types:
            reader.out.decide("value_mismatch", detail=self._key)
        elif kind != "string" and self.may_be_string:
            reader.out.decide("value_decoded", detail=f"{self._key}: {kind}")
        elif kind == "string" and self._types and decoded(self._start)[0] != "string":
            reader.out.decide("value_kept_as_string", detail=self._key)

    def _from_python(self, text: str, whole: bool) -> str:
        """The JSON of a container, or of its start. It is empty if the text is no such thing."""
        if self._start[:1] not in CONTAINERS:
            return ""
        written: list[str] = []
        container = PythonContainer(self._reader, written.append)
        container.feed(text)
        if whole:
            container.finish(cut=False)
        return "".join(written) if container.well_formed else ""

    def _decide_early(self) -> None:
        start, decodable = self._start, self._decodable
        if CONTAINERS.get(start[0]) in decodable:
            if len(start) == _EVIDENCE:
                if not (
                    self._from_python(start, whole=False) if self._python else _JSON_START.fullmatch(start)
                ):
                    self._stream("string")
                elif not self.may_be_string:
                    self._stream("json")
        elif not (
            (start[0] == '"' and self._marked_json)
            or (_NUMBER_START.fullmatch(start) and "integer" in decodable)
            or any(word.startswith(start.rstrip()) for word in LITERALS if LITERALS[word][0] in decodable)
        ):
            self._stream("string")

    def _stream(self, mode: str) -> None:
        self._mode, text = mode, "".join(self._held)
        if mode == "string":
            self._reader.arguments('"' + escaped(text))
        else:
            reader = self._reader
            self._container = (
                PythonContainer(reader, reader.arguments) if self._python else JsonContainer(reader)
            )
            self._container.feed(text.lstrip())

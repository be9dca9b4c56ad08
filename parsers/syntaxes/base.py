"""What every call syntax is given, what it must do, and the grammar of the markup that its table gives."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Protocol

from thinkrelay.parsers.format import Calls, Elements, Format, require
from thinkrelay.parsers.output import Output
from thinkrelay.parsers.scan.patterns import HOLE, PEEK, SPACE, Hit, Pattern, Patterns, exact, literals, shape
from thinkrelay.parsers.scan.reader import FastPath, Program, Sink, Until
from thinkrelay.parsers.spec import Schema, Tool
from thinkrelay.schema.grammar.tags import Tag, newlines, optional, regex, sequence

_SELF_CLOSING = "/>"
INDEX = regex("[0-9]{1,6}")


class WrittenCall(NamedTuple):
    id: str
    name: str
    arguments: dict[str, Any]


class CallReader(Protocol):
    """The reader that runs a body and takes its results."""

    position: int
    cut: bool
    unconstrained: bool  # No grammar holds the model, so closers may be missing.
    in_thought: bool  # In a thought, any flaw in the markup shows that it is no call.
    markers_optional: bool  # No marker has to come before a call, so a name alone does not make one.
    recipient: str
    exhausted: bool  # The output has ended and all of it is read.

    @property
    def out(self) -> Output: ...
    def unread(self, text: str) -> None: ...
    def text(self, text: str) -> None: ...
    def offers(self, name: str) -> bool: ...
    def begin_call(self, name: str, id: str = "") -> Tool | None: ...
    def arguments(self, text: str) -> None: ...
    def arguments_fast_path(self) -> FastPath | None: ...
    def end_call(self, *, complete: bool = True, closer_owed: bool = False) -> None: ...
    def abandon_call(self) -> None: ...


@dataclass
class FailedSearch:
    """How far a choice was searched in vain for a value's closer, so that work stays linear."""

    end: int = 0


class NativeGrammarState(ABC):
    """A call syntax. The class checks tables and writes calls and grammars; an instance reads one choice."""

    own_keys: tuple[str, ...] = ()  # It needs these table keys, and other syntaxes refuse them.
    optional_keys: tuple[str, ...] = ()  # It takes these too, and other syntaxes refuse them.
    names_in_head = True  # `calls.open` holds the tool's name, where otherwise the body does.
    body_ends_name = False  # No markup has to follow that name.

    def __init__(self, format: Format, calls: Calls, reader: CallReader) -> None:
        self.format, self.calls, self.reader = format, calls, reader
        self._searched = FailedSearch()

    @classmethod
    def check(cls, format: Format, calls: Calls) -> None:
        """Raise FormatError if the table cannot be used with this syntax."""
        require(bool(calls.open), "calls.open", "is required")
        named = all("{name}" in head or "{id}" in head for head in calls.open)
        require(named or not cls.names_in_head, "calls.open", "must hold {name} or {id}")
        open_ended = any(head.rstrip().endswith("}") and HOLE.search(head) for head in calls.open)
        require(cls.body_ends_name or not open_ended, "calls.open", "must end with fixed text for this body")

    @classmethod
    @abstractmethod
    def write(cls, format: Format, calls: Calls, call: WrittenCall, index: int) -> str:
        """What stands between a call's opener and its closer."""

    @classmethod
    @abstractmethod
    def grammar(cls, format: Format, calls: Calls, name: str, schema: Schema | None) -> Tag:
        """The grammar of what `write` writes. With no schema it admits any arguments."""

    @classmethod
    def spelled(cls, format: Format, name: str) -> str:
        """A tool's name or an argument's key as it stands in markup."""
        return name

    @classmethod
    def fixed_words(cls, calls: Calls) -> list[str]:
        """What every call holds besides the table's markers."""
        return []

    @classmethod
    def is_listed(cls, calls: Calls) -> bool:
        """Whether calls have no opener, and so count only at a section's start or after another call."""
        return False

    @classmethod
    def beginnings(cls, calls: Calls, name: str) -> list[str]:
        """How a call of `name` that has no opener begins, which a grammar must keep out of text."""
        return []

    @classmethod
    def heads(cls, format: Format, calls: Calls) -> list[Pattern]:
        """The markup with which one call begins."""
        return [shape(head) for head in calls.open]

    @classmethod
    def unclosed_heads(cls, calls: Calls) -> list[Pattern]:
        """What is left of a call without arguments and closer. It counts only for an offered tool."""
        return []

    @classmethod
    def argument_starts(cls, format: Format, calls: Calls) -> list[Pattern]:
        """How arguments begin, unless as JSON. After a name and one of these, `read` can take over."""
        return []

    @abstractmethod
    def read(self, head: Hit) -> Program[None]:
        """Read one call, from just after its head."""

    def name_in(self, head: Hit) -> str:
        if "name" in head.holes:
            return head.holes["name"].strip()
        name, _, index = head.holes["id"].rpartition(":")
        return name if index.isdigit() else head.holes["id"]

    def recovered(self, closer: str) -> None:
        self.reader.out.decide("closer_recovered", detail=closer.strip())


class ElementsState(NativeGrammarState):
    """A syntax that puts each argument into an element, as the table's `arguments` describe it."""

    def __init__(self, format: Format, calls: Calls, reader: CallReader) -> None:
        super().__init__(format, calls, reader)
        self._elements = elements_of(format)

    @classmethod
    def check(cls, format: Format, calls: Calls) -> None:
        super().check(format, calls)
        openers = elements_of(format).open
        require(all("{key}" in head for head in openers), "arguments.open", "must hold {key}")
        require(bool(calls.close), "calls.close", "is required")

    @classmethod
    def heads(cls, format: Format, calls: Calls) -> list[Pattern]:
        """A call without arguments may also be one element that closes itself."""
        tags = [head.strip()[:-1] for head in calls.open if head.strip().endswith('">')]
        return [*super().heads(format, calls), *((*shape(tag), SPACE, *_SELF_CLOSING) for tag in tags)]

    @classmethod
    def argument_starts(cls, format: Format, calls: Calls) -> list[Pattern]:
        return [exact(_SELF_CLOSING)]

    def _read_empty_call(self, head: Hit) -> Program[bool]:
        """True if the call was one element that closes itself, and has been ended."""
        reader = self.reader
        if not head.text.endswith(_SELF_CLOSING) or (yield Until(_more_of_call(self.format))).name == "more":
            return False
        reader.out.decide("closer_recovered", detail=_SELF_CLOSING)
        reader.arguments("{}")
        reader.end_call()
        return True

    def _give_back_strays(self, strays: list[str], abandoned: bool) -> None:
        """Text between the elements is content. A held call that was abandoned has given back all of it."""
        if not (abandoned and self.calls.held) and (stray := "".join(strays)).strip():
            self.reader.out.decide("text_in_call")
            self.reader.text(stray)

    def _pass_over(self, hit: Hit, sink: Sink) -> None:
        """The rest of the hit is read again, since it may hold the value's closer."""
        sink(hit.text[0])
        self.reader.unread(hit.text[1:])


@cache
def _more_of_call(format: Format) -> Patterns:
    assert format.calls
    markup = (*elements_of(format).open, *format.calls.close)
    return Patterns(("more", [(PEEK, SPACE, *shape(text)) for text in markup]), anchored=True)


def elements_of(format: Format) -> Elements:
    assert format.arguments
    return format.arguments


def outer_markup(calls: Calls) -> list[Pattern]:
    """What shows that a call is over: its closer, its section's, or the next call."""
    closers = [shape(closer) for closer in (*calls.close, calls.section_markers[1]) if closer.strip()]
    openers = [*calls.openers, *(parts[0] for parts in map(literals, calls.open) if parts)]
    return closers + [exact(opener) for opener in openers]


def ends_in_opener(text: str, elements: Elements) -> bool:
    """Whether `text`, the last thing that came between values, is the start of one more argument."""
    start, marker = text.strip(), literals(elements.open[0])[0]
    return bool(start) and (marker in start or marker.startswith(start))


as_json = json.JSONEncoder(ensure_ascii=False).encode


def call_id(calls: Calls, name: str) -> Tag:
    """An id that only labels its call may be any word, unless the table gives its shape."""
    if calls.id == Calls.id and not any("{id}" in head and "{name}" not in head for head in calls.open):
        return regex("[a-zA-Z0-9_.:-]{1,64}")
    random, parts = regex(f"[a-zA-Z0-9]{{{calls.id_length}}}"), re.split(r"(\{random\})", calls.id)
    return sequence(
        *(random if part == "{random}" else layout(part, name=name, index=INDEX) for part in parts)
    )


def layout(template: str, **holes: Tag | str) -> Tag:
    """A table's markup. Its newlines, and a space that is not between words, may be left out."""
    parts: list[Tag | str] = []
    for part in re.split(rf"{HOLE.pattern}|(\n+)|(^ | (?=<))", template):
        if not part:
            continue
        if HOLE.fullmatch(part):
            parts.append(holes[part.strip("{}")])
        elif part.isspace():
            parts.append(optional(" ") if part == " " else newlines(len(part) + 1))
        else:
            parts.append(part)
    return sequence(*parts)


def forceable(templates: Iterable[str]) -> list[str]:
    """Markup with a wildcard is only ever read."""
    return [template for template in templates if "{any}" not in template and "{word}" not in template]

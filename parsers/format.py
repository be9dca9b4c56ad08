"""A family's output syntax as a frozen table. docs/models.md explains every key."""

import dataclasses
import json
import re
import secrets
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from thinkrelay.parsers.scan.patterns import literals

TABLE_VERSIONS = (1, 2, 3)
_ANY_ID = "call_{random}"
_BYTES_AS_ID_CHARACTERS = ((string.ascii_letters + string.digits) * 5).encode()[:256]


def _random_characters(length: int) -> str:
    return secrets.token_bytes(length).translate(_BYTES_AS_ID_CHARACTERS).decode()


class FormatError(ValueError):
    """A format table that cannot be used. The message names the key."""


@dataclass(frozen=True)
class Thought:
    """The reasoning block of a flat turn."""

    open: str
    close: str
    padding: str = ""
    after: str = ""
    ended_by_calls: bool = False
    also_close: tuple[str, ...] = ()
    variants: dict[str, str] = field(default_factory=dict, hash=False)  # Each opener has its closer.

    @property
    def closers(self) -> tuple[str, ...]:
        return (self.close, *self.also_close)


@dataclass(frozen=True)
class Wrapper:
    """Markers around a flat turn's text. They are optional unless there is an `end`, which follows calls."""

    open: str = ""
    close: str = ""
    end: str = ""
    prefix: str = ""


@dataclass(frozen=True)
class Messages:
    """A turn that is a run of messages, each with a header that says what its body is."""

    start: str
    ends: tuple[str, ...]
    content: tuple[str, ...]
    reasoning: tuple[str, ...] = ()
    call: tuple[str, ...] = ()
    model_writes_start: bool = False

    @property
    def marked_headers(self) -> list[str]:
        """Those that begin with a marker, and so begin a message even where `start` is missing."""
        return [
            header for header in (*self.reasoning, *self.content, *self.call) if header[0] == self.start[0]
        ]


@dataclass(frozen=True)
class Calls:
    body: str  # This names one of `syntaxes.SYNTAXES`.
    open: tuple[str, ...] = ()
    close: tuple[str, ...] = ()
    before: str = ""
    section_open: str = ""
    section_close: str = ""
    section_per_call: bool = False
    filler: tuple[str, ...] = ()
    parallel: bool = True
    held: bool = False
    offered_only: bool = False
    name_prefix: str = ""
    id: str = _ANY_ID
    id_length: int = 24
    arguments_key: str = "arguments"
    key_order: Literal["schema", "sorted", "sorted-caseless"] = "schema"
    quote: str = ""
    separator: str = ""
    layout: str = ""
    notation: Literal["json", "python"] = "json"

    @cached_property
    def bracketed(self) -> bool:
        """Whether the section holds a list. A table that gives its commas as `filler` has only markers."""
        brackets = self.section_open.rstrip().endswith("[") and self.section_close.lstrip().startswith("]")
        return brackets and "" in self.open and bool(self.separator or not self.filler)

    @cached_property
    def section_markers(self) -> tuple[str, str]:
        """The section's opener and closer, without a list's brackets."""
        if self.bracketed:
            return self.section_open.rstrip()[:-1], self.section_close.lstrip()[1:]
        return self.section_open, self.section_close

    @cached_property
    def between(self) -> str:
        """What stands between two calls, where the table says or implies it."""
        implied = "".join(self.filler[:1]) if self.section_open and "" in self.open else ""
        return self.separator or (", " if self.bracketed else implied)

    @cached_property
    def openers(self) -> tuple[str, ...]:
        """The markers with which call markup begins."""
        heads = self.section_markers[:1] if self.section_open else self.open
        return tuple(dict.fromkeys(parts[0] for parts in map(literals, heads) if parts))


@dataclass(frozen=True)
class Elements:
    """One tagged element an argument."""

    open: tuple[str, ...]
    close: str
    padding: str = ""
    after: str = ""
    types: dict[str, str] = field(default_factory=dict)
    python_literals: bool = False
    entities: dict[str, str] = field(default_factory=dict)
    json_open: str = ""
    json_close: str = ""
    cdata: bool = False
    item: str = ""


@dataclass(frozen=True)
class Format:
    name: str
    aliases: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()
    verified: bool = True
    observed: bool = False
    effort_none_is_off: bool = False
    tools_text: str = ""
    thought: Thought | None = None
    wrapper: Wrapper | None = None
    messages: Messages | None = None
    calls: Calls | None = None
    arguments: Elements | None = None

    def __hash__(self) -> int:
        return hash(self.name)

    def under(self, marker: str) -> "Format":
        """Return the format of a turn whose prompt ends in `marker`, which may be a thought's variant."""
        return self._by_variant.get(marker, self)

    @cached_property
    def _by_variant(self) -> dict[str, "Format"]:
        if not (thought := self.thought):
            return {}
        return {
            marker: dataclasses.replace(
                self, thought=dataclasses.replace(thought, open=pair[0], close=pair[1], variants={})
            )
            for pair in thought.variants.items()
            for marker in pair
        }

    @cached_property
    def thought_opener(self) -> str:
        if self.messages and self.messages.reasoning:
            return self.messages.reasoning[0]
        return self.thought.open if self.thought else ""

    @cached_property
    def thought_closer(self) -> str:
        if self.messages and self.messages.reasoning:
            return self.messages.ends[0]
        return self.thought.close if self.thought else ""

    @cached_property
    def framing_markers(self) -> tuple[str, ...]:
        """The markers that count only as their own tokens, where the vocabulary has those."""
        texts = [*self.thought.closers] if self.thought else []
        if self.thought and self.thought.ended_by_calls and self.calls:
            texts += self.calls.openers
        if wrapper := self.wrapper:
            texts += [wrapper.open, wrapper.close, wrapper.end]
        if run := self.messages:
            texts += [run.start, *run.ends, *run.reasoning, *run.content, *run.call]
        return _literals_of(texts)

    @cached_property
    def markers(self) -> tuple[str, ...]:
        """Every literal piece of markup."""
        texts = [self.thought_opener, *self.framing_markers, *self._by_variant]
        if calls := self.calls:
            opener, closer = calls.section_markers
            texts += [opener, *calls.open, *calls.close, closer, calls.quote]
        if elements := self.arguments:
            texts += [*elements.open, elements.close, elements.json_open, elements.json_close]
        return _literals_of(texts)

    def call_id(self, name: str, index: int, draw: Callable[[int], str] = _random_characters) -> str:
        """An id for the conversation's call number `index`, in the shape that the template needs."""
        shape, length = (self.calls.id, self.calls.id_length) if self.calls else (_ANY_ID, 24)
        return shape.replace("{random}", draw(length)).replace("{index}", str(index)).replace("{name}", name)

    def accepts_call_id(self, id: str, name: str) -> bool:
        if not self.calls or self.calls.id == _ANY_ID:
            return bool(id)
        holes = {
            "{random}": f"[a-zA-Z0-9]{{{self.calls.id_length}}}",
            "{index}": "[0-9]+",
            "{name}": re.escape(name),
        }
        pattern = "".join(holes.get(part, re.escape(part)) for part in re.split(r"(\{\w+\})", self.calls.id))
        return re.fullmatch(pattern, id) is not None

    def to_dict(self) -> dict[str, Any]:
        """The table as JSON values, in the form of a table file of the newest version."""
        table = {"version": TABLE_VERSIONS[-1]} | json.loads(json.dumps(dataclasses.asdict(self)))
        return {key: value for key, value in table.items() if value is not None}


def _literals_of(templates: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(part for template in templates for part in literals(template)))


def require(holds: bool, key: str, complaint: str) -> None:
    """Refuse a table because of `key`, unless the condition `holds`."""
    if not holds:
        raise FormatError(f"{key} {complaint}")

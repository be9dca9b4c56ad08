"""A family's output syntax as a frozen table. docs/formats.md explains every key."""

import dataclasses
import json
import re
import secrets
import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, get_args, get_origin

from thinkrelay.parsers.patterns import HOLE, literals
from thinkrelay.parsers.spec import Tool

TABLE_VERSIONS = (1, 2)
_ANY_ID = "call_{random}"
_WILDCARDS = ("word", "any")
_PLACEHOLDERS = {
    "messages.content": _WILDCARDS,
    "messages.reasoning": _WILDCARDS,
    "messages.call": ("name", *_WILDCARDS),
    "calls.open": ("name", "id", "index", *_WILDCARDS),
    "arguments.open": ("key", "type", *_WILDCARDS),
    "arguments.close": ("key",),
}
_WHITESPACE_KEYS = {
    **dict.fromkeys(("thought.padding", "thought.after", "calls.before"), " \n"),
    **dict.fromkeys(("arguments.padding", "arguments.after"), "\n"),
}
_ID_CHARACTERS = string.ascii_letters + string.digits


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
    effort_none_is_off: bool = False
    tools_text: str = ""
    thought: Thought | None = None
    wrapper: Wrapper | None = None
    messages: Messages | None = None
    calls: Calls | None = None
    arguments: Elements | None = None

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def thought_opener(self) -> str:
        if self.messages and self.messages.reasoning:
            return self.messages.reasoning[0]
        return self.thought.open if self.thought else ""

    @property
    def thought_closer(self) -> str:
        if self.messages and self.messages.reasoning:
            return self.messages.ends[0]
        return self.thought.close if self.thought else ""

    @cached_property
    def framing_markers(self) -> tuple[str, ...]:
        """The markers that count only as their own tokens, where the vocabulary has those."""
        texts = [self.thought.close] if self.thought else []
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
        texts = [self.thought_opener, *self.framing_markers]
        if calls := self.calls:
            opener, closer = calls.section_markers
            texts += [opener, *calls.open, *calls.close, closer, calls.quote]
        if elements := self.arguments:
            texts += [*elements.open, elements.close, elements.json_open, elements.json_close]
        return _literals_of(texts)

    @property
    def describe_tools(self) -> Callable[[Sequence[Tool]], str] | None:
        """Writes the system text for a template that ignores `tools`; None if the template does that."""
        return self._describe_tools if self.tools_text else None

    def _describe_tools(self, tools: Sequence[Tool]) -> str:
        described = (
            {"name": tool.name, "description": tool.description or "", "parameters": tool.parameters or {}}
            for tool in tools
        )
        lines = (json.dumps(tool, ensure_ascii=False) for tool in described)
        return self.tools_text.replace("{tools}", "\n".join(lines))

    def call_id(self, name: str, index: int) -> str:
        """An id for the conversation's call number `index`, in the shape that the template needs."""
        shape, length = (self.calls.id, self.calls.id_length) if self.calls else (_ANY_ID, 24)
        random = "".join(_ID_CHARACTERS[byte % len(_ID_CHARACTERS)] for byte in secrets.token_bytes(length))
        return shape.replace("{random}", random).replace("{index}", str(index)).replace("{name}", name)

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

    @classmethod
    def from_dict(cls, table: Mapping[str, Any]) -> "Format":
        table = dict(table)
        if (version := table.pop("version", 1)) not in TABLE_VERSIONS:
            raise FormatError(f"version: {version!r} is not supported; this release reads 1 and 2")
        format: Format = _convert(cls, table, "")
        _check(format)
        return format


def _literals_of(templates: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(part for template in templates for part in literals(template)))


def _convert(kind: Any, value: Any, key: str) -> Any:
    """`value` as the annotation `kind` wants it."""
    origin, options = get_origin(kind), get_args(kind)
    if type(None) in options:
        return _convert(options[0], value, key)
    if origin is Literal:
        require(value in options, key, f"must be one of {', '.join(options)}")
    elif origin is tuple:
        value = [value] if isinstance(value, str) else value
        require(isinstance(value, list | tuple), key, "must be a string or a list of strings")
        return tuple(_convert(str, item, key) for item in value)
    elif origin is dict:
        require(isinstance(value, dict), key, "must be a table of strings")
        return {name: _convert(str, item, f"{key}.{name}") for name, item in value.items()}
    elif dataclasses.is_dataclass(kind):
        return _convert_table(kind, value, key)
    else:
        wanted = {str: "a string", bool: "true or false", int: "a whole number"}[kind]
        require(type(value) is kind, key, f"must be {wanted}")
    return value


def _convert_table(kind: Any, table: Any, key: str) -> Any:
    require(isinstance(table, dict), key, "must be a table")
    prefix = f"{key}." if key else ""
    fields = {field.name: field for field in dataclasses.fields(kind)}
    for name in table:
        require(name in fields, prefix + name, f"is not a key; the keys are {', '.join(fields)}")
    for name, wanted in fields.items():
        optional = dataclasses.MISSING is not wanted.default or wanted.default_factory is dict
        require(optional or bool(table.get(name)), prefix + name, "is required")
    return kind(**{name: _convert(fields[name].type, value, prefix + name) for name, value in table.items()})


def _syntaxes() -> Mapping[str, Any]:
    from thinkrelay.parsers.syntaxes import SYNTAXES  # They import the tables that this module defines.

    return SYNTAXES


def _check(format: Format) -> None:
    """What the types alone do not rule out."""
    calls, run, wrapper, syntaxes = format.calls, format.messages, format.wrapper, _syntaxes()
    require(not calls or calls.body in syntaxes, "calls.body", f"must be one of {', '.join(syntaxes)}")
    require(not (run and (format.thought or wrapper)), "messages", "excludes thought and wrapper")
    require(not format.tools_text or "{tools}" in format.tools_text, "tools_text", "must hold {tools}")
    parts = {name: part for name, part in format.to_dict().items() if isinstance(part, dict)}
    # A key that holds its default counts as left out.
    given = {
        f"{name}.{key}": value
        for name, part in parts.items()
        for key, value in part.items()
        if value != getattr(type(getattr(format, name)), key, None)
    }
    for key, value in given.items():
        _check_text(key, value)
    if run:
        require(bool(run.call) == bool(calls), "messages.call", "and the calls table need each other")
        named = all("{name}" in header for header in run.call)
        require(
            named or bool(calls and calls.open), "messages.call", "must hold {name}, or calls.open be given"
        )
    if wrapper:
        require(any(dataclasses.astuple(wrapper)), "wrapper", "needs open, close or prefix")
        whole = bool(wrapper.open and wrapper.close and not wrapper.prefix)
        require(whole or not wrapper.end, "wrapper.end", "goes with open and close, and with no prefix")
    if format.thought and format.thought.ended_by_calls:
        require(bool(calls and calls.openers), "thought.ended_by_calls", "needs a marker that opens calls")
    _check_keys_of_syntaxes(
        calls.body if calls else "", {key for key, value in (parts | given).items() if value}
    )
    if calls:
        syntaxes[calls.body].check(format, calls)
        require(bool(calls.section_open) or not calls.section_close, "calls.section_close", "is unpaired")
        require(bool(calls.id), "calls.id", "is empty")
        require(bool(calls.arguments_key), "calls.arguments_key", "is empty")
        require(0 < calls.id_length <= 64, "calls.id_length", "must be from 1 to 64")


def _check_keys_of_syntaxes(body: str, given: set[str]) -> None:
    syntaxes = _syntaxes()
    owned = {name: (*syntax.own_keys, *syntax.optional_keys) for name, syntax in syntaxes.items()}
    for key in dict.fromkeys(key for keys in owned.values() for key in keys):
        owners = [name for name in owned if key in owned[name]]
        fits = body in owners if key in given else not (body and key in syntaxes[body].own_keys)
        require(fits, key, f"goes with calls.body {', '.join(owners)}")


def _check_text(key: str, value: object) -> None:
    if isinstance(value, list) and value:
        require(not re.search("{word}|{any}", value[0]), key, "must give the template's own markup first")
    for text in value if isinstance(value, list) else [value]:
        if not isinstance(text, str) or key in ("calls.id", "calls.layout"):
            continue
        if blank := _WHITESPACE_KEYS.get(key):
            require(not text.strip(blank), key, "may hold only newlines" + " and spaces" * (" " in blank))
        elif text or (isinstance(value, list) and key != "calls.open"):
            may_be_blank = key in ("calls.separator", "wrapper.prefix")
            require(may_be_blank or bool(literals(text)), key, "must hold some markup")
        holes = re.findall(r"\{(\w+)\}", text)
        for hole in holes:
            require(
                hole in _PLACEHOLDERS.get(key, ()), key, f"holds {{{hole}}}, which is no placeholder there"
            )
        if holes and key != "calls.open":  # A name may stand at the edge, where the body shows its end.
            first, *_, last = HOLE.split(text.strip())
            edged = last and (first or not key.startswith("arguments."))
            require(bool(edged), key, "must begin and end with fixed text")
        require(not re.search("[\0\1]", text), key, "holds a control character")


def require(holds: bool, key: str, complaint: str) -> None:
    if not holds:
        raise FormatError(f"{key} {complaint}")

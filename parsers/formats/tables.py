"""Turns a table into a `Format`, and refuses one that cannot be used."""

import dataclasses
import re
from collections.abc import Mapping
from itertools import chain
from typing import Any, Literal, get_args, get_origin

from thinkrelay.parsers.format import TABLE_VERSIONS, Format, FormatError, require
from thinkrelay.parsers.scan.patterns import HOLE, literals
from thinkrelay.parsers.syntaxes import SYNTAXES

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


def format_from_dict(table: Mapping[str, Any]) -> Format:
    """Read a table of any version, as `Format.to_dict` writes it. Raise `FormatError` if it is faulty."""
    table = dict(table)
    if (version := table.pop("version", 1)) not in TABLE_VERSIONS:
        raise FormatError(f"version: {version!r} is not supported; this release reads 1, 2 and 3")
    format: Format = _convert(Format, table, "")
    _check(format)
    return format


def _convert(kind: Any, value: Any, key: str) -> Any:
    """Convert `value` to the type that the annotation `kind` names."""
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


def _check(format: Format) -> None:
    """Refuse the faults that the types alone do not rule out."""
    calls, run, wrapper = format.calls, format.messages, format.wrapper
    require(not calls or calls.body in SYNTAXES, "calls.body", f"must be one of {', '.join(SYNTAXES)}")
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
    if format.thought:
        pairs = format.thought.variants.items()
        require(all(map(literals, chain(*pairs))), "thought.variants", "must hold some markup")
    if format.thought and format.thought.ended_by_calls:
        require(bool(calls and calls.openers), "thought.ended_by_calls", "needs a marker that opens calls")
    _check_keys_of_syntaxes(
        calls.body if calls else "", {key for key, value in (parts | given).items() if value}
    )
    if calls:
        SYNTAXES[calls.body].check(format, calls)
        require(bool(calls.section_open) or not calls.section_close, "calls.section_close", "is unpaired")
        require(bool(calls.id), "calls.id", "is empty")
        require(bool(calls.arguments_key), "calls.arguments_key", "is empty")
        require(0 < calls.id_length <= 64, "calls.id_length", "must be from 1 to 64")


def _check_keys_of_syntaxes(body: str, given: set[str]) -> None:
    owned = {name: (*syntax.own_keys, *syntax.optional_keys) for name, syntax in SYNTAXES.items()}
    for key in dict.fromkeys(key for keys in owned.values() for key in keys):
        owners = [name for name in owned if key in owned[name]]
        fits = body in owners if key in given else not (body and key in SYNTAXES[body].own_keys)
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

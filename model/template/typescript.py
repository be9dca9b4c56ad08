"""Prints tools as TypeScript, in the layout on which Kimi K2.5 was trained."""

import json
from collections.abc import Iterable
from typing import Any

from thinkrelay.model.template.renderer import Json

VARIABLE = "tools_ts_str"  # Kimi's tokenizer gives its template the text under this name.
_STEP = "  "
_NUMBER_BOUNDS = ("maximum", "minimum")
_BOUNDS = {
    "string": ("maxLength", "minLength", "pattern"),
    "array": ("maxItems", "minItems"),
    "number": _NUMBER_BOUNDS,
    "integer": _NUMBER_BOUNDS,
}
_TYPE_NAMES = {"integer": "number", "object": "{}", "array": "Array<any>"}


def as_typescript(tools: list[Json]) -> str:
    """Return no text if the layout has no place for some schema. The template then prints JSON."""
    try:
        functions = "\n".join(_Printer(tool["function"]).declaration() for tool in tools)
    except (AttributeError, LookupError, TypeError):
        return ""
    return f"# Tools\n\n## functions\nnamespace functions {{\n{functions}\n}}\n"


class _Printer:
    def __init__(self, function: Json) -> None:
        self._function = function
        self._parameters = function.get("parameters") or {}
        self._definitions = self._parameters.get("$defs") or {}
        self._refers_to_itself = False

    def declaration(self) -> str:
        argument = self._object(self._parameters, "")
        interfaces = "".join(
            f"{_comment(schema.get('description'), '')}interface {name} {self._type(schema, '')}\n"
            for name, schema in sorted(self._definitions.items())
        )
        if self._refers_to_itself:
            members = self._members(self._parameters, _STEP, self._parameters.get("properties", {}))
            interfaces, argument = f"interface parameters {_braced(members, '')}\n{interfaces}", "parameters"
        comment = _comment(self._function.get("description"), "")
        return f"{interfaces}{comment}type {self._function['name']} = (_: {argument}) => any;"

    def _type(self, schema: Any, indent: str) -> str:
        match schema:
            case False:
                return "null"
            case {"$ref": "#"}:
                self._refers_to_itself = True
                return "parameters"
            case {"$ref": str(ref)} if (name := ref.removeprefix("#/$defs/")) in self._definitions:
                return name
            case {"$ref": ref}:
                raise LookupError(ref)
            case {"anyOf": choices}:
                return " | ".join(self._type(choice, indent) for choice in choices)
            case {"enum": values}:
                return " | ".join(f'"{value}"' if isinstance(value, str) else str(value) for value in values)
            case {"type": "object"}:
                return self._object(schema, indent)
            case {"type": "array"}:
                items, inner = schema.get("items") or True, indent + _STEP
                if notes := _notes(items, inner):
                    return f"Array<\n{notes}{inner}{self._type(items, inner)}\n{indent}>"
                return f"Array<{self._type(items, indent)}>"
            case {"type": types}:
                names = [types] if isinstance(types, str) else types
                return " | ".join(_TYPE_NAMES.get(name, name) for name in names)
        if schema is True or schema == {}:
            return "any"
        raise LookupError("type")

    def _object(self, schema: Json, indent: str) -> str:
        inner, required = indent + _STEP, set(schema.get("required", ()))
        names = sorted(schema.get("properties", {}), key=lambda name: (name not in required, name))
        members = self._members(schema, inner, names)
        if (others := schema.get("additionalProperties")) is not None:
            members.append(f"{inner}[k: string]: {'never' if others is False else self._type(others, inner)}")
        return _braced(members, indent)

    def _members(self, schema: Json, indent: str, names: Iterable[str]) -> list[str]:
        members, required = [], set(schema.get("required", ()))
        for name in names:
            member = schema["properties"][name]
            notes = _notes(member, indent)
            if isinstance(member, dict) and (default := member.get("default")) is not None:
                shown = default if isinstance(default, bool) else json.dumps(default, ensure_ascii=False)
                notes += f"{indent}// Default: {shown}\n"
            members.append(
                f"{notes}{indent}{name}{'?' * (name not in required)}: {self._type(member, indent)}"
            )
        return members


def _braced(members: list[str], indent: str) -> str:
    return "{\n" + ",\n".join(members) + f"\n{indent}}}" if members else "{}"


def _notes(schema: Any, indent: str) -> str:
    """Return the comments that give a schema's description and bounds."""
    if isinstance(schema, bool):
        return ""
    is_plain = isinstance(schema.get("type"), str) and schema.keys().isdisjoint(("$ref", "anyOf", "enum"))
    keywords = _BOUNDS.get(schema["type"], ()) if is_plain else ()
    bounds = ", ".join(f"{keyword}: {schema[keyword]}" for keyword in keywords if keyword in schema)
    return _comment(schema.get("description"), indent) + _comment(bounds, indent)


def _comment(text: str | None, indent: str) -> str:
    return "".join(f"{indent}// {line}\n" if line else "\n" for line in text.split("\n")) if text else ""

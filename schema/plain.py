"""A tool's parameters in the plain form that templates read: a type on each schema, and no references.

The form is only for the prompt, and may admit more than the schema does.
"""

import json
from typing import Any

from thinkrelay.schema.reading import (
    COMBINERS,
    DEFINITIONS,
    Ref,
    Schema,
    SchemaError,
    as_list,
    factors_of,
    merge,
    properties_of,
    required_of,
    resolve,
    type_of,
)

MOST_GROWTH = 8  # What is inlined may be this many times the size of the schema.
MOST_REFERENCES_DEEP = 16
_REWRITTEN = {*DEFINITIONS, *COMBINERS, "const", "required"}


def plain_parameters(parameters: Schema) -> Schema:
    """`anyOf` and `prefixItems` stay where one type cannot say it all, and so does a `$ref` past a limit."""
    plain = _Inliner(parameters).plain(parameters, ("#",))
    for branch in plain.get("anyOf", ()):
        plain["properties"] = properties_of(branch) | properties_of(plain)
    return plain | {"type": "object", "properties": properties_of(plain), "required": required_of(plain)}


class _Inliner:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._room = MOST_GROWTH * len(json.dumps(root))
        self._sizes: dict[int, int] = {}

    def plain(self, schema: Any, inside: tuple[str, ...]) -> Schema:
        """`inside` holds the references that led here."""
        if isinstance(schema, Ref):
            return self._target(str(schema), inside)
        if not isinstance(schema, dict):
            return {"not": {}} if schema is False else {}
        parts = [self._own(schema, inside)]
        for options in filter(None, factors_of(schema, conditional=False)):
            parts.append(_either([self.plain(option, inside) for option in options]))
        return _typed(_all_of(parts))

    def _own(self, schema: Schema, inside: tuple[str, ...]) -> Schema:
        own = {keyword: value for keyword, value in schema.items() if keyword not in _REWRITTEN}
        if "const" in schema:
            own["enum"] = [schema["const"]]
        if required := required_of(schema):
            own["required"] = required
        if "properties" in own:
            own["properties"] = {name: self.plain(one, inside) for name, one in properties_of(own).items()}
        if isinstance(own.get("items"), list):  # JSON Schema wrote a tuple this way before 2020.
            own["prefixItems"] = own.pop("items")
        if "prefixItems" in own:
            own["prefixItems"] = [self.plain(one, inside) for one in as_list(own["prefixItems"])]
        for keyword in ("items", "additionalProperties"):
            if isinstance(own.get(keyword), dict):
                own[keyword] = self.plain(own[keyword], inside)
        return own

    def _target(self, reference: str, inside: tuple[str, ...]) -> Schema:
        try:
            target = resolve(reference, self._root)
        except SchemaError:
            return {"$ref": reference}
        if id(target) not in self._sizes:
            self._sizes[id(target)] = len(json.dumps(target))
        size = self._sizes[id(target)]
        if reference in inside or len(inside) > MOST_REFERENCES_DEEP or size > self._room:
            kind = isinstance(target, dict) and target.get("type")
            return {"$ref": reference} | ({"type": kind} if isinstance(kind, str) else {})
        self._room -= size
        return self.plain(target, (*inside, reference))


def _all_of(parts: list[Schema]) -> Schema:
    """Of parts that exclude each other, the first holds. Halving keeps many parts cheap."""
    if len(parts) == 1:
        return parts[0]
    first, second = _all_of(parts[: len(parts) // 2]), _all_of(parts[len(parts) // 2 :])
    merged = merge(first, second, _both) or second | first
    texts = [str(part["description"]) for part in parts if part.get("description")]
    return merged | ({"description": " ".join(dict.fromkeys(texts))} if texts else {})


def _both(*parts: Any) -> Any:
    return False if False in parts else _all_of([part for part in parts if isinstance(part, dict)] or [{}])


def _either(branches: list[Schema]) -> Schema:
    others = [branch for branch in branches if branch.get("type") != "null"] or branches
    nullable = {"nullable": True} if len(others) < len(branches) else {}
    if len(others) == 1:
        return others[0] | nullable
    if all("enum" in branch and branch.keys() <= {"type", "enum", "title"} for branch in others):
        return {"enum": [value for branch in others for value in as_list(branch["enum"])]} | nullable
    kinds = [branch.get("type") for branch in others]
    typed = {"type": kinds} if all(isinstance(kind, str) for kind in kinds) else {}
    return typed | {"anyOf": others} | nullable


def _typed(schema: Schema) -> Schema:
    stated = schema.pop("type", None) or [type_of(value) for value in as_list(schema.get("enum"))]
    kinds = list(dict.fromkeys(map(str, stated if isinstance(stated, list) else [stated])))
    if not kinds and schema.keys() & {"properties", "items", "prefixItems"}:
        kinds = ["object" if "properties" in schema else "array"]
    if "null" in kinds and len(kinds) > 1:
        kinds.remove("null")
        schema["nullable"] = True
    if kinds == ["object"]:
        schema.setdefault("properties", {})  # Otherwise a template may take its keywords for properties.
    if "enum" in schema and not isinstance(schema.get("default", ""), str):
        schema["default"] = json.dumps(schema["default"])  # Templates take a listed value for text.
    return ({"type": kinds if len(kinds) > 1 else kinds[0]} if kinds else {}) | schema

"""A request's tools as a template takes them, with all of their parameters shown.

Most templates print a schema as JSON. Some write it in a notation of their own, and leave out what that
lacks. So a copy of the schema with a mark on every name, value and description is rendered first.
"""

import json
import marshal
import re
from dataclasses import replace
from typing import Any

from thinkrelay.model.cache import OBJECT_BYTES, Cache
from thinkrelay.model.template.chat_template import Template
from thinkrelay.model.template.probes import ASK, TOOL, tool_json
from thinkrelay.model.template.renderer import Json
from thinkrelay.model.template.traits import TemplateTraits
from thinkrelay.model.tokenize.control_tokens import ControlTokenEscaper
from thinkrelay.parsers import Format, Tool
from thinkrelay.schema.plain import plain_parameters
from thinkrelay.schema.reading import DEFINITIONS, properties_of, with_parts

CACHE_BYTES = 4 * 2**20
TOOLS_TEXT = "You can call these tools:\n{tools}"  # This serves if nothing else describes the tools.
# A tool that lacks these gets them, where the template needs both.
BLANKS = {"description": "", "parameters": {"type": "object", "properties": {}}}
SCHEMA_NOTE = "Parameters in full, as JSON Schema: {}"
_WORD = "probingword"
_TEXT = {"type": "string"}
_LISTED = _TEXT | {"enum": [_WORD]}
# Each hides a type if the template does not read it, even where it holds no name, value or description.
_STRUCTURES: dict[str, Json] = {
    "$ref": {"$ref": "#/$defs/Probe"},
    **{keyword: {keyword: [_LISTED]} for keyword in ("anyOf", "oneOf", "allOf")},
    "prefixItems": {"type": "array", "prefixItems": [_LISTED]},
}
# A template that takes all of these, and shows the word in the last, prints any schema whole.
_ODDITIES: tuple[Json | bool, ...] = (
    True,
    {},
    {"type": ["string", "null"]},
    {"type": "array"},
    {"type": "array", "items": [{}]},
    {"not": _LISTED},
)
_KEYWORDS = ("type", "description", "properties", "required", "items", "enum", "default", "nullable", "title")
_MARK = re.compile(r"Zq(\d{1,9})q", re.IGNORECASE)


class ToolPresenter:
    def __init__(
        self, template: Template, traits: TemplateTraits, format: Format, escaper: ControlTokenEscaper
    ) -> None:
        self._fitter = SchemaFitter(template) if traits.tools else None
        self._traits = traits
        self._tools_text = format.tools_text or TOOLS_TEXT
        self._escaper = escaper
        self._known: Cache[bytes, Json] = Cache(CACHE_BYTES)

    def present(self, tools: tuple[Tool, ...]) -> tuple[list[Json] | None, str]:
        """The template's `tools`, and what to add to the system text if it will not show them."""
        if not tools:
            return None, ""
        shown = [self._shown(tool) for tool in tools]
        return shown, "" if self._traits.tools else self._describe(shown)

    def _shown(self, tool: Tool) -> Json:
        try:
            key = marshal.dumps((tool.name, tool.description, tool.parameters, tool.strict), 2)
        except ValueError:  # The tools are nested too deeply, or are not JSON.
            return self._escaped(tool)
        shown = self._known.get(key) or self._escaped(tool)
        self._known.put(key, shown, OBJECT_BYTES * len(key))
        return shown

    def _escaped(self, tool: Tool) -> Json:
        entry = tool_json(self._fitter.fitted(tool) if self._fitter else tool)
        function = {key: self._escaper.value(value, "tools") for key, value in entry["function"].items()}
        if not self._traits.bare_tools:
            function = {"name": function["name"]} | BLANKS | function
        return entry | {"function": function}

    def _describe(self, shown: list[Json]) -> str:
        """Describe the tools once they are escaped, since the format's own text may hold control tokens."""
        blanks = {"name": "", "description": "", "parameters": {}}
        described = ({key: one["function"].get(key) or blanks[key] for key in blanks} for one in shown)
        lines = (json.dumps(tool, ensure_ascii=False) for tool in described)
        return self._tools_text.replace("{tools}", "\n".join(lines))


class SchemaFitter:
    def __init__(self, template: Template) -> None:
        self._template = template
        self._hidden_keywords = {
            keyword for keyword, schema in _STRUCTURES.items() if _WORD not in self._probe({"a": schema})
        }
        alone = self._probe({"a": _TEXT})
        self._hidden_names = {
            name for name in _KEYWORDS if self._probe({"a": _TEXT, name: _TEXT}) in ("", alone)
        }
        odd = {f"odd{number}": schema for number, schema in enumerate(_ODDITIES)}
        self.shows_all = _WORD in self._probe(odd) and not (self._hidden_keywords or self._hidden_names)

    def fitted(self, tool: Tool) -> Tool:
        """The tool as it is, or with a plain schema, and with what is still hidden in its description."""
        if self.shows_all or tool.parameters is None or self._hidden(tool.parameters) == set():
            return tool
        plain = plain_parameters(tool.parameters)
        hidden = self._hidden(plain)
        if hidden is None:
            plain = plain_parameters({})
        if hidden == set():
            return replace(tool, parameters=plain)
        schema = json.dumps(_part(tool.parameters, hidden), ensure_ascii=False)
        description = f"{tool.description or ''} {SCHEMA_NOTE.format(schema)}".lstrip()
        return replace(tool, parameters=plain, description=description)

    def _hidden(self, parameters: Json) -> set[str | None] | None:
        """The parameters that are not shown whole, or None if the template refuses the schema.

        In the set, None stands for what the schema says outside its properties.
        """
        if not self._render(parameters):
            return None
        marker = _Marker(self._hidden_keywords, self._hidden_names)
        # The description at the top only repeats the tool's own.
        marked = marker.schema(parameters | {"description": ""}, None)
        shown = set(map(int, _MARK.findall(self._render(marked))))
        return {owner for number, owner in enumerate(marker.owners) if number not in shown}

    def _render(self, parameters: Json) -> str:
        return self._template.attempt([ASK], [tool_json(replace(TOOL, parameters=parameters))])

    def _probe(self, properties: Json) -> str:
        definitions = {"$defs": {"Probe": _LISTED}} if _STRUCTURES["$ref"] in properties.values() else {}
        return self._render({"type": "object", "properties": properties, "required": []} | definitions)


class _Marker:
    """Copies a schema, with a numbered mark on all that the model should see."""

    def __init__(self, hidden_keywords: set[str], hidden_names: set[str]) -> None:
        self._hidden_keywords = hidden_keywords
        self._hidden_names = hidden_names
        self.owners: list[str | None] = []  # This gives the parameter that each mark belongs to.

    def schema(self, schema: Any, owner: str | None) -> Any:
        if not isinstance(schema, dict):
            return with_parts(schema, lambda part: self.schema(part, owner))
        # Each property has an owner of its own, so the properties are marked below.
        others = schema | {"properties": {}} if properties_of(schema) else schema
        marked = with_parts(others, lambda part: self.schema(part, owner))
        for keyword, value in schema.items():
            is_tuple = keyword == "items" and isinstance(value, list)
            if ("prefixItems" if is_tuple else keyword) in self._hidden_keywords:
                self._mark(owner)  # This mark is never shown.
            if keyword == "properties" and isinstance(value, dict):
                marked[keyword] = self._properties(value, owner)
            elif keyword == "enum" and isinstance(value, list):
                marked[keyword] = [f"{one}{self._mark(owner)}" for one in value]
            elif keyword == "const" or (keyword == "description" and value):
                marked[keyword] = f"{value}{self._mark(owner)}"
        return marked

    def _properties(self, properties: Json, owner: str | None) -> Json:
        marked = {}
        for name, schema in properties.items():
            parameter = name if owner is None else owner
            if name in self._hidden_names:
                self._mark(parameter)
            marked[name + self._mark(parameter)] = self.schema(schema, parameter)
        return marked

    def _mark(self, owner: str | None) -> str:
        self.owners.append(owner)
        return f"Zq{len(self.owners) - 1}q"


def _part(parameters: Json, names: set[str | None] | None) -> Json:
    """The named parameters with the definitions that they may need, or all if the names are not its own."""
    properties = properties_of(parameters)
    if names is None or not names <= properties.keys() or parameters.keys() & _STRUCTURES.keys():
        return parameters
    part = {"properties": {name: schema for name, schema in properties.items() if name in names}}
    if '"$ref"' in json.dumps(part):
        part |= {keyword: parameters[keyword] for keyword in DEFINITIONS if keyword in parameters}
    return part

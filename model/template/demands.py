"""Tells a renderer what a request demands of the answer, as `tool_choice` and `response_format`."""

import re
from collections.abc import Callable

from thinkrelay.model.template.chat_template import Template
from thinkrelay.model.template.probes import ASK, TOOL, TOOLS
from thinkrelay.model.template.renderer import Json
from thinkrelay.model.template.shape import RESPONSE_FORMAT
from thinkrelay.model.tokenize.control_tokens import ControlTokenEscaper
from thinkrelay.parsers import OutputSpec
from thinkrelay.parsers.syntaxes.base import as_json

TOOL_CHOICE = "tool_choice"
_WORD = "probingword"
_SCHEMA = {"type": "object", "properties": {_WORD: {"type": "string"}}}
# A template that prints one of these has taken the schema's wrapper for the schema.
_WRAPPER = re.compile("""["']name["']: ?["']response["']|["']json_object["']""")


def _as_openai(schema: Json) -> Json:
    if schema == {"type": "object"}:
        return {"type": "json_object"}
    return {"type": "json_schema", "json_schema": {"name": "response", "schema": schema}}


SchemaForm = Callable[[Json], object]
_FORMS: tuple[SchemaForm, ...] = (
    _as_openai,
    dict,
    lambda schema: {"type": "json_object", "schema": as_json(schema)},
    as_json,
)


class Demands:
    """The forms in which one template takes them."""

    def __init__(self, template: Template) -> None:
        def shows_schema(form: SchemaForm) -> bool:
            """Whether the template shows the schema as JSON, and nothing of its wrapper."""
            text = template.attempt([ASK], None, {RESPONSE_FORMAT: form(_SCHEMA)})
            return f'"{_WORD}"' in text and not _WRAPPER.search(text)

        def reads(choice: object) -> bool:
            return template.attempt([ASK], TOOLS, {TOOL_CHOICE: choice}) not in ("", usual)

        usual = template.attempt([ASK], TOOLS)
        self.reads_choice = reads("required") or reads("none")
        self.reads_named_choice = reads(_named(TOOL.name))
        self.schema_form = next(filter(shows_schema, _FORMS), None)  # A template may have no place for one.

    def variables(self, spec: OutputSpec, escaper: ControlTokenEscaper) -> Json:
        variables: Json = {}
        if self.reads_choice and spec.tools and spec.tool_choice != "auto":
            named = self.reads_named_choice and spec.named_tool
            variables[TOOL_CHOICE] = _named(escaper.text(named, TOOL_CHOICE)) if named else spec.tool_choice
        if self.schema_form and spec.response_schema is not None:
            variables[RESPONSE_FORMAT] = self.schema_form(
                escaper.value(spec.response_schema, RESPONSE_FORMAT)
            )
        return variables


def _named(name: str) -> Json:
    return {"type": "function", "function": {"name": name}}

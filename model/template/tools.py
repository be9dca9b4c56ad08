"""A request's tools as a template takes them."""

import json
import marshal

from thinkrelay.model.cache import OBJECT_BYTES, Cache
from thinkrelay.model.template.chat_template import Template
from thinkrelay.model.template.probes import tool_json
from thinkrelay.model.template.renderer import Json
from thinkrelay.model.template.schema_fitting import SchemaFitter
from thinkrelay.model.template.traits import TemplateTraits
from thinkrelay.model.tokenize.control_tokens import ControlTokenEscaper
from thinkrelay.parsers import Format, Tool

CACHE_BYTES = 4 * 2**20
TOOLS_TEXT = "You can call these tools:\n{tools}"  # This serves if nothing else describes the tools.
# A tool that lacks these gets them, where the template needs both.
BLANKS = {"description": "", "parameters": {"type": "object", "properties": {}}}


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
        functions = (entry["function"] for entry in shown)
        described = (
            {
                "name": f["name"],
                "description": f.get("description") or "",
                "parameters": f.get("parameters") or {},
            }
            for f in functions
        )
        lines = (json.dumps(tool, ensure_ascii=False) for tool in described)
        return self._tools_text.replace("{tools}", "\n".join(lines))

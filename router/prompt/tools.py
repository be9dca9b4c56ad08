"""A request's tools as a template takes them."""

import marshal
from dataclasses import replace

from thinkrelay.parsers import Format, Tool
from thinkrelay.router.prompt.cache import OBJECT_BYTES, Cache
from thinkrelay.router.prompt.guard import Guard
from thinkrelay.router.prompt.habits import Habits
from thinkrelay.router.prompt.probes import tool_json
from thinkrelay.router.prompt.template import Json

CACHE_BYTES = 4 * 2**20
TOOLS_TEXT = "You can call these tools:\n{tools}"  # where neither template nor format describes them
# What a tool without them is given, where the template needs both.
BLANKS = {"description": "", "parameters": {"type": "object", "properties": {}}}


class ToolShelf:
    def __init__(self, habits: Habits, format: Format, guard: Guard) -> None:
        self._habits = habits
        self._describer = replace(format, tools_text=format.tools_text or TOOLS_TEXT)
        self._guard = guard
        self._known: Cache[bytes, Json] = Cache(CACHE_BYTES)

    def present(self, tools: tuple[Tool, ...]) -> tuple[list[Json] | None, str]:
        """The template's `tools`, and what to add to the system text if it will not show them."""
        if not tools:
            return None, ""
        shown = [self._shown(tool) for tool in tools]
        return shown, "" if self._habits.tools else self._describe(shown)

    def _shown(self, tool: Tool) -> Json:
        try:
            key = marshal.dumps((tool.name, tool.description, tool.parameters, tool.strict), 2)
        except ValueError:  # nested too deeply, or not JSON
            return self._guarded(tool)
        shown = self._known.get(key) or self._guarded(tool)
        self._known.put(key, shown, OBJECT_BYTES * len(key))
        return shown

    def _guarded(self, tool: Tool) -> Json:
        entry = tool_json(tool)
        function = {key: self._guard.value(value, "tools") for key, value in entry["function"].items()}
        if not self._habits.bare_tools:
            function = {"name": function["name"]} | BLANKS | function
        return entry | {"function": function}

    def _describe(self, shown: list[Json]) -> str:
        """From the guarded tools, since the format's own text may hold control tokens."""
        functions = (entry["function"] for entry in shown)
        tools = [Tool(f["name"], f.get("parameters"), f.get("description")) for f in functions]
        assert self._describer.describe_tools
        return self._describer.describe_tools(tools)

"""Captures made without a router, and the commands that read them, run in the test's own process."""

import json

from click.testing import CliRunner

from support.deployment import loaded
from thinkrelay.cli.main import thinkrelay
from thinkrelay.diagnostics.explain_pasted import capture_pasted
from thinkrelay.parsers import Tool

TIDE_SCHEMA = {
    "type": "object",
    "properties": {"port": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["port"],
}
TIDE = Tool("get_tide", TIDE_SCHEMA)
TIDE_TOOLS = [{"type": "function", "function": {"name": "get_tide", "parameters": TIDE_SCHEMA}}]
# Qwen3.5, with the first value's closer missing.
MALFORMED = (
    "Tides vary by port.\n</think>\n\n<tool_call>\n<function=get_tide>\n<parameter=port>\nA Coruña\n"
    "<parameter=days>\n2\n</parameter>\n</function>\n</tool_call><|im_end|>"
)


def pasted(family, output, **settings):
    return capture_pasted(loaded(family)[0], output, **{"tools": [TIDE]} | settings)


def saved(capture, file, **edits):
    file.write_text(json.dumps(json.loads(capture.dumps()) | edits))
    return file


def run(*arguments, input=None):
    environment = {"COLUMNS": "200", "NO_COLOR": None, "FORCE_COLOR": None}
    return CliRunner().invoke(thinkrelay, list(map(str, arguments)), input, environment, False)

"""What is suspicious about a finished choice. Counters, spans and captures all go by this."""

import json
from collections.abc import Iterable

from thinkrelay.diagnostics.schema_check import Allowance, breaks_schema
from thinkrelay.parsers import RULES, SUSPICIOUS, Call, Decision, Tool

REASONS: dict[str, str] = {rule: why for rule, why in RULES.items() if rule in SUSPICIOUS} | {
    "schema_violation": "The call's arguments are JSON, but they break the tool's schema."
}


def suspicions(
    decisions: Iterable[Decision],
    calls: Iterable[Call],
    tools: Iterable[Tool],
    allowance: Allowance | None = None,
) -> tuple[str, ...]:
    """Keys of `REASONS`, each once. Choices that end together should share one `allowance`."""
    found = [decision.rule for decision in decisions if decision.rule in SUSPICIOUS]
    schemas = {tool.name: tool.parameters for tool in tools}
    allowance = allowance or Allowance()
    for call in calls:
        if not call.complete:
            continue
        try:
            arguments = json.loads(call.arguments)
        except (ValueError, RecursionError):
            found.append("broken_arguments")
            continue
        if (schema := schemas.get(call.name)) and breaks_schema(arguments, schema, allowance):
            found.append("schema_violation")
    return tuple(dict.fromkeys(found))

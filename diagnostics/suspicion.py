"""What is suspicious about a finished choice. Counters, spans and captures all go by this."""

from collections.abc import Iterable

from thinkrelay.diagnostics.allowance import Allowance
from thinkrelay.diagnostics.demands import UNCHECKED, breaches
from thinkrelay.parsers import RULES, SUSPICIOUS, Collected, Decision, OutputSpec

REASONS: dict[str, str] = {rule: why for rule, why in RULES.items() if rule in SUSPICIOUS} | {
    "schema_violation": "A call's arguments or the answer are JSON, but they break their schema."
}


def suspicions(
    decisions: Iterable[Decision], answer: Collected, spec: OutputSpec, allowance: Allowance | None = None
) -> tuple[str, ...]:
    """Keys of `REASONS`, each once. Choices that end together should share one `allowance`."""
    found = [decision.rule for decision in decisions if decision.rule in SUSPICIOUS]
    found += [breach.reason for breach in breaches(answer, spec, allowance or Allowance())]
    return tuple(reason for reason in dict.fromkeys(found) if reason != UNCHECKED)

"""Holds a call or a finished choice to its schemas, parts of which no grammar can enforce."""

from dataclasses import dataclass, replace
from functools import partial

from thinkrelay.parsers import Collected, OutputSpec, Tool
from thinkrelay.parsers.demands import UNCHECKED, Breach, breaches
from thinkrelay.router.errors import ApiError
from thinkrelay.router.limits import CHECK_SECONDS, JOB_SECONDS
from thinkrelay.router.prepare.helpers import OutOfBounds
from thinkrelay.router.prepare.scheduler import Scheduler
from thinkrelay.schema.allowance import Allowance


@dataclass(frozen=True, slots=True)
class AnswerCheck:
    """A client's schema and a model's value can make a check cost anything, so it runs in a helper."""

    spec: OutputSpec
    scheduler: Scheduler
    tenant: str

    async def require_strict_schemas(self, answer: Collected) -> None:
        """Raises ApiError for a breach, and also if none can be ruled out: strict is a promise."""
        if found := await self.strict_breaches(answer):
            raise ApiError(502, "constraint_unmet", found[0].message)

    async def strict_breaches(self, answer: Collected) -> list[Breach]:
        strict_tools = {tool.name for tool in self.spec.tools if tool.strict}
        called = {call.name for call in answer.calls}
        if not (called & strict_tools or self.spec.strict_response):
            return []
        return [breach for breach in await self.breaches(answer) if breach.strict]

    async def breaches(self, answer: Collected) -> list[Breach]:
        """Raises a 503 if no helper can be had."""
        called = {call.name for call in answer.calls}
        tools = tuple(
            Tool(tool.name, tool.parameters if tool.name in called else None, strict=tool.strict)
            for tool in self.spec.tools
        )
        job = partial(_breaches, answer, replace(self.spec, tools=tools), CHECK_SECONDS)
        size = len(answer.content) + sum(len(call.arguments) for call in answer.calls)
        try:
            return await self.scheduler.run_in_helper(self.tenant, "check", job, size, JOB_SECONDS)
        except OutOfBounds:
            return [Breach(UNCHECKED, "The answer takes too much time or memory to check.", strict=True)]


def _breaches(answer: Collected, spec: OutputSpec, seconds: float) -> list[Breach]:
    return list(breaches(answer, spec, Allowance(seconds)))

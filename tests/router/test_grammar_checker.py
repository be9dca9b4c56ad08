import asyncio
import json
import sys

import psutil
import pytest

from thinkrelay.model import PromptError
from thinkrelay.parsers import Constraint
from thinkrelay.router.grammar_check.checker import GrammarChecker


def constraint(schema):
    tag = {"type": "structural_tag", "format": {"type": "json_schema", "json_schema": schema}}
    return Constraint(json.dumps(tag), "")


def children():
    return [child for child in psutil.Process().children() if "grammar_check" in " ".join(child.cmdline())]


async def test_verdicts_come_from_one_child_and_are_kept():
    before, checker = children(), GrammarChecker(timeout=60)
    good, dangling = constraint({"type": "integer"}), constraint({"$ref": "#/$defs/gone"})
    try:
        leaving = asyncio.create_task(checker.check(dangling, "tools"))
        await asyncio.sleep(0)
        leaving.cancel()
        await asyncio.gather(*(checker.check(good, "tools") for _ in range(3)))
        assert len(children()) == len(before) + 1
        assert not [mapped for mapped in children()[-1].memory_maps() if "libtorch" in mapped.path]
    finally:
        await checker.close()
    with pytest.raises(PromptError, match="response_format cannot be compiled") as refusal:
        await checker.check(dangling, "response_format")
    assert refusal.value.field == "response_format"
    assert children() == before


async def test_a_slow_schema_is_refused_and_its_child_replaced():
    checker = GrammarChecker(timeout=0.001)
    wide = {"type": "object", "properties": {f"key{n}": {"pattern": f"^a{{{n}}}$"} for n in range(3000)}}
    try:
        await checker.warm()
        child = children()[-1]
        with pytest.raises(PromptError, match="takes more than"):
            await checker.check(constraint(wide), "tools")
        assert not child.is_running()
    finally:
        await checker.close()


async def test_a_child_that_could_not_be_started_is_tried_again(monkeypatch):
    checker = GrammarChecker(timeout=60)
    try:
        with monkeypatch.context() as patch, pytest.raises(FileNotFoundError):
            patch.setattr(sys, "executable", "/missing")
            await checker.check(constraint({"type": "integer"}), "tools")
        await checker.check(constraint({"type": "integer"}), "tools")
    finally:
        await checker.close()

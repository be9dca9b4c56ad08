"""Runs a schema's `pattern` with ECMA-262's meaning, on an engine that can be given a time limit."""

from functools import lru_cache
from typing import Any

import regex

from thinkrelay.schema.allowance import Allowance, TooCostly
from thinkrelay.schema.patterns.characters import Characters
from thinkrelay.schema.patterns.syntax import Anchor, Group, Node, Reference, Repeat, parse_pattern

_SECONDS_A_CHARACTER = 2e-5  # Compiling cannot be interrupted, so its cost is estimated beforehand.
_MOST_COPIES = 20_000  # The engine writes out each repetition that must occur.


def matches(pattern: str, text: str, allowance: Allowance) -> bool:
    allowance.require(len(pattern) * _SECONDS_A_CHARACTER)
    try:
        return _compiled(pattern).search(text, timeout=allowance.require(), concurrent=True) is not None
    except (TimeoutError, MemoryError):
        raise TooCostly from None


@lru_cache(maxsize=128)
def _compiled(pattern: str) -> Any:
    tree = parse_pattern(pattern)
    if _copies(tree) > _MOST_COPIES:
        raise TooCostly
    return regex.compile(_written(tree), cache_pattern=False)


def _copies(node: Node) -> int:
    match node:
        case Group(_, options):
            return 1 + sum(_copies(part) for option in options for part in option)
        case Repeat(part, least):
            return (least + 1) * _copies(part)
    return 1


def _written(node: Node) -> str:
    match node:
        case Characters(ranges, properties, negated):
            inside = "".join(f"{_escaped(first)}-{_escaped(last)}" for first, last in ranges)
            if not inside and not properties:
                return "(?s:.)" if negated else "(?!)"
            return f"[{'^' * negated}{inside}{''.join(properties)}]"
        case Group(opener, options):
            return opener + "|".join("".join(map(_written, option)) for option in options) + ")"
        case Repeat(part, least, most, lazy):
            upper = "" if most is None or most >= 2**31 else most
            return f"{_written(part)}{{{least},{upper}}}{'?' * lazy}"
        case Anchor(at_start):
            return r"\A" if at_start else r"\Z"
        case Reference(group):  # A group that has not matched is empty, where the engine would fail.
            return rf"(?({group})\g<{group}>)"


def _escaped(code: int) -> str:
    return "\\" + chr(code) if chr(code) in "\\[]^-" else chr(code)

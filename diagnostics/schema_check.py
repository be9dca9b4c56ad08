"""JSON Schema validation that is safe on the event loop, though schema and value both come from outside.

Whatever would take long is left unchecked, and no `$ref` is ever fetched.
"""

import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import attrs
import orjson
import re2
from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry

from thinkrelay.parsers import Schema

SCHEMA_BYTES = 32 * 1024
_PATTERN_STEPS = 1_000_000  # This bounds a pattern's size times its text's length.
_UNIQUE_ITEMS = 32  # Longer lists take too long, since items are compared in pairs.

Keyword = Callable[[Any, Any, Any, Any], Any]


class Allowance:
    """The CPU time that a run of checks may take, from now."""

    def __init__(self, seconds: float = 0.01) -> None:
        self._ends = time.thread_time() + seconds
        self.gave_up = False  # Something was left unchecked.

    @property
    def spent(self) -> bool:
        return time.thread_time() > self._ends


class _TooCostly(Exception):
    pass


_allowance: ContextVar[Allowance] = ContextVar("allowance")


def breaks_schema(value: object, schema: Schema, allowance: Allowance) -> bool:
    """The result is False also where that could not be found out, which `allowance` then records."""
    _allowance.set(allowance)
    try:
        text = orjson.dumps(schema)
        if len(text) > SCHEMA_BYTES or allowance.spent:
            raise _TooCostly
        return not _validator(text).is_valid(value)
    except Exception:  # A schema that is not valid itself may raise anything.
        allowance.gave_up = True
        return False


@lru_cache(maxsize=128)
def _validator(text: bytes) -> Any:
    if b'"patternProperties"' in text:  # Several keywords match these with `re`, which backtracks.
        raise _TooCostly
    return _Validator(orjson.loads(text), registry=Registry())


def _pattern(validator: Any, pattern: str, value: object, schema: Schema) -> Iterator[ValidationError]:
    if isinstance(value, str):
        compiled = re2.compile(pattern, _RE2)
        if compiled.programsize * len(value) > _PATTERN_STEPS:
            raise _TooCostly
        if not compiled.search(value):
            yield ValidationError("the pattern does not match")


def _unique_items(validator: Any, unique: bool, value: object, schema: Schema) -> Any:
    if unique and isinstance(value, list) and len(value) > _UNIQUE_ITEMS:
        raise _TooCostly
    return _STANDARD["uniqueItems"](validator, unique, value, schema)


def _timed(keyword: Keyword) -> Keyword:
    def check(validator: Any, argument: Any, value: object, schema: Schema) -> Any:
        if _allowance.get().spent:
            raise _TooCostly
        if value is None and schema.get("nullable") is True:  # Tools often use this, from OpenAPI.
            return None
        return keyword(validator, argument, value, schema)

    return check


_RE2 = re2.Options()
_RE2.log_errors, _RE2.never_capture, _RE2.max_mem = False, True, 2**17
_STANDARD: dict[str, Any] = dict(Draft202012Validator.VALIDATORS)
# `unevaluated*` walk the schema by themselves, out of the allowance's sight.
_KEYWORDS = {name: keyword for name, keyword in _STANDARD.items() if not name.startswith("unevaluated")}
_KEYWORDS |= {"pattern": _pattern, "uniqueItems": _unique_items}
_Validator: Any = validators.create(
    Draft202012Validator.META_SCHEMA, {name: _timed(keyword) for name, keyword in _KEYWORDS.items()}
)
_Validator.evolve = attrs.evolve  # Its own would change to an untimed class wherever it meets `$schema`.

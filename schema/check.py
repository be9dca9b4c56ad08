"""JSON Schema validation within an allowance of time. No `$ref` is ever fetched.

One validator reads every draft, since tools mix them and rarely say which they follow.
"""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from fractions import Fraction
from typing import Any

import attrs
from jsonschema import Draft7Validator, Draft202012Validator, ValidationError, validators
from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]

from thinkrelay.schema.allowance import Allowance, TooCostly
from thinkrelay.schema.patterns.values import matches
from thinkrelay.schema.reading import (
    Ref,
    Schema,
    entry_of,
    factors_of,
    frozen,
    resolve,
)

_SECONDS_AN_ENTRY = 1e-6  # A keyword may pass over a list or an object without a look at the clock.
_SPARE_FRAMES = 30  # The library goes less deep than this between one schema and the next.

Errors = Iterator[ValidationError]
Keyword = Callable[[Any, Any, Any, Any], Any]

_allowance: ContextVar[Allowance] = ContextVar("allowance")
_root: ContextVar[Schema] = ContextVar("root")


def schema_breach(value: object, schema: Schema, allowance: Allowance) -> str:
    """Where `value` first breaks the schema, or nothing. Raises TooCostly if that cannot be found out."""
    _allowance.set(allowance)
    _root.set(schema)
    try:  # This registry fetches nothing. With any other, the library would make a copy of it each time.
        error = next(_Validator(schema, registry=REGISTRY).iter_errors(value), None)
    except RecursionError:
        raise TooCostly from None
    return "" if error is None else f"`{error.validator or 'false'}` at {error.json_path[:200]}"


def _unless(holds: bool) -> Errors:
    if not holds:
        yield ValidationError("")


def _pattern(validator: Any, pattern: str, value: object, schema: Schema) -> Errors:
    return _unless(not isinstance(value, str) or matches(pattern, value, _allowance.get()))


def _pattern_properties(validator: Any, patterns: Schema, value: object, schema: Schema) -> Errors:
    for key, item in value.items() if isinstance(value, dict) else ():
        for pattern, part in patterns.items():
            if matches(pattern, key, _allowance.get()):
                yield from validator.descend(item, part, path=key)


def _is_declared(key: str, schema: Schema) -> bool:
    patterns = schema.get("patternProperties", ())
    return key in schema.get("properties", ()) or any(matches(one, key, _allowance.get()) for one in patterns)


def _additional_properties(validator: Any, other: Any, value: object, schema: Schema) -> Errors:
    for key, item in value.items() if isinstance(value, dict) else ():
        if not _is_declared(key, schema):
            yield from _unless(False) if other is False else validator.descend(item, other, path=key)


def _items(validator: Any, _: Any, value: object, schema: Schema) -> Errors:
    for index, item in enumerate(value if isinstance(value, list) else ()):
        if (part := entry_of(schema, index)) is not None:
            yield from validator.descend(item, part, path=index)


def _unevaluated(kind: type[dict[Any, Any] | list[Any]], keyword: str) -> Keyword:
    """The library's own walk of the schema is out of the allowance's sight."""

    def evaluates(validator: Any, place: Any, value: Any, schema: Schema) -> bool:
        if kind is dict:
            return "additionalProperties" in schema or _is_declared(place, schema)
        contained = "contains" in schema and _holds(validator, value[place], schema["contains"])
        return entry_of(schema, place) is not None or contained

    def check(validator: Any, other: Any, value: Any, schema: Schema) -> Errors:
        if not isinstance(value, kind):
            return
        parts = list(_applied(validator, value, schema))
        if not any(keyword in part for part in parts):
            for place in value if kind is dict else range(len(value)):
                _allowance.get().require()
                if not any(evaluates(validator, place, value, part) for part in (schema, *parts)):
                    yield from validator.descend(value[place], other, path=place)

    return check


def _applied(validator: Any, value: Any, schema: Schema) -> Iterator[Schema]:
    """The schemas below `schema` that apply to the same value, and hold for it."""
    options = (option for factor in factors_of(schema, conditional=False) for option in factor)
    parts = [resolve(option, _root.get()) if isinstance(option, Ref) else option for option in options]
    parts += [part for key, part in schema.get("dependentSchemas", {}).items() if key in value]
    if "if" in schema:
        parts += [schema["if"], schema.get("then" if _holds(validator, value, schema["if"]) else "else")]
    for part in parts:
        if isinstance(part, dict) and _holds(validator, value, part):
            yield part
            yield from _applied(validator, value, part)


def _holds(validator: Any, value: object, schema: Any) -> bool:
    return next(validator.descend(value, schema), None) is None


def _reference(validator: Any, ref: str, value: object, schema: Schema) -> Any:
    if ref.startswith("#/"):  # The library cannot follow a pointer into a draft-07 tuple.
        return validator.descend(value, resolve(ref, _root.get()))
    return _STANDARD["$ref"](validator, ref, value, schema)


def _unique_items(validator: Any, unique: bool, value: object, schema: Schema) -> Errors:
    """The library compares items in pairs."""
    items = value if unique and isinstance(value, list) else []
    return _unless(len({frozen(item) for item in items if _allowance.get().require()}) == len(items))


def _multiple_of(validator: Any, step: float, value: object, schema: Schema) -> Errors:
    """The library divides in binary, where 0.07 is no multiple of 0.01."""
    return _unless(not validator.is_type(value, "number") or Fraction(str(value)) % Fraction(str(step)) == 0)


def _exclusive(keyword: str, inclusive: str) -> Keyword:
    def check(validator: Any, bound: Any, value: object, schema: Schema) -> Any:
        if isinstance(bound, bool):  # Draft 4 makes it a flag.
            return _unless(not bound or not validator.is_type(value, "number") or value != schema[inclusive])
        return _STANDARD[keyword](validator, bound, value, schema)

    return check


def _guarded(keyword: Keyword) -> Keyword:
    def check(validator: Any, argument: Any, value: object, schema: Schema) -> Errors:
        entries = sum(len(each) for each in (argument, value) if isinstance(each, list | dict))
        _allowance.get().require(entries * _SECONDS_AN_ENTRY)
        if value is None and schema.get("nullable") is True:  # Tools often use this, from OpenAPI.
            return
        try:
            yield from keyword(validator, argument, value, schema) or ()
        except (TooCostly, RecursionError):
            raise
        except Exception:  # A keyword that is not valid itself may raise anything, and demands nothing.
            _allowance.get().gave_up = True

    return check


def _evolve(validator: Any, **changes: Any) -> Any:
    """The library's own would change to an unguarded class wherever it meets `$schema`."""
    _allowance.get().require()
    _require_stack(_SPARE_FRAMES)
    return attrs.evolve(validator, **changes)


def _require_stack(frames: int) -> None:
    """Raises RecursionError here, since in the library's Rust code it would become a panic."""
    if frames:
        _require_stack(frames - 1)


_STANDARD: dict[str, Any] = dict(Draft202012Validator.VALIDATORS)
_KEYWORDS = _STANDARD | {
    "$ref": _reference,
    "additionalProperties": _additional_properties,
    "dependencies": Draft7Validator.VALIDATORS["dependencies"],
    "exclusiveMaximum": _exclusive("exclusiveMaximum", "maximum"),
    "exclusiveMinimum": _exclusive("exclusiveMinimum", "minimum"),
    "items": _items,
    "multipleOf": _multiple_of,
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "unevaluatedItems": _unevaluated(list, "unevaluatedItems"),
    "unevaluatedProperties": _unevaluated(dict, "unevaluatedProperties"),
    "uniqueItems": _unique_items,
}
_Validator: Any = validators.create(
    Draft202012Validator.META_SCHEMA, {name: _guarded(keyword) for name, keyword in _KEYWORDS.items()}
)
_Validator.evolve = _evolve

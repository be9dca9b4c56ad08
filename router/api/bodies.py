"""Decoding a JSON body, with errors that name the field."""

import codecs
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from thinkrelay.router import limits
from thinkrelay.router.api import field_rule
from thinkrelay.router.api.field_rule import Parameters, Unheeded
from thinkrelay.router.api.fields import SamplingParameters
from thinkrelay.router.errors import ApiError, invalid, unhonoured
from thinkrelay.router.fleet.features import needs_of
from thinkrelay.router.prepare.job import Decode, Extras, FieldsRefused, Job, WantsStored
from thinkrelay.router.prepare.validation import limit_json_values
from thinkrelay.router.request import Caller, Request

Body = TypeVar("Body", bound=Parameters)
Translate = Callable[[Body, Job[Extras]], tuple[Request, Extras] | WantsStored]

_MOST_PROBLEMS = 10_000  # Listing a million would take seconds.


def from_json(shape: type[Body], translate: Translate[Body, Extras]) -> Decode[Extras]:
    """An HTTP API's part in `prepare`. `translate` is a module's function, or a `partial` of one."""
    return partial(_decode, shape, translate)


def _decode(
    shape: type[Body], translate: Translate[Body, Extras], job: Job[Extras]
) -> tuple[Request, Extras] | WantsStored:
    return translate(heeded_body(job.data, shape, job.strict_fields, job.caller), job)


def heeded_body(data: bytes, shape: type[Body], strict: bool, caller: Caller) -> Body:
    """Parse a body, refuse the fields that cannot be honoured, and note the ignored ones on `caller`."""
    body = parse_body(data, shape)
    body.find_unheeded(found := Unheeded())
    if strict:
        found.refused |= dict.fromkeys(map(field_rule.safe_name, found.unknown), field_rule.UNKNOWN)
    if found.refused and isinstance(body, SamplingParameters):
        raise FieldsRefused(found.refused, body.model or "", needs_of(body.sampling()), body.field_names())
    if found.refused:
        raise unhonoured(found.refused)
    field_rule.ignore(caller, found.unknown + found.hosted_tools)
    caller.field_names.update(body.field_names())
    return body


def parse_body(data: bytes, shape: type[Body]) -> Body:
    limit_json_values(data)
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        return shape.model_validate_json(data)
    except ValidationError as error:
        if error.error_count() > _MOST_PROBLEMS:
            raise invalid(None, f"The body has over {_MOST_PROBLEMS} values of the wrong type.") from None
        raise _first_problem(error.errors(include_url=False, include_input=False)) from None


def _first_problem(problems: list[ErrorDetails]) -> ApiError:
    # A union reports once for each member, and the one that got furthest is the one that was meant.
    alike = [problem for problem in problems if problem["loc"][:1] == problems[0]["loc"][:1]]
    problem = max(alike, key=lambda problem: len(problem["loc"]))
    path = ""
    for step in problem["loc"]:
        if isinstance(step, int):
            path += f"[{step}]"
        elif not path or (
            step.isidentifier() and step.islower() and step not in ("str", "int", "float", "bool")
        ):
            path += f".{step[:64]}"  # What is left out is pydantic's name for a union's member.
    if problem["type"] == "json_invalid":
        if "recursion limit" in problem["msg"]:
            return invalid(None, f"The body is nested more than {limits.BODY_DEPTH} levels deep.")
        return invalid(None, f"The body is not valid JSON: {problem['msg'].removeprefix('Invalid JSON: ')}.")
    return invalid(path.lstrip(".") or None, problem["msg"].removeprefix("Value error, ")[:500])

"""Reading a JSON body into an API's pydantic model, with errors that name the field."""

import asyncio
import codecs
from typing import TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from thinkrelay.router import limits
from thinkrelay.router.api.fields import Parameters
from thinkrelay.router.errors import ApiError, invalid

Body = TypeVar("Body", bound=Parameters)
_MOST_PROBLEMS = 10_000  # Listing a million would stall every stream for seconds.


async def parse_body(data: bytes, shape: type[Body]) -> Body:
    if len(data) > limits.JSON_VALUES and await asyncio.to_thread(_count_values, data) > limits.JSON_VALUES:
        raise ApiError(413, "request_too_large", f"The body has over {limits.JSON_VALUES} JSON values.")
    try:
        return shape.model_validate_json(data.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        if error.error_count() > _MOST_PROBLEMS:
            raise invalid(None, f"The body has over {_MOST_PROBLEMS} values of the wrong type.") from None
        raise _first_problem(error.errors(include_url=False, include_input=False)) from None


def _count_values(data: bytes) -> int:
    """This is an upper bound: commas in strings count too, but no prompt that fits has so many."""
    return data.count(b",") + data.count(b"[") + data.count(b"{")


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

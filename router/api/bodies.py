"""Decoding a body without holding up the event loop, and JSON errors that name the field."""

import codecs
import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from thinkrelay.model import allowance
from thinkrelay.router import limits
from thinkrelay.router.api.field_rule import Parameters
from thinkrelay.router.errors import ApiError, invalid
from thinkrelay.router.prepare.scheduler import CostlyWork
from thinkrelay.router.request import Caller, Request

Body = TypeVar("Body", bound=Parameters)
Decoded = TypeVar("Decoded")

_MOST_PROBLEMS = 10_000  # Listing a million would take seconds.
_SMALL_BYTES = 256 * 1024  # Whatever such a text holds, it is decoded in about the inline allowance.
_BYTE_SECONDS, _VALUE_SECONDS = 1e-8, 5e-7


async def decode(work: CostlyWork, caller: Caller, read: Callable[[Caller], Decoded]) -> Decoded:
    """Run `read` as a job. It returns a `Request`, a tuple with one in it, or anything small."""
    decoded, noted = await work.run(caller, partial(_read, read, caller))
    if noted is not caller:  # A helper has noted what the body says about its caller on a copy.
        for field in dataclasses.fields(caller):
            setattr(caller, field.name, getattr(noted, field.name))
        for request in _requests_in(decoded):
            request.caller = caller
    return decoded


def _read(read: Callable[[Caller], Decoded], caller: Caller) -> tuple[Decoded, Caller]:
    decoded = read(caller)
    if not allowance.is_limited():
        for request in _requests_in(decoded):
            request.pack()
    return decoded, caller


def _requests_in(decoded: object) -> Iterator[Request]:
    if isinstance(decoded, Request):
        yield decoded
    for part in decoded if isinstance(decoded, tuple) else ():
        yield from _requests_in(part)


def expect_json(data: bytes) -> None:
    """Call this before a JSON parser, which cannot be interrupted."""
    if len(data) > _SMALL_BYTES:
        allowance.expect(len(data) * _BYTE_SECONDS)
        values = data.count(b",") + data.count(b"[") + data.count(b"{")
        if values > limits.JSON_VALUES:
            raise ApiError(413, "request_too_large", f"The body has over {limits.JSON_VALUES} JSON values.")
        allowance.expect(values * _VALUE_SECONDS)


def parse_body(data: bytes, shape: type[Body]) -> Body:
    expect_json(data)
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

"""Prints the commands' flags, and the public names with their signatures."""

import dataclasses
import enum
import inspect
import json
import typing

from thinkrelay import client, parsers
from thinkrelay.cli.main import thinkrelay

PROTOCOLS = {"__enter__", "__exit__", "__iter__", "__aenter__", "__aexit__", "__aiter__", "__match_args__"}


def plain(default):
    return repr(default) if isinstance(default, str | int | float | tuple | None) else "an object"


def flags(command):
    for position, parameter in enumerate(command.params):
        about = parameter.to_info_dict()
        facts = {key: about.get(key) for key in ("envvar", "required", "multiple", "nargs", "is_flag")}
        facts |= {"default": plain(parameter.default), "choices": about["type"].get("choices", [])}
        named = parameter.param_type_name == "option"
        for name in [*parameter.opts, *parameter.secondary_opts] if named else [f"argument {position}"]:
            yield name, facts


def parameters(function):
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        [one.name, one.kind.name, None if one.default is one.empty else plain(one.default)] for one in found
    ]


def members(name, value):
    """Each public name under this one, with its parameters if it has any."""
    yield name, parameters(value) if callable(value) and not isinstance(value, enum.EnumType) else []
    if inspect.iscoroutinefunction(value):
        yield f"{name} is a coroutine", []
    if typing.is_typeddict(value):
        yield from ((f"{name}[{key}]", []) for key in value.__annotations__)
    elif inspect.isclass(value) and name.count(".") == 1:
        for member in dir(value):
            if not member.startswith("_") or member in PROTOCOLS:
                yield from members(f"{name}.{member}", getattr(value, member, None))
        if dataclasses.is_dataclass(value):
            yield from ((f"{name}.{field.name}", []) for field in dataclasses.fields(value) if field.repr)
        if issubclass(value, Exception):
            yield from ((f"{name} is a {base.__name__}", []) for base in value.__mro__)
    elif isinstance(value, dict | frozenset):
        yield from ((f"{name}[{key}]", []) for key in value)


commands = {name: dict(flags(thinkrelay.get_command(None, name))) for name in thinkrelay.list_commands(None)}
names = {}
for label, module in {"parsers": parsers, "client": client}.items():
    for exported in module.__all__:
        names.update(members(f"{label}.{exported}", getattr(module, exported)))
print(json.dumps({"commands": commands, "names": names}))

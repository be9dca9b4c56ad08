"""Reads the file that `--config` names. Its keys are the router's flags, which check their own values."""

import difflib
import json
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import click

VERSION = 1
# These say which model is meant, so they cannot be given for all at once.
OWN_KEYS = (
    "model",
    "revision",
    "served-model-name",
    "prefill",
    "decode",
    "worker",
    "chat-template",
    "format",
)
# Each of these sets the field of `Limits` that stands beside it.
OWN_LIMITS = {
    "max-open-requests": "open_requests",
    "queue-timeout": "queue_timeout",
    "first-token-timeout": "first_token_timeout",
    "token-timeout": "token_timeout",
}
# For the rest, the flag is the default of every model.
KEYS = (
    *OWN_KEYS,
    *OWN_LIMITS,
    "routing",
    "skip-prefill-below",
    "dns-interval",
    "required-first",
    "default-chat-template-kwargs",
)

Options = Mapping[str, click.Parameter]


class _BadKey(Exception):
    def __init__(self, place: str, problem: str) -> None:
        super().__init__(f"{place}: {problem}")


def read_config(file: Path, options: Options) -> list[dict[str, Any]]:
    """Each model's table comes back as the flags that it sets. `options` are the router's, by key."""
    try:
        tables = _tables(tomllib.loads(file.read_text("utf-8-sig")), options)
        return [_flags(table, f"models[{index}]", options, file.parent) for index, table in enumerate(tables)]
    except _BadKey as error:
        raise click.UsageError(f"{file}: {error}") from None
    except UnicodeError:
        raise click.UsageError(f"cannot read {file}: TOML must be saved as UTF-8") from None
    except (OSError, ValueError) as error:
        raise click.UsageError(f"cannot read {file}: {error}") from None


def _tables(document: dict[str, Any], options: Options) -> list[dict[str, Any]]:
    version, tables = document.get("version"), document.get("models")
    if type(version) is not int or version != VERSION:
        found = "is missing" if version is None else f"is {version!r}"
        raise _BadKey("version", f"{found}: this release reads files that begin with `version = {VERSION}`")
    for key in document:
        if key in KEYS:
            raise _BadKey(key, "belongs in a [[models]] table")
        _require_known(key, key, ("version", "models"), options)
    if not (tables and isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        raise _BadKey("models", "needs a [[models]] table for each model, with two brackets")
    return tables


def _flags(table: dict[str, Any], place: str, options: Options, folder: Path) -> dict[str, Any]:
    flags = {}
    for key, value in table.items():
        _require_known(key, f"{place}.{key}", KEYS, options)
        try:
            flags[str(options[key].name)] = _value(key, value, options[key], folder)
        except click.BadParameter as error:
            raise _BadKey(f"{place}.{key}", error.message) from None
    if "model" not in table:
        raise _BadKey(f"{place}.model", "is missing: give a Hugging Face Hub name or a folder")
    return flags


def _require_known(key: str, place: str, known: Collection[str], options: Options) -> None:
    if key in known:
        return
    if key in options:
        raise _BadKey(place, f"concerns the whole router: pass it as --{key}")
    near = difflib.get_close_matches(key.lower(), known, 1)
    raise _BadKey(
        place, "is not a known key" + (f": did you mean {near[0]}?" if near else f" ({', '.join(known)})")
    )


def _value(key: str, value: Any, option: click.Parameter, folder: Path) -> Any:
    if key == "default-chat-template-kwargs" and isinstance(value, dict):
        return json.dumps(value, default=str)
    if _takes_list(key, option):
        return tuple(
            _one(key, one, option, folder) for one in (value if isinstance(value, list) else [value])
        )
    return _one(key, value, option, folder)


def _takes_list(key: str, option: click.Parameter) -> bool:
    return option.multiple or key == "served-model-name"


def _one(key: str, value: Any, option: click.Parameter, folder: Path) -> Any:
    """click would turn any value into the type that it wants, so TOML's own type is checked first."""
    kinds: tuple[type, ...]
    match option.type:
        case click.types.BoolParamType():
            kinds, words = (bool,), "true or false"
        case click.types.IntParamType():
            kinds, words = (int,), "a whole number"
        case click.types.FloatParamType():
            kinds, words = (int, float), "a number"
        case _:
            kinds, words = (str,), "a string or a list of strings" if _takes_list(key, option) else "a string"
    if type(value) not in kinds or value != value:  # TOML has nan, which passes every range.
        raise click.BadParameter(f"must be {words}, not {value!r}")
    if isinstance(value, str):
        if not value.strip():
            raise click.BadParameter("is empty")
        if key == "chat-template" or (key == "format" and value.endswith(".toml")):
            value = str(folder / Path(value).expanduser())
    return option.type.convert(value, None, None)

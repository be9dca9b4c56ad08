"""Reads a TOML file that has a version and a list of tables, whose values are read as flags' are."""

import difflib
import json
import tomllib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from thinkrelay.cli.setting_types import Listed, ModelName, Secret, usual_spelling

VERSION = 1


@dataclass(frozen=True)
class Key:
    type: "click.ParamType[Any]"
    listed: bool = False
    required: bool = False
    json: bool = False  # A TOML table may stand for its JSON text.
    path_suffix: str | None = None  # A value that ends so is a path, and begins at the file's folder.
    successors: Mapping[str, str] = field(default_factory=dict)  # These replace values that are gone.


class _BadKey(Exception):
    def __init__(self, place: str, problem: str) -> None:
        super().__init__(f"{place}: {problem}")


def read_tables(
    file: Path, kind: str, keys: Mapping[str, Key], flags: Collection[str] = ()
) -> list[dict[str, Any]]:
    """The file's `[[kind]]` tables. `flags` are the settings that belong on the command line instead."""
    try:
        tables = _tables(tomllib.loads(file.read_text("utf-8-sig")), kind, keys, flags)
        return [_table(table, f"{kind}[{n}]", keys, flags, file.parent) for n, table in enumerate(tables)]
    except _BadKey as error:
        raise click.UsageError(f"{file}: {error}") from None
    except UnicodeError:
        raise click.UsageError(f"cannot read {file}: TOML must be saved as UTF-8") from None
    except (OSError, ValueError) as error:
        raise click.UsageError(f"cannot read {file}: {error}") from None


def _tables(
    document: dict[str, Any], kind: str, keys: Collection[str], flags: Collection[str]
) -> list[dict[str, Any]]:
    document = dict(_respelled(document, ""))
    version, tables = document.get("version"), document.get(kind)
    if str(version) != str(VERSION):
        found = "is missing" if version is None else f"is {version!r}"
        raise _BadKey("version", f"{found}: this release reads files that begin with `version = {VERSION}`")
    for key in document:
        if key in keys:
            raise _BadKey(key, f"belongs in a [[{kind}]] table")
        _require_known(key, key, ("version", kind), flags)
    if not (tables and isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        raise _BadKey(kind, f"needs a [[{kind}]] table for each of them, with two brackets")
    return tables


def _table(
    table: dict[str, Any], place: str, keys: Mapping[str, Key], flags: Collection[str], folder: Path
) -> dict[str, Any]:
    values = {}
    for name, value in _respelled(table, f"{place}."):
        _require_known(name, f"{place}.{name}", keys, flags)
        try:
            values[name] = _value(value, keys[name], folder)
        except click.BadParameter as error:
            raise _BadKey(f"{place}.{name}", error.message) from None
    for name, key in keys.items():
        if key.required and not values.get(name):
            raise _BadKey(f"{place}.{name}", "is missing")
    return values


def _respelled(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    written: dict[str, str] = {}
    for name, value in table.items():
        key = usual_spelling(name)
        if written.setdefault(key, name) != name:
            raise _BadKey(prefix + key, f"is given twice, as {written[key]} and as {name}")
        yield key, value


def _require_known(key: str, place: str, known: Collection[str], flags: Collection[str]) -> None:
    if key in known:
        return
    if key in flags:
        raise _BadKey(place, f"concerns the whole router: pass it as --{key}")
    near = difflib.get_close_matches(key, known, 1)
    raise _BadKey(
        place, "is not a known key" + (f": did you mean {near[0]}?" if near else f" ({', '.join(known)})")
    )


def _value(value: Any, key: Key, folder: Path) -> Any:
    if key.json and isinstance(value, dict):
        return json.dumps(value, default=str)
    if not key.listed:
        return _one(value, key, folder)
    if isinstance(value, str) and isinstance(key.type, Secret) and "," in value:
        raise click.BadParameter('has a comma, so it could be one key or several: write a list, as in ["…"]')
    if isinstance(value, str) and isinstance(key.type, Listed) and not isinstance(key.type, ModelName):
        value = key.type.split(value)  # A name may hold a comma, and a file has lists for several.
    return tuple(_one(one, key, folder) for one in (value if isinstance(value, list) else [value]))


def _one(value: Any, key: Key, folder: Path) -> Any:
    """Reads it as a flag's text. A number or a truth value is not taken for a name."""
    takes_text = isinstance(key.type, click.types.StringParamType | click.Choice | click.Path)
    if not isinstance(value, str) and takes_text:
        raise click.BadParameter(
            "must be a string or a list of strings" if key.listed else "must be a string"
        )
    if not (text := str(value)).strip():
        raise click.BadParameter("is empty")
    if key.path_suffix is not None and text.lower().endswith(key.path_suffix):
        text = str(folder / Path(text).expanduser())
    return key.type.convert(key.successors.get(text, text), None, click.get_current_context(silent=True))

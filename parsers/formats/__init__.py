"""The built-in tables, and users' own."""

import tomllib
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

from thinkrelay.parsers.format import Format, FormatError
from thinkrelay.parsers.formats.tables import format_from_dict

# Of two tables that read the same turn, the one whose grammar admits both layouts comes first.
_DETECTION_ORDER = (
    "qwen3",
    "qwen3.5",
    "nemotron-3-nano",
    "glm-4.6",
    "glm-5.3",
    "kimi-k2",
    "kimi-k3",
    "deepseek-r1",
    "deepseek-v3.1",
    "deepseek-v3.2",
    "deepseek-v4",
    "minimax-m2",
    "gemma-4",
    "gpt-oss",
    "muse-spark",
    "muse-glimmer",
    "inkling",
    "mistral-small-3.2",
    "llama-3.1",
    "k-exaone",
    "lfm2",
    "hunyuan-a13b",
)
_NOT_INHERITED = ("name", "aliases", "hints")


@cache
def _built_in(name: str) -> Format:
    return _from_table(tomllib.loads((resources.files(__name__) / f"{name}.toml").read_text("utf-8")))


def _from_table(table: dict[str, Any]) -> Format:
    if (parent := table.pop("extends", None)) is None:
        return format_from_dict(table)
    if parent not in _DETECTION_ORDER:
        raise FormatError(f"extends must be one of {', '.join(_DETECTION_ORDER)}")
    merged = {key: value for key, value in _built_in(parent).to_dict().items() if key not in _NOT_INHERITED}
    for key, value in table.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if both_tables else value
    return format_from_dict(merged)


FORMATS: dict[str, Format] = {name: _built_in(name) for name in _DETECTION_ORDER}
PLAIN = Format("plain")


def load_format(name_or_path: str | Path) -> Format:
    """A built-in format by its name or an alias, or the table in a `.toml` file."""
    path = Path(name_or_path)
    if path.suffix.lower() == ".toml":
        try:
            if not (table := tomllib.loads(path.read_text("utf-8-sig"))):
                raise FormatError("it is empty; the format with no markup is called plain")
            return _from_table({"name": path.stem} | table)
        except OSError as error:
            raise FormatError(f"cannot read {path}: {error.strerror}") from None
        except ValueError as error:
            raise FormatError(f"{path}: {error}") from None
    wanted = str(name_or_path).lower().replace("_", "-")
    for format in (*FORMATS.values(), PLAIN):
        if wanted == format.name or wanted in format.aliases:
            return format
    known = ", ".join([*FORMATS, PLAIN.name])
    raise FormatError(f"unknown format {str(name_or_path)!r}: give a .toml file or one of {known}")

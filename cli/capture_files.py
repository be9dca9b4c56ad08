"""Which captures a command is to read."""

import contextlib
import json
import re
from collections.abc import Sequence
from pathlib import Path

import click

from thinkrelay.telemetry.logs import printable, safe_id

_ANSWERS_PREFIX = re.compile(r"\A(?:chatcmpl-|cmpl-|resp_|msg_)")  # An answer's `id` is ours behind one.

request_id_option = click.option(
    "--request-id",
    metavar="ID",
    help="Of a folder's captures, those of this request: its caller's id, ours, or its answer's.",
)


def capture_files(paths: Sequence[Path], request_id: str | None) -> list[Path]:
    found = (sorted(path.rglob("[!.]*.json")) if path.is_dir() else [path] for path in paths)
    places = ", ".join(map(str, paths))
    if not (files := [file for listed in found for file in listed]):
        raise click.UsageError(f"there are no captures (*.json) in {places}")
    if request_id is None or (files := [file for file in files if _is_of(file, safe_id(request_id))]):
        return files
    raise click.UsageError(
        f"no capture in {places} has the id {printable(request_id)}: "
        "a router keeps only suspicious answers unless it has --capture-keep all, "
        "and a request that it refused is only in its log"
    )


def _is_of(file: Path, request_id: str) -> bool:
    ours = _ANSWERS_PREFIX.sub("", request_id)
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        if ours.encode() in (data := file.read_bytes()):
            request = json.loads(data)["request"]
            return bool(request["id"] == ours or request.get("caller_id") == request_id)
    return False

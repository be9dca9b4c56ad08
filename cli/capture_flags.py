"""The router's flags for captures and the inspector."""

import secrets
from pathlib import Path
from typing import Any

import click

from thinkrelay.cli.options import SIZE, option, options
from thinkrelay.relay.addresses import is_loopback


class _Share(click.types.StringParamType):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        text = {"suspicious": "0", "all": "1"}.get(str(value).lower(), str(value))
        try:
            share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            share = -1
        if not 0 <= share <= 1:
            self.fail(f"{value!r} is not suspicious, all, or a share such as 5% or 0.05", param, ctx)
        return share


capture_options = options(
    option(
        "--capture",
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help="Keep suspicious answers here. They hold users' text.",
    ),
    option(
        "--capture-keep",
        type=_Share(),
        default="suspicious",
        metavar="suspicious|all|SHARE",
        help="A share such as 5% keeps that sample besides the suspicious ones.",
    ),
    option(
        "--capture-max-bytes",
        type=SIZE,
        default=256 * 2**20,
        help="The room for captures. Past it, the oldest are deleted.",
    ),
    option(
        "--capture-requests",
        is_flag=True,
        help="Captures and the inspector also keep each whole request and prompt, for replay --send.",
    ),
    option(
        "--inspector/--no-inspector",
        default=None,
        show_default=False,
        help="Serve a page at /inspector/, behind --admin-key.  [default: only for serve, on loopback]",
    ),
)


def check(flags: dict[str, Any]) -> None:
    if flags["inspector"] and not flags["admin_key"]:
        raise click.UsageError("--inspector shows users' text, so it needs --admin-key")
    if flags["capture_keep"] and not flags["capture"]:
        raise click.UsageError("--capture-keep needs --capture DIR")
    if flags["capture_requests"] and not (flags["capture"] or flags["inspector"]):
        raise click.UsageError("--capture-requests needs --capture DIR or --inspector")
    if flags["capture"]:
        from thinkrelay.diagnostics.capture_folder import CaptureFolder

        try:
            CaptureFolder(flags["capture"], flags["capture_max_bytes"])
        except OSError as error:
            raise click.UsageError(f"cannot write captures in {flags['capture']}: {error.strerror}") from None


def local_inspector(flags: dict[str, Any]) -> tuple[list[str], str | None]:
    """For `serve`: more flags for its router, and the page's path if it is on."""
    if not (is_loopback(flags["host"]) if flags["inspector"] is None else flags["inspector"]):
        return [], None
    if flags["admin_key"]:  # The user's own secret is not printed: the page asks for it.
        return ["--inspector"], "/inspector/"
    key = secrets.token_hex(16)
    return ["--inspector", f"--admin-key={key}"], f"/inspector/#key={key}"  # Browsers never send a fragment.

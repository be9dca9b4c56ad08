"""`thinkrelay explain`."""

import dataclasses
import io
import json
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from thinkrelay.cli import models
from thinkrelay.cli.capture_files import capture_files, request_id_option
from thinkrelay.cli.help import Utility
from thinkrelay.cli.options import model_options, prompt_options
from thinkrelay.telemetry.logs import printable

if TYPE_CHECKING:
    from rich.console import Console

    from thinkrelay.diagnostics.capture import Capture

_FILE_NAME = re.compile(r"[\w./~\\-]+\.(json|txt|log|out|md)")
_FOR_PASTED = (
    "tools",
    "tool_choice",
    "thinking",
    "cut",
    "format_name",
    "chat_template",
    "required_first",
    "trust_remote_code",
)

colour_option = click.option(
    "--color/--no-color",
    default=None,
    help="Colour the output.  [default: on a terminal, unless NO_COLOR is set]",
)


@click.command(cls=Utility)
@click.argument("source", metavar="[CAPTURE|DIR|OUTPUT|FILE]", required=False)
@request_id_option
@model_options("The model that wrote a pasted output. No weights are needed.")
@click.option("--tools", metavar="FILE|JSON", help="The tools, or a request that has them.  [default: any]")
@click.option(
    "--tool-choice",
    metavar="none|auto|required|NAME",
    default="auto",
    show_default=True,
    help="As in the request.",
)
@click.option(
    "--thinking", type=click.BOOL, metavar="on|off", help="The thinking switch.  [default: the template's]"
)
@click.option("--cut", is_flag=True, help="The token limit ended the output, not the model.")
@prompt_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
@colour_option
def explain(
    source: str | None, request_id: str | None, as_json: bool, color: bool | None, **flags: Any
) -> None:
    """Show what each part of a model's output became, and why.

    Give it a capture, or --model and an output: as the argument, in a file or on standard input.

    \b
      thinkrelay explain captures/20260101T120000.000Z-3f2a-0.json
      thinkrelay explain captures --request-id agent-7
      thinkrelay explain --model HuggingFaceTB/SmolLM3-3B '<think>Hm.</think>Hello'
    """
    if request_id is None:
        _explain(source, as_json, color, flags)
        return
    if not (source and os.path.exists(source)):
        raise click.UsageError("--request-id needs a folder of captures to look in")
    for index, file in enumerate(capture_files([Path(source)], request_id)):
        if not as_json:
            click.echo("\n" * (index > 0) + printable(str(file)))
        _explain(str(file), as_json, color, flags)


def _explain(source: str | None, as_json: bool, color: bool | None, flags: dict[str, Any]) -> None:
    from thinkrelay.diagnostics.annotation import annotate
    from thinkrelay.diagnostics.capture import VERSION_KEY
    from thinkrelay.diagnostics.explain import Screen
    from thinkrelay.diagnostics.replay import replay

    text = _read_source(source, flags["model"])
    is_capture = f'"{VERSION_KEY}"' in text
    capture = _load(text, source) if is_capture else _from_pasted(text, flags)
    annotation, changes = annotate(capture), replay(capture).changes
    if as_json:
        changed = [dataclasses.asdict(change) for change in changes]
        click.echo(json.dumps(annotation.to_json() | {"changes": changed}))
    else:
        Screen(console(color)).explain(annotation, changes, not is_capture and flags["tools"] is None)


def console(color: bool | None) -> "Console":
    from rich.console import Console

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if color is None:
        return Console(highlight=False)
    return Console(highlight=False, color_system="standard" if color else None, no_color=not color)


def _read_source(source: str | None, model: str | None) -> str:
    if source is None and sys.stdin.isatty():
        if not model:
            raise click.UsageError("give a capture, or --model and an output")
        click.echo("Paste the model's output, then press Ctrl-D.", err=True)
    if source is None or source == "-" or os.path.exists(source):
        return _read(source or "-").removesuffix("\n")  # which editors and `echo` add
    if _FILE_NAME.fullmatch(source):
        raise click.UsageError(f"there is no file {source}")
    return source


def _read(file: str) -> str:
    name = "standard input" if file == "-" else file
    try:
        if file == "-":
            return io.TextIOWrapper(io.BytesIO(sys.stdin.buffer.read()), "utf-8-sig").read()
        return Path(file).read_text("utf-8-sig")
    except IsADirectoryError:
        raise click.UsageError(f"{name} is a folder: name one file, or give --request-id") from None
    except OSError as error:
        raise click.UsageError(f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise click.UsageError(f"{name} is not UTF-8 (at byte {error.start}): save it as UTF-8") from None


def _load(text: str, source: str | None) -> "Capture":
    from thinkrelay.diagnostics.capture import Capture, CaptureError

    context = click.get_current_context()
    for flag in context.command.params:
        given = context.get_parameter_source(flag.name or "") is click.core.ParameterSource.COMMANDLINE
        if given and flag.name in _FOR_PASTED:
            raise click.UsageError(f"{flag.opts[0]} is for a pasted output: a capture has its own")
    try:
        return Capture.loads(text)
    except CaptureError as error:
        name = source if source and os.path.exists(source) else "the capture"
        raise click.UsageError(printable(f"cannot read {name}: {error}")) from None


def _from_pasted(text: str, flags: dict[str, Any]) -> "Capture":
    if not flags["model"]:
        raise click.UsageError("that is not a capture: to explain a model's output, name it with --model")
    if not text:
        raise click.UsageError("the output is empty")
    if re.search("[\ud800-\udfff]", text):  # how Python hands over an argument's stray bytes
        raise click.UsageError("the output is not UTF-8")

    from thinkrelay.diagnostics.explain_pasted import capture_pasted
    from thinkrelay.diagnostics.offered_tools import read_tools
    from thinkrelay.model import PromptError

    tools = None
    if (given := flags["tools"]) is not None:
        try:
            tools = read_tools(given if given.lstrip().startswith(("[", "{")) else _read(given))
        except ValueError as error:
            raise click.UsageError(f"--tools: {error}") from None
    model = models.load_model(
        models.locate(flags["model"], flags["revision"], code=flags["trust_remote_code"]), flags
    )
    try:
        settings = {name: flags[name] for name in ("tool_choice", "thinking", "cut")}
        return capture_pasted(model, text, tools=tools, **settings)
    except PromptError as error:
        raise click.UsageError(str(error)) from None

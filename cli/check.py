"""`thinkrelay check`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from thinkrelay.cli.models import load_model, locate
from thinkrelay.cli.options import prompt_options, revision_option

if TYPE_CHECKING:
    from thinkrelay.diagnostics.check import Report
    from thinkrelay.model import Model
    from thinkrelay.parsers import Format

SHOWN_TAIL = 48  # characters


@click.command()
@click.argument("model")
@revision_option
@prompt_options
@click.option(
    "--write",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.toml",
    help="Save the format's table to a new file, to edit and pass as --format.",
)
def check(write: Path | None, **flags: Any) -> None:
    """Show how MODEL, a Hub name or a folder, would be served.

    Exits 1 unless the turns that its template writes parse back and pass the grammar. Needs no weights.
    """
    if write and write.suffix.lower() != ".toml":
        raise click.BadParameter("--format reads only a file whose name ends in .toml", param_hint="--write")
    model = load_model(locate(flags["model"], flags["revision"], code=flags["trust_remote_code"]), flags)
    if write:
        _write(model.format, write)
    from thinkrelay.diagnostics.check import check_model

    report = check_model(model)
    _print(model, report)
    raise click.exceptions.Exit(1 if report.faults else 0)


def _write(format: "Format", file: Path) -> None:
    """The file has no name of its own, since an edited table is no longer the one that was found."""
    import tomli_w

    table = {key: value for key, value in format.to_dict().items() if key not in ("name", "aliases", "hints")}
    try:
        with file.open("xb") as output:
            tomli_w.dump(table, output)
    except OSError as error:
        raise click.ClickException(f"cannot write {file}: {error.strerror}") from None
    click.echo(f"Wrote {file}\n")


def _print(model: "Model", report: "Report") -> None:
    _table(
        [
            ("Format", model.format.name + ("" if model.format.verified else " (unverified)")),
            ("Why", model.format_reason),
            ("Switch", ", ".join(map(_switch, model.switch.off.items())) or "none"),
            ("Effort", _efforts(model)),
            ("Context", f"{model.context_length:,} tokens"),
            ("Images", _images(model)),
            *(("" if n else "History", text) for n, text in enumerate(report.adaptations)),
        ]
    )
    modes = [
        (m.name, m.prefill.tail, "yes" if m.prefill.expects_reasoning else "no", repr(m.tail[-SHOWN_TAIL:]))
        for m in report.modes
    ]
    _table([("Mode", "Tail", "Expects reasoning", "The prompt ends"), *modes])
    trials = [
        (t.mode, t.turn + "*" * (not t.by_template), _verdict(t.parse_fault), _verdict(t.grammar_fault))
        for t in report.trials
    ]
    _table([("Mode", "The template's turn", "Parses back", "Passes the grammar"), *trials])
    if not all(trial.by_template for trial in report.trials):
        click.echo("* The template cannot write these calls, so the format did.\n")
    if report.loop_fault is not None:
        shown = _verdict(report.loop_fault)
        click.echo(f"A tool loop's prompt shows the tool, its calls and their results: {shown}\n")
    for fault in report.faults:
        click.echo(f"{click.style('FAIL', fg='red')} {fault}")
    if report.faults:
        click.echo(
            "Save the table with --write FILE.toml, edit it as docs/formats.md shows, and pass it as "
            "--format. Or try another --chat-template."
        )
    elif model.format.calls:
        click.secho("OK", fg="green")
    else:
        click.secho("OK, without tools", fg="green")


def _switch(off: tuple[str, object]) -> str:
    name, value = off
    return name if value is False else f"{name} (off is {value!r})"


def _images(model: "Model") -> str:
    placeholder = model.image_placeholder
    return "none" if placeholder is None else f"each is one {model.decode([placeholder])}"


def _efforts(model: "Model") -> str:
    if not (efforts := model.switch.efforts):
        return "none"
    return f"{efforts.variable}: {'any word' if efforts.any_word else ', '.join(efforts.levels)}"


def _verdict(fault: str | None) -> str:
    return "-" if fault is None else "NO" if fault else "yes"


def _table(rows: Iterable[tuple[str, ...]]) -> None:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
    click.echo()

"""`thinkrelay check`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from thinkrelay.cli.models import load_model, locate
from thinkrelay.cli.options import prompt_options, revision_option

if TYPE_CHECKING:
    from thinkrelay.diagnostics.check import Report
    from thinkrelay.model import Model

SHOWN_TAIL = 48  # characters


@click.command()
@click.argument("model")
@revision_option
@prompt_options
def check(**flags: Any) -> None:
    """Show how MODEL, a Hub name or a folder, would be served.

    Exits 1 unless the turns that its template writes parse back and pass the grammar. Needs no weights.
    """
    model = load_model(locate(flags["model"], flags["revision"]), flags)
    from thinkrelay.diagnostics.check import check_model

    report = check_model(model)
    _print(model, report)
    raise click.exceptions.Exit(1 if report.faults else 0)


def _print(model: "Model", report: "Report") -> None:
    _table(
        [
            ("Format", model.format.name + ("" if model.format.verified else " (unverified)")),
            ("Why", model.format_reason),
            ("Switch", ", ".join(model.switch.on) or "none"),
            ("Effort", model.switch.effort or "none"),
            ("Context", f"{model.context_length:,} tokens"),
            *(("" if n else "History", text) for n, text in enumerate(report.adaptations)),
        ]
    )
    modes = [
        (m.name, m.prefill.tail, "yes" if m.prefill.expects_reasoning else "no", repr(m.tail[-SHOWN_TAIL:]))
        for m in report.modes
    ]
    _table([("Mode", "Tail", "Expects reasoning", "The prompt ends"), *modes])
    trials = [(t.mode, t.turn, _verdict(t.parse_fault), _verdict(t.grammar_fault)) for t in report.trials]
    _table([("Mode", "The template's turn", "Parses back", "Passes the grammar"), *trials])
    for fault in report.faults:
        click.echo(f"{click.style('FAIL', fg='red')} {fault}")
    if report.faults:
        click.echo("Try another --format or --chat-template; docs/formats.md shows how to write a format.")
    elif model.format.calls:
        click.secho("OK", fg="green")
    else:
        click.secho("OK, without tools", fg="green")


def _verdict(fault: str | None) -> str:
    return "-" if fault is None else "NO" if fault else "yes"


def _table(rows: Iterable[tuple[str, ...]]) -> None:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
    click.echo()

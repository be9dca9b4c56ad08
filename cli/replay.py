"""`thinkrelay replay`."""

import dataclasses
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from thinkrelay.cli.explain import colour_option, console

_COLOURS = {"same": "green", "changed": "bold red", "unreadable": "bold yellow"}


@click.command()
@click.argument(
    "paths", metavar="DIR|CAPTURE...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
@click.option("--strict", is_flag=True, help="Count other decisions as a change, even with the same answer.")
@click.option(
    "--write-cases",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write each capture here as a regression case that expects today's result.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON for each capture.")
@colour_option
def replay(
    paths: Sequence[Path], strict: bool, write_cases: Path | None, as_json: bool, color: bool | None
) -> None:
    """Run captures through today's parser, and show what changed.

    It needs no model. Exits 1 if an answer changed, and 2 if a file could not be read.
    """
    from rich.text import Text

    from thinkrelay.diagnostics.explain import Screen
    from thinkrelay.telemetry.logs import printable

    out = console(color)
    counts: Counter[str] = Counter()
    for file in _files(paths):
        report = _report(file, strict, write_cases)
        counts[verdict := report["verdict"]] += 1
        if as_json:
            click.echo(json.dumps(report, default=dataclasses.asdict))
            continue
        remark = report["problem"] or ", ".join(report["suspicious"])
        line = (verdict.rjust(10), _COLOURS[verdict]), f"   {printable(str(file))}"
        out.print(Text.assemble(*line, (printable(remark and f"  {remark}"), "yellow")), soft_wrap=True)
        Screen(out).changes(report["changes"])
    if not as_json:
        summary = ", ".join(f"{counts[verdict]} {verdict}" for verdict in _COLOURS if counts[verdict])
        written = f"; cases are in {printable(str(write_cases))}" if write_cases else ""
        out.print(Text(f"\n{summary}{written}", "bold"), soft_wrap=True)
    raise click.exceptions.Exit(2 if counts["unreadable"] else 1 if counts["changed"] else 0)


def _files(paths: Sequence[Path]) -> list[Path]:
    found = (sorted(path.rglob("[!.]*.json")) if path.is_dir() else [path] for path in paths)
    if not (files := [file for listed in found for file in listed]):
        raise click.UsageError(f"there are no captures (*.json) in {', '.join(map(str, paths))}")
    return files


def _report(file: Path, strict: bool, cases: Path | None) -> dict[str, Any]:
    from thinkrelay.diagnostics import replay
    from thinkrelay.diagnostics.capture import Capture, CaptureError
    from thinkrelay.diagnostics.capture_folder import write_private

    report: dict[str, Any] = {
        "file": str(file),
        "verdict": "unreadable",
        "problem": None,
        "suspicious": [],
        "changes": [],
    }
    try:
        result = replay.replay(Capture.loads(file.read_bytes()))
    except (OSError, CaptureError) as error:
        return report | {"problem": getattr(error, "strerror", None) or str(error)}
    if cases:
        try:
            write_private(cases / f"{file.stem}.json", result.regression_case().dumps())
        except OSError as error:
            raise click.UsageError(f"cannot write cases in {cases}: {error.strerror}") from None
    changes = [*result.changes, *filter(None, [result.decision_change])]
    verdict = "changed" if (changes if strict else result.changes) else "same"
    return report | {"verdict": verdict, "suspicious": result.today.suspicious, "changes": changes}

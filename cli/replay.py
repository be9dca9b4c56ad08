"""`thinkrelay replay`."""

import dataclasses
import json
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from thinkrelay.cli.capture_files import capture_files, request_id_option
from thinkrelay.cli.explain import colour_option, console
from thinkrelay.cli.help import Utility
from thinkrelay.cli.models import read_format
from thinkrelay.cli.options import SECONDS
from thinkrelay.cli.probe import access_options, check_access

if TYPE_CHECKING:
    from thinkrelay.diagnostics.capture import Capture
    from thinkrelay.parsers import Format

Report = dict[str, Any]
_COLOURS = {"same": "green", "changed": "bold red", "unreadable": "bold yellow", "failed": "bold yellow"}


@click.command(cls=Utility, short_help="Parse captures again, or send their requests again.")
@click.argument(
    "paths", metavar="DIR|CAPTURE...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
@request_id_option
@click.option(
    "--format", "format_name", metavar="NAME|FILE", help="Parse with this table in place of its own."
)
@click.option("--strict", is_flag=True, help="Count other decisions as a change, even with the same answer.")
@click.option(
    "--write-cases",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write each capture here as a regression case that expects today's result.",
)
@click.option("--send", "url", metavar="URL", help="Send each kept request to this server, and compare.")
@click.option("--model", metavar="ID", help="With --send, ask for this model.  [default: the request's]")
@access_options("THINKRELAY_REPLAY_API_KEY")
@click.option("--timeout", type=SECONDS, default=300, show_default=True, help="The time for each request.")
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON for each capture.")
@colour_option
def replay(
    paths: Sequence[Path], request_id: str | None, as_json: bool, color: bool | None, **flags: Any
) -> None:
    """Run captures through today's parser, or send their requests again, and show what changed.

    Without --send it needs no model. Exits 1 if an answer changed, and 2 if a file could not be read or sent.
    """
    from rich.text import Text

    from thinkrelay.diagnostics.explain import Screen
    from thinkrelay.telemetry.logs import printable

    out, run = console(color), _way_to_run(**flags)
    counts: Counter[str] = Counter()
    for file in capture_files(paths, request_id):
        report = _report(file, run)
        counts[verdict := report["verdict"]] += 1
        if as_json:
            click.echo(json.dumps(report, default=dataclasses.asdict))
            continue
        remark = report["problem"] or ", ".join(report["suspicious"])
        line = (verdict.rjust(10), _COLOURS[verdict]), f"   {printable(str(file))}"
        sent_as = f"  sent as {report['request_id']}" if report.get("request_id") else ""
        remarks = (printable(sent_as), "dim"), (printable(remark and f"  {remark}"), "yellow")
        out.print(Text.assemble(*line, *remarks), soft_wrap=True)
        Screen(out).changes(report["changes"])
    if not as_json:
        summary = ", ".join(f"{counts[verdict]} {verdict}" for verdict in _COLOURS if counts[verdict])
        written = f"; cases are in {printable(str(flags['write_cases']))}" if flags["write_cases"] else ""
        out.print(Text(f"\n{summary}{written}", "bold"), soft_wrap=True)
    raise click.exceptions.Exit(
        2 if counts["unreadable"] or counts["failed"] else 1 if counts["changed"] else 0
    )


def _way_to_run(
    format_name: str | None, strict: bool, write_cases: Path | None, **sending: Any
) -> Callable[[Path, "Capture"], Report]:
    if sending["url"] is None:
        if sending["model"]:
            raise click.UsageError("--model goes with --send: parsing a capture needs no model")
        format = read_format(format_name, "--format") if format_name else None
        return partial(_parse, format, strict, write_cases)
    if format_name or strict or write_cases:
        raise click.UsageError("with --send the server parses, so drop --format, --strict and --write-cases")
    from thinkrelay.cli.replay_send import Sender

    return Sender(tls=check_access(sending["api_key"], sending["tls_ca"]), **sending).report


def _report(file: Path, run: Callable[[Path, "Capture"], Report]) -> Report:
    from thinkrelay.diagnostics.capture import Capture, CaptureError

    report: Report = {
        "file": str(file),
        "verdict": "unreadable",
        "problem": None,
        "suspicious": [],
        "changes": [],
    }
    try:
        capture = Capture.loads(file.read_bytes())
    except (OSError, CaptureError) as error:
        return report | {"problem": getattr(error, "strerror", None) or str(error)}
    return report | run(file, capture)


def _parse(
    format: "Format | None", strict: bool, cases: Path | None, file: Path, capture: "Capture"
) -> Report:
    from thinkrelay.diagnostics import replay
    from thinkrelay.diagnostics.capture_folder import write_private

    result = replay.replay(capture.in_format(format) if format else capture)
    if cases:
        try:
            write_private(cases / f"{file.stem}.json", result.regression_case().dumps())
        except OSError as error:
            raise click.UsageError(f"cannot write cases in {cases}: {error.strerror}") from None
    changes = [*result.changes, *filter(None, [result.decision_change])]
    verdict = "changed" if (changes if strict else result.changes) else "same"
    return {"verdict": verdict, "suspicious": result.today.suspicious, "changes": changes}

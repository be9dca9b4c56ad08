"""`thinkrelay check`."""

import asyncio
import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from thinkrelay.cli.engines import REMOTE_ENGINES, check_engine_url, engine_key_option, remote_engine
from thinkrelay.cli.help import Utility
from thinkrelay.cli.models import load_model, locate
from thinkrelay.cli.options import prompt_options, revision_option
from thinkrelay.cli.setting_types import EngineUrl
from thinkrelay.telemetry.logs import printable

if TYPE_CHECKING:
    from thinkrelay.diagnostics.check import Report
    from thinkrelay.diagnostics.live_check import Reading, Sample
    from thinkrelay.model import Model
    from thinkrelay.parsers import Format

SHOWN_TAIL = 48  # characters
TURN_TOKENS = 4096  # The model may write so many in one turn.
SILENT_SECONDS = 300  # An engine that writes no token for so long has hung.


@click.command(cls=Utility)
@click.argument("model")
@revision_option
@prompt_options
@click.option(
    "--write",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.toml",
    help="Save the format's table to a new file, to edit and pass as --format.",
)
@click.option(
    "--engine-url",
    type=EngineUrl(),
    help="Have the model write turns on this engine, and derive a table from them if they do not read.",
)
@click.option(
    "--engine",
    type=click.Choice(REMOTE_ENGINES),
    default="vllm",
    help="The engine at --engine-url.",
    show_default=True,
)
@engine_key_option
def check(engine: str, engine_url: str | None, write: Path | None, **flags: Any) -> None:
    """Show how MODEL, a Hub name or a folder, would be served.

    Exits 1 unless the turns that its template writes parse back and pass the grammar. Needs no weights.
    """
    if write and write.suffix.lower() != ".toml":
        raise click.BadParameter("--format reads only a file whose name ends in .toml", param_hint="--write")
    if write and write.exists():
        raise click.ClickException(f"cannot write {write}: File exists")
    if engine_url:
        check_engine_url(engine, engine_url, flags["engine_key"])
    folder = locate(flags["model"], flags["revision"], code=flags["trust_remote_code"])
    model = load_model(folder, flags)
    from thinkrelay.diagnostics.check import check_model
    from thinkrelay.diagnostics.live_check import format_from_samples, read_sample

    key = flags["engine_key"]
    samples = asyncio.run(_ask_engine(model, folder, engine, engine_url, key)) if engine_url else []
    readings = [read_sample(model, model.format, sample) for sample in samples]
    report = check_model(model, readings)
    _print(model, report)
    _print_readings(readings)
    mended = None
    if any(reading.fault for reading in readings):
        mended = format_from_samples(model, samples)
        _print_difference(model.format, mended)
    if write:
        _write(mended or model.format, write)
    _print_verdict(model, report, asked=bool(engine_url), mended=bool(mended), saved=write)
    raise click.exceptions.Exit(1 if report.faults else 0)


async def _ask_engine(model: "Model", folder: Path, name: str, url: str, key: str | None) -> "list[Sample]":
    """Sample greedily, so that a second run shows the same turns."""
    from thinkrelay.diagnostics.live_check import take_samples
    from thinkrelay.engines.protocol import EngineError
    from thinkrelay.engines.remote import Target, probe
    from thinkrelay.proto import relay_pb2 as wire

    engine = remote_engine(name, Target(url, wire.ROLE_PLAIN, folder, key=key))

    async def generate(prompt: Sequence[int]) -> tuple[list[int], bool]:
        room = max(1, min(TURN_TOKENS, context - len(prompt) - 1))
        sampling = wire.Sampling(max_tokens=room, top_p=1, repetition_penalty=1, stop_token_ids=model.end_ids)
        written: list[int] = []

        def emit(ids: Sequence[int], _: object) -> None:
            written.extend(ids)
            silence.reschedule(asyncio.get_running_loop().time() + SILENT_SECONDS)

        return written, (await engine.generate(probe(prompt, sampling), None, emit)).cut

    try:
        async with asyncio.timeout(SILENT_SECONDS) as silence:
            context = (await engine.describe()).context_length or model.context_length
            return await take_samples(model, generate)
    except TimeoutError:
        raise click.ClickException(f"the engine at {url} wrote nothing for {SILENT_SECONDS} s") from None
    except EngineError as error:
        raise click.ClickException(f"cannot use {url} as --engine {name}: {error}") from None
    finally:
        await engine.close()


def _as_toml(format: "Format") -> str:
    """The file has no name of its own, since an edited table is no longer the one that was found."""
    import tomli_w

    unnamed = {
        key: value for key, value in format.to_dict().items() if key not in ("name", "aliases", "hints")
    }
    return tomli_w.dumps(unnamed)


def _write(format: "Format", file: Path) -> None:
    try:
        with file.open("x", encoding="utf-8") as output:
            output.write(_as_toml(format))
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
    if report.evidence:
        markers = [
            (e.part, printable(e.marker), e.source + " (a guess)" * (not e.certain)) for e in report.evidence
        ]
        _table([("Part", "Marker", "Evidence"), *markers])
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
        click.echo("* The template writes no such calls that can be trusted, so a table wrote them.\n")
    if report.loop_fault is not None:
        shown = _verdict(report.loop_fault)
        click.echo(f"A tool loop's prompt shows the tool, its calls and their results: {shown}\n")


def _print_readings(readings: "list[Reading]") -> None:
    rows = [
        (
            one.sample.scenario.name,
            "-" if one.sample.cut else _verdict(one.fault),
            "yes" if one.parsed.reasoning.strip() else "no",
            str(len(one.parsed.calls)),
            repr(one.sample.text[-SHOWN_TAIL:]),
        )
        for one in readings
    ]
    if rows:
        _table([("The model's turn", "Reads", "Thought", "Calls", "It ends"), *rows])


def _print_difference(format: "Format", mended: "Format | None") -> None:
    if not mended:
        click.echo("No table could be derived that reads what the model wrote.\n")
        return
    old, new = (_as_toml(one).splitlines() for one in (format, mended))
    lines = difflib.unified_diff(old, new, format.name, "what the model wrote", lineterm="")
    click.echo("This table reads what the model wrote:\n")
    click.echo("\n".join(map(printable, lines)) + "\n")


def _print_verdict(
    model: "Model", report: "Report", *, asked: bool, mended: bool, saved: Path | None
) -> None:
    for doubt in report.doubts:
        click.echo(f"{click.style('UNSURE', fg='yellow')} {printable(doubt)}")
    for fault in report.faults:
        click.echo(f"{click.style('FAIL', fg='red')} {fault}")
    if mended:
        remedy = f"Pass {saved}" if saved else "Save that table with --write FILE.toml, and pass it"
        click.echo(f"{remedy} to the router as --format.")
    elif report.faults:
        click.echo(
            f"{f'Edit {saved}' if saved else 'Save the table with --write FILE.toml, edit it'} as "
            "docs/models.md shows, and pass it as --format. Or try another --chat-template."
        )
    elif report.doubts:
        advice = "" if asked else " With --engine-url, the model itself can settle it."
        click.secho(f"No fault was found, but not all is confirmed.{advice}", fg="yellow")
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


def _table(rows: Sequence[tuple[str, ...]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
    click.echo()

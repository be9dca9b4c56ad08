"""`thinkrelay rollouts`."""

import os
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click
import orjson

from thinkrelay.router.rollouts.lines import SUFFIX

if TYPE_CHECKING:
    from thinkrelay.router.rollouts.reader import Recorded
    from thinkrelay.router.rollouts.samples import Samples, Status


@click.command()
@click.argument(
    "folders", metavar="DIR...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file of samples. Only you can read a new one.  [default: standard output]",
)
def rollouts(folders: tuple[Path, ...], output: Path | None) -> None:
    """Join recorded turns into training samples, as JSON Lines. Exits 1 if a turn is or may be missing."""
    from thinkrelay.router.rollouts.reader import UnreadableRollouts, read
    from thinkrelay.router.rollouts.samples import Samples, Status

    if output and output.name.endswith(SUFFIX):
        raise click.UsageError(f"--output: a name that ends in {SUFFIX} is one of the routers' own")
    try:
        recorded = read(file for folder in folders for file in _files(folder))
        samples = Samples(recorded)
        with _private(output) if output else nullcontext(sys.stdout.buffer) as stream:
            statuses = _write(samples, stream)
    except (UnreadableRollouts, OSError) as error:
        raise click.ClickException(str(error)) from None
    counts = ", ".join(f"{statuses[status]} {status}" for status in reversed(Status) if statuses[status])
    turns = len(recorded.turns)
    click.echo(f"Samples from {turns} turn{'s' * (turns != 1)}: {counts or 'none'}.", err=True)
    if problems := list(_problems(recorded, samples)):
        click.echo("\n".join(problems), err=True)
        raise click.exceptions.Exit(1)


def _files(folder: Path) -> list[Path]:
    if not (files := [folder] if folder.is_file() else sorted(folder.rglob(f"*{SUFFIX}"))):
        raise click.UsageError(f"{folder} holds no *{SUFFIX} file: name the folder of a router's --rollouts")
    return files


def _private(file: Path) -> BinaryIO:
    return open(file, "wb", opener=lambda path, flags: os.open(path, flags, 0o600))


def _write(samples: "Samples", stream: BinaryIO) -> Counter["Status"]:
    statuses: Counter[Status] = Counter()
    for sample in samples:
        stream.write(orjson.dumps(sample, option=orjson.OPT_APPEND_NEWLINE))
        statuses[sample["status"]] += 1
    return statuses


def _problems(recorded: "Recorded", samples: "Samples") -> Iterable[str]:
    if skips := samples.skips:
        yield f"{skips} turns skip an answer that their router did not know. Give the routers one store."
    if orphans := len(samples.orphans):
        yield f"{orphans} turns are left out, since earlier ones are not here. Name every router's folder."
    if unscored := sum(turn.logprobs is None for turn in recorded.turns):
        yield f"{unscored} turns are masked out, since their engines did not give every logprob."
    if recorded.losses:
        yield "A router had no room for some turns, because its disk was slow or full."
    for file in recorded.damaged:
        yield f"{file} has lost lines, or has damaged ones."
    for file in recorded.silent:
        yield f"{file} has no end: its router died or cannot write, or it is a copy of a file in use."

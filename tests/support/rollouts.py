"""Reads what `thinkrelay rollouts` exports."""

import asyncio
import json
from itertools import compress

from click.testing import CliRunner

from thinkrelay.cli.main import thinkrelay


async def export(*folders, problem=None):
    """The samples. `problem` is what the command has to complain of."""
    result = await asyncio.to_thread(CliRunner().invoke, thinkrelay, ["rollouts", *map(str, folders)])
    assert result.exit_code == (1 if problem else 0) and (problem or "") in result.stderr, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def masked(sample, column="input_ids"):
    return list(compress(sample[column], sample["loss_mask"]))

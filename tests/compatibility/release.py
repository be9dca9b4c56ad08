"""The last release and the working tree, as two sides that run in one virtual environment."""

import io
import json
import os
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.tools import ROOT

COMMIT = "28c4221"
PROGRAMS = Path(__file__).with_name("programs")


@dataclass(frozen=True)
class Side:
    source: Path
    environment: dict

    def run(self, program, *arguments):
        """The JSON that a program in `programs/` prints when it imports this side's package."""
        command = [sys.executable, PROGRAMS / f"{program}.py", *arguments]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


def check_out(folder):
    git = ["git", "-C", ROOT]
    try:
        archive = subprocess.run([*git, "archive", COMMIT], capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"the released commit {COMMIT} is not here: these tests need a full git clone")
    # The top-level folders are the package's modules, so the checkout is the package.
    source = folder / "thinkrelay"
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(source, filter="data")
    side = Side(source, os.environ | {"PYTHONPATH": str(folder)})
    assert Path(side.run("location")).is_relative_to(source), "the working tree hides the release"
    return side

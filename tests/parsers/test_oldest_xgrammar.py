"""The grammar tests once more, on the oldest xgrammar that an engine may have. `make test` installs it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
OLDEST = HERE.parents[1] / "build" / "oldest-xgrammar"
RUN = """
import sys, pytest, xgrammar
assert xgrammar.__file__.startswith(sys.argv[1]), xgrammar.__file__
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", *sys.argv[2:]]))
"""


@pytest.mark.skipif(not OLDEST.exists(), reason="run `make build/oldest-xgrammar/.installed` first")
def test_every_grammar_means_the_same():
    path = os.pathsep.join(filter(None, [str(OLDEST), os.environ.get("PYTHONPATH")]))
    command = [
        sys.executable,
        "-c",
        RUN,
        OLDEST,
        HERE / "test_constraints.py",
        HERE / "../schema/test_notations.py",
    ]
    result = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr

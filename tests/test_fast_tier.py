import shutil
import subprocess
import sys

from support.tools import ROOT

TESTS = """
import pathlib, subprocess, pytest

@pytest.fixture(scope="module")
def process():
    subprocess.run(["touch", "started"])

def test_a_process(process): pass
def test_the_same_process(process): pass
def test_no_process_was_started(): assert not pathlib.Path("started").exists()
def test_a_real_failure(): assert False

@pytest.mark.slow
def test_marked(): pass
"""


def test_the_fast_tier_skips_what_needs_torch_or_a_process_and_nothing_else(tmp_path):
    shutil.copy(ROOT / "tests/conftest.py", tmp_path)
    (tmp_path / "test_processes.py").write_text(TESTS)
    (tmp_path / "test_torch.py").write_text("import torch\ndef test_it(): pass")
    command = [sys.executable, "-m", "pytest", "--fast", "-q", "-n", "1"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 failed, 1 passed, 4 skipped" in output and "::test_a_real_failure" in output, output

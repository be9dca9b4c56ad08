"""The manual's commands for rollouts, as they stand, with a real model."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support.manual import blocks
from support.processes import Processes, free_port
from support.tools import tool


@pytest.mark.slow
def test_the_page_leads_from_a_start_to_samples(tmp_path):
    tool("curl")
    port, page = free_port(), "docs/agents-and-training.md"
    serve, commands = (block.replace(":8000", f":{port}") for block in blocks(page, "sh", "Rollouts"))
    [program] = blocks(page, "python", "Rollouts")
    own = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    settings = {"cwd": tmp_path, "env": os.environ | own, "timeout": 120}
    with Processes() as processes:
        processes.start(*shlex.split(serve)[1:], "--port", port, cwd=tmp_path)
        processes.wait_until_ready(f"http://127.0.0.1:{port}")
        answer = subprocess.check_output(["sh", "-ec", commands], text=True, **settings)
    printed = subprocess.check_output([sys.executable, "-c", program], text=True, **settings)
    [tokens] = re.findall(r'"completion_tokens": ?(\d+)', answer)
    assert printed == f"episode-1 {tokens}\n"

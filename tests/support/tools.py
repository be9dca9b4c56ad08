"""The programs that .ci/tools installs."""

import asyncio
import json
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
GO = ROOT / "bindings/go/debian-go"


def _missing(what):
    reason = f"{what} is not installed: run .ci/tools"
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def tool(name):
    return shutil.which(name, path=ROOT / "build/tools/bin") or shutil.which(name) or _missing(name)


def require_go():
    tool("go")
    if not Path("/usr/share/gocode/src/google.golang.org/grpc").is_dir():
        _missing("Debian's gRPC for Go")


@cache
def go_program(package):
    require_go()
    program = ROOT / "build/go/bin" / Path(package).name
    subprocess.run([GO, "build", "-o", program, package], check=True)
    return program


async def run(*command, **settings):
    """Its output. The event loop goes on meanwhile, since the router is in it."""
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


async def go_turn(d, request, **flags):
    """One request through the Go bindings: see bindings/go/internal/turn."""
    program = await asyncio.to_thread(go_program, "thinkrelay/internal/turn")
    flags |= {"address": d.grpc_address, "request": json.dumps(request)}
    return json.loads(await run(program, *(f"-{name}={value}" for name, value in flags.items())))

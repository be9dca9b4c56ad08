"""The dependency groups hold all that a shim and a router import, and nothing of their own."""

import ast
import subprocess
import sys
import tomllib
from functools import cache
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support.tools import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
# The files that each install starts from, and those that it reaches only for what it does not offer.
STARTS = {
    "shim": ["cli/shims.py", "engines/**/*.py", "worker/*.py", "*_worker_shim/*.py"],
    "router": ["cli/router.py", "cli/status.py", "cli/probe.py", "cli/explain.py", "cli/replay.py"],
}
LEFT_OUT = {"shim": ["engines/embedded/*.py", "model/**/*.py", "router/**/*.py"], "router": []}
# Only checkpoints with no Jinja template need these, and the error then says what to install.
FOR_ENCODERS = {"deepseek_recipe", "mistral_common", "transformers"}
# This runs `thinkrelay` as if the modules named on standard input were not installed.
WITHOUT = """
import sys
sys.modules.update(dict.fromkeys(input().split()))
from thinkrelay.cli.main import main
main()
"""


def group(name):
    for entry in PROJECT["dependency-groups"][name]:
        yield from group(entry["include-group"]) if isinstance(entry, dict) else [entry]


def with_dependencies(requirements):
    found, waiting = set(), [Requirement(text) for text in requirements]
    while waiting:
        if (name := canonicalize_name(waiting.pop().name)) not in found:
            found.add(name)
            needs = map(Requirement, metadata.requires(name) or ())
            waiting += [need for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return found


@cache
def providers():
    return {
        module: set(map(canonicalize_name, names))
        for module, names in metadata.packages_distributions().items()
    }


def modules_of(install):
    installed = with_dependencies(group(install)) | ({"xgrammar"} if install == "router" else set())
    return {module for module, names in providers().items() if names & installed}


def imports(file):
    """Those inside functions count too."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in node.names)


def files(patterns):
    return {file for pattern in patterns for file in ROOT.glob(pattern)}


@pytest.mark.parametrize("install", STARTS)
def test_a_group_installs_all_that_its_commands_import(install):
    seen, available, missing = files(LEFT_OUT[install]), modules_of(install) | sys.stdlib_module_names, set()
    waiting = files(STARTS[install]) - seen
    while waiting:
        seen.add(file := waiting.pop())
        for top, *parts in imports(file):
            if top == "thinkrelay":
                paths = ["/".join(parts[: depth + 1]) for depth in range(len(parts))]
                waiting |= files(path + end for path in paths for end in (".py", "/__init__.py")) - seen
            elif top not in available | (FOR_ENCODERS if file.parent.name == "encoders" else set()):
                missing.add(f"{file.relative_to(ROOT)} imports {top}")
    assert ROOT / "telemetry/otlp.py" in seen, "imports were not followed"
    assert not missing, f"add what provides these to the group `{install}` in pyproject.toml"
    assert not available & {"torch", "transformers", "numpy"}


def test_the_groups_ask_for_the_versions_that_a_full_install_does():
    full = {*PROJECT["project"]["dependencies"]}.union(*PROJECT["project"]["optional-dependencies"].values())
    client = tomllib.loads((ROOT / "bindings/python/pyproject.toml").read_text())["project"]["dependencies"]
    small = {*group("shim"), *group("router"), *group("grammar"), *client}
    assert small - full == {need for need in metadata.requires("xgrammar") if "tvm-ffi" in need}
    left_to_a_full_install = {Requirement(text).name for text in full - small} - {
        "deepseek-recipe",
        "mistral-common",
    }
    assert left_to_a_full_install == {"safetensors", "tomli-w", "torch", "transformers"}


def run_as(install, *arguments):
    absent = providers().keys() - modules_of(install) - sys.stdlib_module_names - {"thinkrelay"}
    command = [sys.executable, "-c", WITHOUT, *arguments]
    return subprocess.run(command, input=" ".join(absent), capture_output=True, text=True)


def test_the_smallest_install_lists_every_command():
    done = run_as("shim", "--help")
    assert "router" in done.stdout, done.stderr


def test_a_command_that_an_install_lacks_says_so_in_one_line():
    done = run_as("shim", "demo")
    assert done.returncode == 1 and "`pip install .`" in done.stderr
    assert done.stderr.count("\n") == 1, done.stderr

"""What was written against the release still fits: commands, Python names, protobuf and format files."""

import json
import subprocess

import pytest

from support.tools import tool

BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
NEW_DEFAULTS = {"--routing"}  # It decides which worker answers, and never what the answer is.


@pytest.fixture(scope="module")
def then(old):
    return old.run("surface")


@pytest.fixture(scope="module")
def now(new):
    return new.run("surface")


def test_commands_keep_their_flags_variables_and_defaults(then, now):
    assert then["commands"]["router"]["--port"]["envvar"] == "THINKRELAY_PORT"
    for command, released in then["commands"].items():
        flags = now["commands"][command]
        for flag, facts in released.items():
            assert flag in flags, f"{command} has lost {flag}"
            assert set(facts["choices"]) <= set(flags[flag]["choices"]) or not flags[flag]["choices"], flag
            free = ("choices", "required", *["default"] * (flag in NEW_DEFAULTS))
            kept = {key: value for key, value in facts.items() if key not in free}
            assert kept.items() <= flags[flag].items(), f"{command} {flag}"
        required = {flag for flag, facts in released.items() if facts["required"]}
        assert {flag for flag, facts in flags.items() if facts["required"]} <= required, command


def test_public_names_are_still_there(then, now):
    assert {"parsers.ChoiceState.feed", "client.Client.chat"} <= then["names"].keys()
    assert not then["names"].keys() - now["names"].keys()


def broken_calls(released, current):
    """How a call that fits the released parameters might not fit the current ones, or mean something else."""
    by_name = {name: (position, kind, default) for position, (name, kind, default) in enumerate(current)}
    for position, (name, kind, default) in enumerate(released):
        if name not in by_name:
            yield f"{name} is gone"
            continue
        new_position, new_kind, new_default = by_name.pop(name)
        if new_kind not in (kind, "POSITIONAL_OR_KEYWORD") or (
            kind in BY_POSITION and new_position != position
        ):
            yield f"{name} has moved"
        if default not in (None, new_default):
            yield f"{name} has another default"
    for name, (_, kind, default) in by_name.items():
        if default is None and not kind.startswith("VAR_"):
            yield f"{name} is new and required"


def test_calls_written_for_the_release_still_fit(then, now):
    shared = then["names"].keys() & now["names"].keys()
    broken = {name: list(broken_calls(then["names"][name], now["names"][name])) for name in shared}
    assert not {name: faults for name, faults in broken.items() if faults}


@pytest.mark.parametrize(
    ("current", "fault"),
    [
        ([("a", None)], "b is gone"),
        ([("b", "1"), ("a", None)], "a has moved"),
        ([("a", None), ("b", "2")], "b has another default"),
        ([("a", None), ("b", "1"), ("c", None)], "c is new and required"),
    ],
)
def test_a_changed_signature_is_noticed(current, fault):
    def signature(parameters):
        return [(name, "POSITIONAL_OR_KEYWORD", default) for name, default in parameters]

    assert fault in broken_calls(signature([("a", None), ("b", "1")]), signature(current))


@pytest.mark.parametrize("package", ["thinkrelay/v1", "thinkrelay/relay/v1"])
def test_protobuf_fields_are_kept(old, new, package):
    modules = [{"path": "proto", "includes": [f"proto/{package}"]}]
    config = json.dumps({"version": "v2", "modules": modules, "breaking": {"use": ["FILE"]}})
    image = old.source / "image.binpb"
    for side, arguments in ((old, ["build", "--output", image]), (new, ["breaking", "--against", image])):
        command = [tool("buf"), *arguments, "--config", config]
        done = subprocess.run(command, cwd=side.source, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_released_format_files_keep_their_meaning(old, new):
    released = old.run("parse_turns", old.source)
    assert released.keys() == {file.stem for file in old.source.glob("parsers/formats/*.toml")}
    assert all(turn["calls"] == [["get_tide", {"port": "A Coruña", "days": 2}]] for turn in released.values())
    assert new.run("parse_turns", old.source) == released

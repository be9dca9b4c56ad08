"""`thinkrelay explain`."""

import json
import re

import pytest

from support.captures import MALFORMED, TIDE_SCHEMA, TIDE_TOOLS, pasted, run, saved
from support.deployment import loaded, model_folder
from thinkrelay.cli import models
from thinkrelay.parsers import RULES

CALL = {"name": "get_tide", "arguments": '{"port": "A Coruña", "days": 2}'}


@pytest.fixture
def explain(monkeypatch):
    monkeypatch.setattr(models, "load_model", lambda *_: loaded("qwen3.5")[0])
    return lambda *arguments, **more: run("explain", "--model", model_folder("qwen3.5"), *arguments, **more)


def calls(result):
    return [{key: call[key] for key in CALL} for call in json.loads(result.stdout)["answer"]["calls"]]


def test_without_colour_it_still_says_what_each_part_became_and_why():
    shown = run("explain", "--model", model_folder("qwen3.5"), MALFORMED).stdout
    lines = [line.strip() for line in shown.splitlines()]
    assert "\x1b" not in shown
    assert "reasoning │ [1]Tides vary by port.⟦↵⟧" in lines
    place = lines.index("│ ⟦<parameter=⟧days⟦>⟧[4!]⟦↵⟧")
    assert "[4!] closer_recovered </parameter>" in lines[place + 1]
    assert RULES["closer_recovered"] in lines[place + 2]
    assert f"call   get_tide {CALL['arguments']}" in lines


def test_an_output_may_come_in_a_file_saved_on_windows_or_on_standard_input(explain, tmp_path):
    (tmp_path / "out").write_text(MALFORMED + "\n", "utf-8-sig", newline="\r\n")
    for result in (explain("--json", tmp_path / "out"), explain("--json", input=MALFORMED + "\n")):
        assert calls(result) == [CALL]
        assert json.loads(result.stdout)["answer"]["content"] == ""


@pytest.mark.parametrize(
    "tools",
    [TIDE_TOOLS, {"messages": [], "tools": TIDE_TOOLS}, {"name": "get_tide", "input_schema": TIDE_SCHEMA}],
)
def test_tools_type_the_arguments(explain, tools):
    result = explain("--json", "--tools", json.dumps(tools), MALFORMED.replace("A Coruña", "7"))
    assert calls(result)[0]["arguments"] == '{"port": "7", "days": 2}'


def test_the_requests_settings_change_the_parse(explain):
    def answer(*arguments):
        return json.loads(explain("--json", *arguments).stdout)["answer"]

    assert answer("Hello")["reasoning"] == answer("--thinking", "off", "Hello")["content"] == "Hello"
    assert answer("--cut", "Hello")["finish_reason"] == "length"
    assert answer("--tool-choice", "none", MALFORMED)["content"].startswith("<tool_call>")
    assert answer("--tool-choice", "get_tide", "</think>No.")["finish_reason"] == "unmet"


@pytest.mark.parametrize("colour", ["--color", "--no-color"])
def test_escapes_and_markup_stay_text(tmp_path, colour):
    hostile = "\x1b]0;title\x07\x1b[2J\x9b1m\r\u202e[bold]<b>:smile:"
    call = f"<tool_call>\n<function=get_tide>\n<parameter=port>\n{hostile}\n</parameter>\n</function>"
    capture = pasted("qwen3.5", f"{hostile}</think>{hostile}{call}", tools=None)
    returned = {"content": hostile, "calls": [{"id": hostile, "name": hostile}]}
    file = saved(capture, tmp_path / "\x1b[2J.json", model=hostile, prompt_tail=hostile, returned=returned)
    for command in ("explain", "replay"):
        shown = run(command, colour, file).stdout
        plain = re.sub(r"\x1b\[[0-9;]*m", "", shown)
        assert (plain != shown) == (colour == "--color")
        assert plain.replace("\n", "").isprintable() and r"\u202e[bold]<b>:smile:" in plain
        assert run(command, "--json", file).stdout.strip().isprintable()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("lost.txt",), "there is no file lost.txt"),
        ((".",), "is a folder"),
        (("",), "empty"),
        (("Hi", "--tools", "[{}]"), "tools[0].name"),
        (("Hi", "--tools", "[oops"), "not JSON"),
        (("Hi", "--tools", json.dumps(TIDE_TOOLS), "--tool-choice", "other"), "'other' is not among"),
        (('{"thinkrelay_capture": 99}',), "version 99"),
        (('```\n{"thinkrelay_capture": 1}\n```',), "not JSON"),
        (('{"thinkrelay_capture": 1}', "--cut"), "--cut is for a pasted output"),
    ],
)
def test_a_mistake_is_named(explain, arguments, words):
    result = explain(*arguments)
    assert result.exit_code == 2 and words in result.stderr


@pytest.mark.parametrize("odd", [{"\ud800": 1}, json.loads("[" * 300 + "]" * 300), float("nan")])
def test_any_schema_that_a_capture_holds_is_explained_as_strict_json(tmp_path, odd):
    tools = [{"name": "get_tide", "parameters": TIDE_SCHEMA | {"default": odd}}]
    file = saved(pasted("qwen3.5", MALFORMED), tmp_path / "capture.json", spec={"tools": tools})
    shown = json.loads(run("explain", file, "--json").stdout, parse_constant=pytest.fail)
    assert shown["spec"]["tools"][0]["parameters"]["default"] == (None if isinstance(odd, float) else odd)
    assert run("explain", file).exit_code == 0
    assert run("replay", file, "--write-cases", tmp_path / "cases").exit_code == 0

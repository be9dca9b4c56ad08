"""`thinkrelay replay`, and the regression cases that it has written into cases/."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest

from support.captures import MALFORMED, pasted, run, saved
from thinkrelay.diagnostics.capture import Capture
from thinkrelay.diagnostics.replay import replay
from thinkrelay.parsers import FORMATS

CASES = Path(__file__).with_name("cases")


@pytest.fixture(scope="module")
def capture():
    return pasted("qwen3.5", MALFORMED)


@pytest.mark.parametrize("case", sorted(CASES.glob("*.json")), ids=lambda case: case.stem)
def test_regression_case(case):
    assert replay(Capture.loads(case.read_bytes())).changes == []


def test_a_change_is_shown_and_fails_until_it_is_written_as_a_case(capture, tmp_path):
    (kept := tmp_path / "kept").mkdir()
    saved(capture, kept / "fine.json")
    saved(capture, kept / "lost.json", returned=asdict(capture.returned) | {"calls": [], "content": "<tool"})
    result = run("replay", kept, "--write-cases", tmp_path / "cases")
    assert result.exit_code == 1
    for words in ("lost.json", '- "<tool"', "calls[0]", '+ "get_tide(', "1 same, 1 changed"):
        assert words in result.stdout
    again = run("replay", "--strict", tmp_path / "cases")
    assert again.exit_code == 0 and "2 same" in again.stdout
    assert "Today's parser reads this differently" in run("explain", kept / "lost.json").stdout


def test_other_decisions_fail_only_a_strict_replay(capture, tmp_path):
    file = saved(capture, tmp_path / "old.json", decisions=[])
    assert [run("replay", *flags, file).exit_code for flags in ((), ("--strict",))] == [0, 1]


def test_a_call_id_counts_only_where_it_is_not_random(capture):
    table = FORMATS["qwen3.5"].to_dict()
    table["calls"]["id"] = "{name}:{index}"
    assert replay(capture).changes == []
    (change,) = replay(capture.model_copy(update={"format_table": table})).changes
    assert (change.field, change.now) == ("calls[0].id", "get_tide:0")


def test_a_closer_spelled_in_pieces_is_text_without_the_model_too():
    capture = pasted("qwen3.5", "Hm", cut=True)
    spelled = capture.model_copy(update={"tokens": [(7, "</th"), (4_000_000_000, "ink>")]})
    assert replay(Capture.loads(spelled.dumps())).today.returned.reasoning == "</think>"


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        ({"thinkrelay_capture": 99}, "version 99"),
        ({"tokens": [[1, [256]]]}, "tokens.0"),
        ({"tokens": [[1, "a"], [1, "b"]]}, "two different texts"),
        ({"chunk_ends": [5, 3]}, "chunk_ends must rise"),
        ({"prefill": {"tail": "ajar", "expects_reasoning": True}}, "prefill.tail"),
        ({"format": "qwen9"}, "unknown format 'qwen9'"),
        ({"format": "mine.toml"}, "format_table"),
    ],
)
def test_a_bad_file_is_named_and_the_rest_still_run(capture, tmp_path, edits, words):
    saved(capture, tmp_path / "bad.json", **edits)
    saved(capture, tmp_path / "good.json", a_later_field=1)
    result = run("replay", "--json", tmp_path)
    bad, good = map(json.loads, result.stdout.splitlines())
    assert (result.exit_code, bad["verdict"], good["verdict"]) == (2, "unreadable", "same")
    assert words in bad["problem"]


def test_an_empty_folder_is_no_success(tmp_path):
    result = run("replay", tmp_path)
    assert result.exit_code == 2 and "no captures" in result.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--inspector",), "needs --admin-key"),
        (("--capture-keep", "all"), "needs --capture"),
        (("--capture-keep", "5"), "such as 5%"),
        (("--capture", f"{__file__}/kept"), "cannot write captures"),
    ],
)
def test_a_mistake_in_the_routers_flags_is_named(flags, words):
    result = run("router", "--model", "x", "--worker", "127.0.0.1:1", *flags)
    assert result.exit_code == 2 and words in result.stderr

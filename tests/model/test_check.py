import re
import time

import pytest
from click.testing import CliRunner

from support.models import FAMILIES, TEMPLATES, build_model, tiny_checkpoint
from support.processes import Processes, free_port
from thinkrelay.cli.main import thinkrelay
from thinkrelay.cli.models import format_warning
from thinkrelay.diagnostics.check import check_model
from thinkrelay.model import Model
from thinkrelay.parsers import load_format


def check(*arguments):
    return CliRunner().invoke(thinkrelay, ["check", *map(str, arguments)])


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_is_detected_and_passes(family, model_of):
    report = check_model(model_of(family))
    assert model_of(family).format == load_format(family)
    assert report.faults == []
    assert {trial.turn for trial in report.trials} >= {"an answer", "one call"}


def test_evidence_outranks_the_name(folder_of):
    assert Model.load(folder_of("qwen3-coder"), name="zai-org/GLM-4.6").format.name == "qwen3.5"


def test_the_name_breaks_a_tie_however_it_is_spelled(tmp_path):
    (build_model("muse-glimmer", tmp_path) / "config.json").write_text("{}")
    assert Model.load(tmp_path, name="acme/MUSE_GLIMMER-tuned").format.name == "muse-glimmer"


def test_the_command_shows_format_and_modes(folder_of):
    run = check(folder_of("qwen3.5"))
    lines = [" ".join(line.split()) for line in run.output.splitlines()]
    assert run.exit_code == 0
    assert {"Format qwen3.5", "Switch enable_thinking", "thinking off two calls yes yes", "OK"} <= set(lines)
    assert any(line.startswith("thinking off closed no") for line in lines)


def test_a_guess_gets_no_bare_ok(tmp_path):
    template = SMOLLM2.replace("message['content']", "message['content'].split('</muse>')[-1]")
    run = check(build_model("plain", tmp_path, template=template))
    lines = [" ".join(line.split()) for line in run.output.splitlines()]
    assert run.exit_code == 0 and not any(line.startswith("OK") for line in lines)
    assert "thought </muse> the template cuts past answers at it (a guess)" in lines


@pytest.mark.parametrize("family", ["qwen3-instruct-2507", "qwen3-coder"])
def test_a_model_that_never_thinks_is_ok_and_shows_no_guess_about_its_familys_thought(family, folder_of):
    lines = check(folder_of(family)).output.splitlines()
    assert lines[-1] == "OK" and not any("(a guess)" in line for line in lines)


def test_the_wrong_format_fails(folder_of):
    run = check(folder_of("qwen3.5"), "--format", "qwen3")
    assert run.exit_code == 1
    assert "its calls came out as []" in run.output
    assert "the grammar refuses '<function=" in run.output


def test_it_tries_hard_turns_and_a_tool_loop(model_of):
    report = check_model(model_of("qwen3"))
    assert {"hard values", "two calls", "a quoted call"} <= {trial.turn for trial in report.trials}
    assert report.loop_fault == ""


def test_a_model_with_nothing_to_read_passes(folder_of):
    assert check(folder_of("plain")).output.endswith("OK, without tools\n")


QWEN3 = (TEMPLATES / "qwen3.jinja").read_text()
UNTOLD = re.sub("For each function call.*?<.im_end.>", "<|im_end|>", QWEN3)
SMOLLM2 = (TEMPLATES / "smollm2.jinja").read_text()


@pytest.mark.parametrize(
    ("template", "words"),
    [
        (UNTOLD.replace("tool_call.arguments | tojson", "tool_call.arguments.values() | join(';')"), "calls"),
        ("{{ 'Think first.' if enable_thinking }}" + SMOLLM2, "thought's markers are not known"),
        (QWEN3.replace("arguments | tojson", "arguments | tojson | replace('true', '1')"), "hard values"),
    ],
    ids=["calls", "thought", "values"],
)
def test_what_can_be_seen_but_not_read_fails(template, words):
    model = Model(tiny_checkpoint(template, ["<|im_end|>"]), "m", None, False)
    assert words in model.format_fault and check_model(model).faults
    assert "--write FILE.toml" in format_warning(model)


@pytest.mark.parametrize(
    ("name", "passes"), [("acme/Mini-reasoning", False), ("acme/Mini-non-thinking", True)]
)
def test_a_name_that_promises_a_thought_which_nothing_shows_fails(name, passes):
    model = Model(tiny_checkpoint(SMOLLM2, ["<|im_end|>"]), name, None, False)
    assert (check_model(model).faults == []) == passes


def test_a_format_file_with_no_markup_fails_and_the_router_warns(folder_of, tmp_path):
    (empty := tmp_path / "empty.toml").write_text("version = 3")
    run = check(folder_of("qwen3"), "--format", empty)
    assert run.exit_code == 1 and "the format has no thought" in run.output
    deadline = time.monotonic() + 120
    with Processes() as processes:
        flags = ("--model", folder_of("qwen3"), "--format", empty, "--worker", f"127.0.0.1:{free_port()}")
        router = processes.start("router", *flags, "--port", free_port())
        while "start the router with --format FILE.toml" not in router.output():
            assert router.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)


def test_the_table_that_was_found_is_written_and_can_be_given_back(tmp_path):
    folder = build_model("qwen3", tmp_path, template=QWEN3.replace("tool_call>", "summon>"))
    file = tmp_path / "mine.toml"
    assert check(folder, "--write", file).exit_code == 0
    assert (load_format(file).name, load_format(file).calls.open) == ("mine", ("<summon>\n",))
    assert check(folder, "--format", file).exit_code == 0

    file.write_text("edited")
    assert "File exists" in check(folder, "--write", file).output and file.read_text() == "edited"
    assert check(folder, "--write", tmp_path / "mine.txt").exit_code == 2

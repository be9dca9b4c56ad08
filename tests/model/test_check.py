import pytest
from click.testing import CliRunner

from support.models import FAMILIES, TEMPLATES, build_model
from thinkrelay.cli.main import thinkrelay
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


def test_the_wrong_format_fails(folder_of):
    run = check(folder_of("qwen3.5"), "--format", "qwen3")
    assert run.exit_code == 1
    assert "its calls came out as []" in run.output
    assert "the grammar refuses '<function=" in run.output


def test_calls_that_no_format_reads_fail_and_no_calls_at_all_do_not(tmp_path, folder_of):
    template = (TEMPLATES / "qwen3.jinja").read_text().replace("tool_call>", "summon>")
    assert check(build_model("qwen3", tmp_path, template=template)).exit_code == 1
    assert check(folder_of("plain")).output.endswith("OK, without tools\n")

"""A derived format in hand-offs, captures, `explain`, `replay`, and `Prepare` with `Parse`."""

import json

import pytest

from support.captures import TIDE_TOOLS, run
from support.deployment import HELLO, deploy, loaded, model_folder, until
from support.models import DERIVED, TEMPLATES, tiny_checkpoint
from thinkrelay.cli import models
from thinkrelay.client import AsyncClient
from thinkrelay.diagnostics.explain_pasted import capture_pasted
from thinkrelay.model import Model
from thinkrelay.router.records.captures import CaptureConfig

OUTPUT = """Look.</think><｜DSML｜ calls>
<｜DSML｜ invoke name="get_tide">
<｜DSML｜ parameter name="port" string="true">Ostby</｜DSML｜ parameter>
</｜DSML｜ invoke>
</｜DSML｜ calls>"""
END = "<｜end▁of▁sentence｜>"
CALLS = [("get_tide", {"port": "Ostby"})]


def calls_in(explained):
    return [(c["name"], json.loads(c["arguments"])) for c in json.loads(explained.stdout)["answer"]["calls"]]


async def test_it_is_served_captured_and_parsed_for_others(tmp_path):
    async with deploy(DERIVED, captures=CaptureConfig(tmp_path, share=1)) as d:
        name = d.model.format.name
        assert name.startswith("derived-") and d.router.models.find("").fingerprint.endswith(f"/{name}")
        script = d.write(OUTPUT + END)
        assert (await d.chat(tools=TIDE_TOOLS)).summary == ("Look.", "", CALLS, ["tool_calls"])
        assert script.prefills and script.decodes
        await until(lambda: list(tmp_path.glob("*.json")))

        async with AsyncClient(d.grpc_address) as client:
            parser = client.parser(await client.prepare(HELLO, tools=TIDE_TOOLS))
            await parser.feed(d.encode(OUTPUT + END))
            await parser.finish()
        assert [(c.name, json.loads(c.arguments)) for c in parser.answer().message.tool_calls] == CALLS

    (file,) = tmp_path.glob("*.json")
    assert json.loads(file.read_text())["format"] == name
    assert calls_in(run("explain", "--json", file)) == CALLS
    assert run("replay", file).exit_code == 0


def test_a_pasted_output_is_explained(monkeypatch):
    monkeypatch.setattr(models, "load_model", lambda *_: loaded(DERIVED)[0])
    assert calls_in(run("explain", "--json", "--model", model_folder(DERIVED), OUTPUT)) == CALLS


@pytest.mark.parametrize(
    ("template", "end", "output", "reasoning", "names"),
    [
        ("olmo3_think", "<|im_end|>", "Hm.</think>Yes.", "Hm.", []),
        ("llama3_1", "<|eot_id|>", '{"name": "get_tide", "parameters": {}}', "", ["get_tide"]),
    ],
)
def test_a_pasted_output_needs_no_tools_where_calls_have_no_marker_or_are_unknown(
    template, end, output, reasoning, names
):
    checkpoint = tiny_checkpoint((TEMPLATES / f"{template}.jinja").read_text(), [end], bos="<s>")
    returned = capture_pasted(Model(checkpoint, "m", None, False), output).returned
    assert (returned.reasoning, [call.name for call in returned.calls]) == (reasoning, names)

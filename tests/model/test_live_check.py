"""Reading what a model wrote, and deriving a table from it. The model here is a script."""

import json
import random

import pytest
from click.testing import CliRunner

from support.invented_templates import SYNTAXES, Invented
from support.models import TEMPLATES, tiny_checkpoint
from support.processes import free_port
from thinkrelay.cli.main import thinkrelay
from thinkrelay.diagnostics.check import check_model
from thinkrelay.diagnostics.live_check import format_from_samples, read_sample, take_samples
from thinkrelay.model import Model
from thinkrelay.model.template.jinja import Sandbox
from thinkrelay.model.template.probes import call_json

QWEN3 = (TEMPLATES / "qwen3.jinja").read_text()
ROUTE = {"departure": "Oslo", "destination": "Lima"}
SEATS = {"budget": 99.5, "count": 2, "lead": {"surname": "Berg"}, "stops": ["Oslo", "Lima"], "window": True}
TURNS = [
    [],
    [("find_flight", ROUTE)],
    [("find_flight", ROUTE), ("find_ferry", ROUTE)],
    [("book_seats", SEATS)],
    [],
]


def qwen_turns(thought="<think>\nHm.\n</think>\n\n", lead=""):
    def calls(made):
        objects = (json.dumps({"name": name, "arguments": arguments}) for name, arguments in made)
        return lead + "\n".join(f"<tool_call>\n{one}\n</tool_call>" for one in objects)

    return [thought + (calls(made) if made else "Done.") for made in TURNS]


async def run(turns, source=QWEN3, cut=False):
    model, script = Model(tiny_checkpoint(source, ["<|im_end|>"]), "m", None, False), iter(turns)

    async def generate(prompt):
        return model.tokenizer.encode(next(script) + "<|im_end|>" * (not cut)).ids, cut

    samples = await take_samples(model, generate)
    return model, samples, check_model(model, [read_sample(model, model.format, one) for one in samples])


async def test_a_model_that_writes_the_format_confirms_it():
    _, _, report = await run(qwen_turns())
    assert report.faults == report.doubts == []
    assert {one.source for one in report.evidence} == {"the model wrote it"}


@pytest.mark.parametrize(
    ("turns", "cut", "doubt"),
    [(["No."] * 5, False, "made no call"), (["<think>Hm"] * 5, True, "token limit")],
)
async def test_turns_that_show_nothing_confirm_nothing(turns, cut, doubt):
    _, _, report = await run(turns, cut=cut)
    assert report.faults == [] and doubt in report.doubts[0]


async def test_other_markers_of_a_thought_are_found():
    model, samples, report = await run(qwen_turns("<muse>Hm.</muse>\n", lead="Let me look.\n"))
    assert "<muse> came out as content" in report.faults[0]
    found = format_from_samples(model, samples)
    assert (found.thought.open, found.thought.close, found.calls) == ("<muse>", "</muse>", model.format.calls)


@pytest.mark.parametrize("syntax", SYNTAXES)
async def test_an_invented_syntax_is_derived_from_the_turns_alone(syntax):
    template = Sandbox().from_string(Invented(random.Random(syntax), syntax, "no thought").source)
    asked = [{"role": "user", "content": "Go."}]
    prompt = template.render(messages=asked, add_generation_prompt=True)

    def turn(made):
        calls = [call_json(f"call{n}", *call) for n, call in enumerate(made)]
        message = {"role": "assistant", "content": "" if made else "Done.", "tool_calls": calls}
        return template.render(messages=[*asked, message]).removeprefix(prompt).removesuffix("<|stop|>")

    model, samples, report = await run(map(turn, TURNS))
    found = format_from_samples(model, samples)
    assert report.faults and found.observed
    for sample, made in zip(samples, TURNS, strict=True):
        calls = read_sample(model, found, sample).parsed.calls
        assert [(call.name, json.loads(call.arguments)) for call in calls] == made


def test_an_engine_that_is_not_there_is_named(folder_of):
    url = f"http://127.0.0.1:{free_port()}"
    run = CliRunner().invoke(thinkrelay, ["check", str(folder_of("qwen3")), "--engine-url", url])
    assert run.exit_code == 1 and f"cannot use {url} as --engine vllm" in run.output

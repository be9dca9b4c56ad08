"""Format tables, users' files, the prompt's tail, and the package as a library."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.syntaxes import INVENTED, name_of
from thinkrelay.parsers import (
    FORMATS,
    PLAIN,
    FormatError,
    Tool,
    format_from_dict,
    load_format,
    parse,
    reasoning_prefill,
)

DOCS = Path(__file__).parents[2] / "docs"


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)[1]


@pytest.mark.parametrize("format", [*FORMATS.values(), PLAIN], ids=lambda format: format.name)
def test_a_table_survives_json(format):
    assert format_from_dict(json.loads(json.dumps(format.to_dict()))) == format
    assert all(load_format(name.upper()) is format for name in (format.name, *format.aliases))


@pytest.mark.parametrize("syntax", INVENTED, ids=name_of)
def test_an_invented_table_is_written_in_version_2(syntax):
    table = json.loads(json.dumps(syntax.format.to_dict()))
    assert table["version"] == 3 and format_from_dict(table) == syntax.format


def test_the_documented_table_is_a_working_family(tmp_path):
    (path := tmp_path / "harbour.toml").write_text(example("models.md", "toml"))
    text = "<plan>Ask.</plan>\n<use tool='tide'>\n<arg name='days'>2</arg>\n</use>"
    whole = parse(text, load_format(str(path)), tools=[Tool("tide")])
    assert (whole.reasoning, whole.content, whole.calls[0].arguments) == ("Ask.", "", '{"days": 2}')


def test_the_documented_list_is_a_working_family(tmp_path):
    section = (DOCS / "models.md").read_text(encoding="utf-8").partition("### Lists of calls")[2]
    (path := tmp_path / "list.toml").write_text(re.search("```toml(.*?)```", section, re.DOTALL)[1])
    text = '<actions>[{"number": "0", "tool": "tide", "input": {"days": 2}}]</actions>'
    whole = parse(text, load_format(path), tools=[Tool("tide")])
    assert (whole.content, whole.calls[0].arguments) == ("", '{"days": 2}')


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ("version = 4", "version: 4 is not supported"),
        ("extends = 'nothing'", "extends must be one of"),
        ("[thought]\nopen = '<t>'", "thought.close is required"),
        ("[thought]\nopen = '<t>'\nclose = 3", "thought.close must be a string"),
        ("extends = 'qwen3'\n[thought]\nclsoe = 'x'", "thought.clsoe is not a key"),
        ("extends = 'qwen3'\n[thought]\nafter = 'x'", "thought.after may hold only newlines"),
        ("extends = 'qwen3'\n[calls]\nbody = 'yaml'", "calls.body must be one of"),
        ("extends = 'qwen3'\n[calls]\nbody = 'json'", "calls.open must hold {name}"),
        ("extends = 'qwen3'\n[calls]\nopen = '<{nmae}>'", "calls.open holds {nmae}"),
        ("extends = 'qwen3'\n[calls]\nclose = '</{name}>'", "calls.close holds {name}"),
        ("extends = 'qwen3'\n[calls]\nbody = 'tagged'", "arguments goes with"),
        ("extends = 'qwen3.5'\n[arguments]\nopen = '<p>'", "arguments.open must hold {key}"),
        ("extends = 'qwen3.5'\n[arguments]\nopen = '<p {key}'", "arguments.open must begin and end"),
        (
            "extends = 'qwen3'\n[calls]\nlayout = '{\"name\": \"{name}\"}'",
            "calls.layout must be a JSON object",
        ),
        ("extends = 'qwen3'\n[calls]\nnotation = 'python'", "calls.notation goes with"),
        ("extends = 'qwen3'\n[calls]\nbody = 'python'\nopen = '<{name}>'", "calls.open holds no placeholder"),
        ("extends = 'qwen3'\n[calls]\nsection_close = '</all>'", "calls.section_close is unpaired"),
        ("extends = 'qwen3.5'\n[calls]\nlayout = '{}'", "calls.layout goes with calls.body object"),
        ("extends = 'qwen3.5'\n[calls]\nbody = 'xml'", "arguments.item goes with calls.body xml"),
        ("extends = 'qwen3.5'\n[arguments]\nclose = '</{key}>'", "only in the xml body"),
        ("extends = 'gpt-oss'\n[messages]\ncall = '<|calls|>'", "messages.call must hold {name}"),
        ("[wrapper]\nend = '</all>'", "wrapper.end goes with open and close"),
        ("[thought]\nopen = '<t>'\nclose = '</t>'\nended_by_calls = true", "needs a marker"),
        ("[thought", "line 1|end of document"),
    ],
)
def test_a_bad_table_is_refused_by_key(tmp_path, table, complaint):
    (path := tmp_path / "bad.toml").write_text(table)
    with pytest.raises(FormatError, match=complaint):
        load_format(path)


@pytest.mark.parametrize(("name", "complaint"), [("qwen9", "one of qwen3"), ("gone.toml", "cannot read")])
def test_a_missing_format_is_refused(name, complaint):
    with pytest.raises(FormatError, match=complaint):
        load_format(name)


@pytest.mark.parametrize(
    ("name", "tail", "continued", "state"),
    [
        ("qwen3", "<|im_start|>assistant\n", False, "undecided"),
        ("qwen3", "<|im_start|>assistant\n<think>\n", False, "open"),
        ("qwen3", "<|im_start|>assistant\n<think>\n\n</think>\n\n", False, "closed"),
        ("glm-5.3", "<|assistant|></think>", False, "closed"),
        ("kimi-k3", 'role="assistant"<|sep|><|open|>response<|sep|>', False, "closed"),
        ("gemma-4", "<tool_response|><|channel>thought\n", False, "open"),
        ("gpt-oss", "<|end|><|start|>assistant", False, "undecided"),
        ("qwen3", "<|im_start|>assistant\nHigh tide is", True, "closed"),
        ("qwen3", "<|im_start|>assistant\nWrite <think> like", True, "closed"),
        ("qwen3", "<|im_start|>assistant\n<think>\n\n</think>\n\n<think>\nFirst I", True, "open"),
        ("qwen3", "<|im_start|>assistant\n<think>\nHm.\n</think>\n\n<think>", True, "closed"),
        ("qwen3", "<|im_start|>assistant\n<think>\n\n</think>\n\nWrite <think>", True, "closed"),
        ("glm-5.3", "<|assistant|></think><think>First I", True, "open"),
        ("glm-5.3", "<|assistant|></think><think>Hm.</think>It is", True, "closed"),
        ("deepseek-r1", "<｜Assistant｜><think>\nFirst I", True, "open"),
        ("muse-spark", "<|start|>assistant to=self<|message|>First I", True, "open"),
        (
            "muse-spark",
            " to=self<|message|>Hm.<|eom|><|start|>assistant to=user<|message|>It",
            True,
            "closed",
        ),
    ],
)
@pytest.mark.parametrize("thinks", [True, False])
def test_the_tail_decides_before_the_switch(name, tail, continued, state, thinks):
    prefill = reasoning_prefill(FORMATS[name], tail, thinks=thinks, continued=continued)
    assert (prefill.tail, prefill.starts_in_reasoning) == (state, state == "open")
    assert prefill.expects_reasoning == (thinks if state == "undecided" else state == "open")
    assert tail[prefill.offset :].startswith(prefill.marker)
    whole = parse("\n\n\nnext", FORMATS[name], prefill)
    assert (whole.reasoning if state == "open" else whole.content).endswith("\nnext")


def test_the_documented_example_runs_without_the_server_s_libraries():
    check = "import sys; assert not {'torch', 'grpc', 'aiohttp', 'tokenizers'} & sys.modules.keys()"
    code = example("internals.md", "python") + check
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == re.findall(r"  # (.*)", code)

"""Odd and ordinary outputs, and which of them count as a lost call."""

import json
import re
from dataclasses import replace

import pytest

from support.captures import TIDE, TIDE_SCHEMA, pasted, run, saved
from support.syntaxes import BY_NAME, EVERY_SYNTAX, SYNTAXES, name_of
from thinkrelay.diagnostics.annotation import annotate
from thinkrelay.diagnostics.suspicion import suspicions
from thinkrelay.parsers import FORMATS, ChoiceState, Collected, OutputSpec, Tool, Vocabulary, collect, parse
from thinkrelay.schema.allowance import Allowance

SEARCH = Tool("search", {"properties": {"query": {"type": "string"}}, "required": ["query"]})
TOOLS = (TIDE, SEARCH, Tool("ping"), Tool("files.read-all", {"properties": {"path": {}}}))
SPEC = OutputSpec(TOOLS)
CALLS = [("get_tide", {"port": "Brest", "days": 2}), ("files.read-all", {"path": "a b"}), ("ping", {})]
FAMILIES = [BY_NAME[name] for name in ("qwen3.5", "gpt-oss", "deepseek-v4", "gemma-4", "mistral-small-3.2")]


def of_content(content, spec=SPEC, allowance=None):
    answer = Collected(content=content, finish_reason="stop")
    return suspicions([], answer, spec, allowance or Allowance(1), FORMATS["qwen3"])


def of_output(syntax, output, spec=SPEC, cut=False):
    state = ChoiceState(syntax.format, Vocabulary({}), syntax.prefill, spec)
    answer = collect([*state.feed_text(output), *state.finish(cut)])
    return suspicions(state.decisions, answer, spec, Allowance(1), syntax.format)


# These spell their tags in characters that no model uses, so nothing shows that they are markup.
UNLIKE_MARKUP = ("printed", "cdata", "no-recipient")


@pytest.mark.parametrize(
    "syntax", [one for one in EVERY_SYNTAX if one.name not in UNLIKE_MARKUP], ids=name_of
)
def test_a_call_in_any_syntax_is_noticed_as_text_and_not_as_a_call(syntax):
    # Where the markers are unknown too, only its arguments tell a call.
    for call in CALLS if syntax in SYNTAXES else CALLS[:1]:
        for lead in ("", "I will look that up.\n\n"):
            assert of_content(lead + syntax.calls([call])) == ("call_as_text",)
    assert of_output(syntax, syntax.turn("Hm.", calls=CALLS[:1])) == ()


LOST = [
    '{"name": "get_tide", "arguments": {"port": "Brest"}}',
    'Sure:\n```json\n{\n  "name": "get_tide",\n  "parameters": {\n    "port": "Brest"\n  }\n}\n```',
    '{"name": "get_tide", "arguments": {"harbour": "Brest"}}',
    '{"name": "ping", "arguments": {}}',
    '{"arguments": {"port": "Brest"}, "name": "get_tide"}',
    '{"tool": "get_tide", "port": "Brest"}',
    '{"action": "search", "action_input": {"query": "tides"}}',
    '{"type": "tool_use", "name": "get_tide", "id": "t1", "input": {"port": "Brest"}}',
    '{"tool_calls": [{"function": {"name": "get_tide", "arguments": "{\\"port\\": \\"Brest\\"}"}}]}',
    "{'name': 'functions.get_tide', 'arguments': {'port': 'Brest'}}",
    'I will use this call: {"name":"search","arguments":{"query":"tides"}}',
    '`{"name": "get_tide", "arguments": {"port": "Brest"}}`',
    'get_tide\n```json\n{"port": "Brest"}\n```',
    'assistantcommentary to=functions.get_tide json{"port": "Brest"}',
    '```tool_code\nprint(default_api.get_tide(port="Brest"))\n```',
    'One moment. get_tide({"port": "Brest"})',
    "<get_tide>\n<port>Brest</port>\n</get_tide>",
    "<tool_name>search</tool_name>\n<parameters>\n<query>tides</query>",
    "[ping()]",
]
LEFTOVER = [
    "Nearly done.\n</think>\n\nHigh tide is at noon.",
    "Nearly done.</think>High tide is at noon.",
    "High tide is at noon.<|im_end|>",
    "<|channel|>final<|message|>High tide is at noon.",
    "```\n<tool_call>\n```\nDone.\n</tool_call>",
    '[TOOL_CALLS]not_offered[ARGS]{"a": 1}',
]
ORDINARY = [
    "I could use get_tide, search or ping, but I know the answer (it is noon).",
    'The "get_tide" tool takes a port (and days).',
    'Call `get_tide(port="Brest")` to see it.',
    'You can run get_tide(port="Brest") yourself.',
    'Send `{"name": "get_tide", "arguments": {"port": "Brest"}}` to call it.',
    "My tools:\n- get_tide(port, days): tides\n- `ping()`: a check\n- **search** (query): the web",
    "ping() checks the line.\nsearch: looks things up (slowly).",
    "| Tool | Keys |\n| `get_tide` | port (required) |",
    'The result of get_tide: {"port": "Brest", "height": 3}',
    '{"name": "Reading Room", "floor": 2}',
    '{"source": "search", "results": {"count": 2}}',
    '{"search": {"enabled": true}, "ping": {"seconds": 5}}',
    '[{"name": "get_tide"}, {"name": "search"}]',
    json.dumps({"name": "get_tide", "description": "Tides.", "parameters": TIDE_SCHEMA}),
    json.dumps({"name": "get_tide", "parameters": TIDE_SCHEMA}),
    "```python\ndef search(query=None):\n    re.search(query='a')\n    return search(query=1)\n```",
    '<form><input name="search"><b>search</b><td>query</td></form>\n.search { color: red }',
    "<answer>search</answer>",
    "Wrap drafts in <think>draft</think>\nand end calls with </tool_call>",
    "<think> opens a thought, and `<|im_end|>` ends a turn.",
    "```text\n<think>\nHm.\n</think>\n```",
    "Use <b>bold</b> if 2 < 3, or a <|> b.",
    "<config>\n<parameter>1</parameter>\n</config>",
]


@pytest.mark.parametrize(
    ("content", "expected"),
    [(content, ("call_as_text",)) for content in LOST]
    + [(content, ("leftover_marker",)) for content in LEFTOVER]
    + [(content, ()) for content in ORDINARY],
)
def test_content(content, expected):
    assert of_content(content) == expected


def test_json_is_no_lost_call_without_such_a_tool_or_where_it_was_asked_for():
    assert of_content(LOST[0], OutputSpec((SEARCH,))) == ()
    assert of_content(LOST[0], OutputSpec(TOOLS, response_schema={"type": "object"})) == ()


@pytest.mark.parametrize("syntax", FAMILIES, ids=name_of)
def test_whole_turns(syntax):
    forced, thought = OutputSpec(TOOLS, "required"), syntax.turn("Let me see.")
    assert of_output(syntax, syntax.turn("Hm.", LOST[1])) == ("call_as_text",)
    assert of_output(syntax, syntax.turn("Hm.", ORDINARY[0])) == ()
    assert of_output(syntax, syntax.turn("Hm.", ORDINARY[0]), cut=True) == ()
    assert of_output(syntax, syntax.turn("Hm.", "\n")) == ("empty_answer",)
    unfinished = thought.partition(" see")[0]
    assert of_output(syntax, unfinished, forced, cut=True) == ("forced_call_cut",)
    assert of_output(syntax, unfinished, cut=True) == ("thought_cut" if syntax.thought else "empty_answer",)


@pytest.mark.parametrize(
    "piece", ['"search", ', "search(", "<search>", "a" * 99, " " * 99, "<|", "a </think> "]
)
def test_a_long_answer_is_searched_to_its_end(piece):
    assert of_content(f"{piece * 1000}\n\n{LOST[0]}", SPEC, Allowance(5)) == ("call_as_text",)


def test_an_answer_too_long_for_the_event_loop_is_left_unchecked():
    allowance = Allowance()
    assert of_content("a (b) " * 10**6, SPEC, allowance) == () and allowance.gave_up


@pytest.mark.parametrize("syntax", SYNTAXES, ids=name_of)
def test_the_remedy_names_a_format_that_reads_the_call(syntax):
    written = syntax.calls(CALLS[:1])
    family, header = ("gemma-4", "") if syntax.next_message else ("gpt-oss", "<|channel|>final<|message|>")
    (remedy,) = annotate(pasted(family, header + written)).remedies.values()
    named = remedy.partition("--format ")[2].split()[0]
    (call,) = parse(written, named, tools=[TIDE]).calls
    assert (call.name, json.loads(call.arguments)) == CALLS[0]


@pytest.mark.parametrize("written", [LOST[0], LOST[1], '[get_tide(port="Brest")]'])
def test_a_call_with_no_markup_is_no_sign_of_a_wrong_format(written):
    (remedy,) = annotate(pasted("qwen3.5", f"Hm.\n</think>\n\n{written}")).remedies.values()
    assert "force the call" in remedy.partition("--format")[0]


@pytest.mark.parametrize("syntax", [BY_NAME[name] for name in UNLIKE_MARKUP], ids=name_of)
def test_a_models_own_markup_is_noticed_however_it_is_spelled(syntax):
    answer = Collected(content=syntax.calls(CALLS[:1]), finish_reason="stop")
    assert suspicions([], answer, SPEC, Allowance(1), syntax.format)


@pytest.mark.parametrize(
    ("output", "settings", "reason", "words"),
    [
        ("<think>\nHm, so", {"cut": True}, "thought_cut", "raise max_tokens"),
        ("<think>\nHm, so", {"cut": True, "tool_choice": "required"}, "forced_call_cut", "raise max_tokens"),
        (
            '<tool_call>\n{"name": "get_tide", "arguments": {"po',
            {"cut": True},
            "call_cut",
            "raise max_tokens",
        ),
        ('<tool_call>\n{"name": "get_tide", "arguments": {"po', {}, "call_cut", "The model stopped"),
        ("<think>\nHm.\n</think>\n\n", {}, "empty_answer", "force the call"),
        (LOST[1], {}, "call_as_text", "force the call"),
        (BY_NAME["qwen3"].calls(CALLS[:1]), {"tool_choice": "none"}, "call_as_text", "The request forbade"),
        ("Hm.\n</think>\n\nNoon.", {"thinking": False}, "leftover_marker", "turn thinking on"),
        ("<|channel|>final<|message|>Noon.", {}, "leftover_marker", "thinkrelay check"),
    ],
)
def test_explain_says_what_to_do(tmp_path, output, settings, reason, words):
    file = saved(pasted("qwen3", output, **settings), tmp_path / "capture.json")
    explained = json.loads(run("explain", file, "--json").stdout)
    assert explained["remedies"].keys() == explained["suspicious"].keys()
    assert words in explained["remedies"][reason] and words in run("explain", file).stdout


@pytest.mark.parametrize("cut", [False, True])
def test_no_remedy_asks_for_what_the_request_has(cut):
    outputs = [*LOST, "Hm.</think>", "Hm.</think></tool_call>", "Hm.</think><tool_call>\n<function=get_tide>"]
    settings = {"tools": [replace(TIDE, strict=True)], "tool_choice": "required", "cut": cut}
    for output in outputs:
        capture = pasted("qwen3.5", output, **settings).model_copy(update={"thinking_budget": 900})
        advice = " ".join(annotate(capture).remedies.values())
        assert advice and not re.search('force the call|set a thinking budget|"strict"', advice), output

"""Seeded calls in every syntax, garbled in each way that is recovered, or broken off."""

import json
from random import Random

import pytest

from support.random_schemas import random_parameters, random_value
from support.syntaxes import BY_NAME, EVERY_SYNTAX, as_json, name_of
from support.vocabularies import Speller, play, read
from thinkrelay.parsers import SUSPICIOUS, Arguments, ChoiceState, OutputSpec, Tool, collect

STRING = {"type": "string"}
TOOLS = (Tool("save", {"properties": {"path": STRING, "text": STRING}}), Tool("list_ports"))
SAVE, PORTS = ("save", {"path": "a.txt", "text": "rope"}), ("list_ports", {})
SAVE_A = ("save", {"path": "a"})
FREE = OutputSpec(TOOLS)


def opener_of(syntax):
    """The first marker of the calls, without the words that may follow it."""
    opener = next(iter(syntax.format.calls.openers), "")
    opener = opener if opener in syntax.calls([SAVE]) else ""
    return opener.removesuffix("call:")


def closers_of(syntax):
    calls = syntax.format.calls
    return [closer.strip() for closer in (*calls.close[:1], calls.section_markers[1]) if closer.strip()]


# Each of these returns None for a syntax that cannot be garbled in its way.
def without_opener(syntax, random, calls):
    if (opener := opener_of(syntax)) and syntax.name not in (
        "no-closer",
        "array-id-last",
    ):  # No marker is left.
        return syntax.calls(calls).replace(opener, "", 1)
    return None


def misspelt_opener(syntax, random, calls):
    opener = opener_of(syntax)
    if (first := opener.rfind("<") + 3) + 2 < len(opener) and opener[0] in "<[]~":
        at = random.randrange(first + 1, len(opener) - 1)
        wrong = opener[:at] + random.choice(["", "q", opener[at] * 2]) + opener[at + 1 :]
        if syntax.name == "kimi-k3":
            wrong = opener.replace("tools", random.choice(["tool", "toolz"]))
        return syntax.calls(calls).replace(opener, wrong, 1)
    return None


def doubled_opener(syntax, random, calls):
    if opener := opener_of(syntax):
        return syntax.calls(calls).replace(opener, opener * 2, 1)
    return None


def without_inner_opener(syntax, random, calls):
    table = syntax.format.calls
    if table.section_open and (marker := table.open[0].partition(">")[0] + ">") in syntax.tokens.split():
        return syntax.calls(calls).replace(marker, "", 1)
    return None


def garbled_value_opener(syntax, random, calls):
    wrong = {
        "<arg_value>": ["", "<arg_val>"],
        "</arg_key>": [""],
        "<arg_key>": ["<argkey>"],
        "<parameter=": ["<paramter=", "<param="],
        'parameter name="': ['paramter name="', 'parameter nam="'],
    }
    text = syntax.calls(calls)
    if found := [marker for marker in wrong if marker in "".join(syntax.format.markers) and marker in text]:
        marker = random.choice(found)
        return text.replace(marker, random.choice(wrong[marker]), 1)
    return None


def stray_closer(syntax, random, calls):
    if closers := closers_of(syntax):
        closer = random.choice(closers)
        before, _, after = syntax.calls(calls).rpartition(closer)
        return before + closer + random.choice(["", "\n"]) + random.choice(closers) * 2 + after
    return None


def stray_brace(syntax, random, calls):
    if syntax.format.calls.body in ("object", "json", "dialect") and opener_of(syntax):
        before, _, after = syntax.calls(calls).rpartition("}")
        return before + "}}" + after
    return None


def json_call(syntax, random, calls):
    table = syntax.format.calls
    if table.body != "object" and opener_of(syntax) and not syntax.next_message:
        objects = [{"name": name, random.choice(["arguments", "parameters"]): given} for name, given in calls]
        options = random.choice([{}, {"separators": (",", ":")}, {"indent": 2}])
        written = json.dumps(objects if len(calls) > 1 else objects[0], **options)
        return opener_of(syntax) + random.choice(["", "\n"]) + written + "".join(closers_of(syntax)[-1:])
    return None


def json_arguments(syntax, random, calls):
    if syntax.format.arguments:
        (name, given), closer = calls[0], syntax.format.calls.close[0]
        return syntax.calls([(name, {}), *calls[1:]]).replace(closer, as_json(given) + closer, 1)
    return None


def key_without_opener(syntax, random, calls):
    before, opener, after = random.choice([str.partition, str.rpartition])(syntax.calls(calls), "<arg_key>")
    return before + " " + after if opener and after.partition("<")[0].isidentifier() else None


def thought_closer_after_call(syntax, random, calls):
    if (thought := syntax.format.thought) and opener_of(syntax) and not syntax.format.wrapper:
        return syntax.calls(calls) + thought.close
    return None


GARBLINGS = [
    without_opener,
    misspelt_opener,
    doubled_opener,
    without_inner_opener,
    garbled_value_opener,
    stray_closer,
    stray_brace,
    json_call,
    json_arguments,
    key_without_opener,
    thought_closer_after_call,
]
GARBLED = [
    pytest.param(syntax, garble, id=f"{syntax.name}-{garble.__name__}")
    for syntax in EVERY_SYNTAX
    for garble in GARBLINGS
    if garble(syntax, Random(0), [SAVE])
]


def calls_of(whole):
    return [(call.name, json.loads(call.arguments)) for call in whole.calls if call.complete]


def rules_of(state):
    return {decision.rule for decision in state.decisions}


def with_calls(syntax, content, calls, written):
    return syntax.turn("Hm." * bool(syntax.thought), content, calls).replace(syntax.calls(calls), written)


@pytest.mark.parametrize(("syntax", "garble"), GARBLED)
def test_a_garbled_call_is_recovered_and_suspicious_at_any_split(syntax, garble):
    random = Random(5)
    for _ in range(6):
        tools = tuple(Tool(name, random_parameters(random)) for name in ("get_tide", "log.write-2"))
        chosen = random.choices(tools, k=random.randint(1, 2 if syntax.parallel else 1))
        calls = [(tool.name, random_value(random, tool.parameters, tool.parameters)) for tool in chosen]
        if not (written := garble(syntax, random, calls)):
            continue
        text = with_calls(syntax, content := random.choice(["", "Looking.\n"]), calls, written)
        speller = Speller(syntax.tokens.split())
        ids = speller.encode(text, random.choice([None, random]))
        state = ChoiceState(syntax.format, speller.vocabulary(), syntax.prefill, OutputSpec(tools))
        whole = collect(play(state, ids, random.choice([1, 1000])))
        assert (calls_of(whole), whole.content.strip()) == (calls, content.strip()), text
        assert whole.finish_reason == "tool_calls" and SUSPICIOUS & rules_of(state), text


@pytest.mark.parametrize(
    ("syntax", "garble"), [row for row in GARBLED if row.values[1] in (without_opener, json_call)]
)
def test_garbled_markup_is_text_for_an_unknown_tool_and_under_a_grammar(syntax, garble):
    for name, spec in (("other", FREE), ("save", OutputSpec(TOOLS, parallel_calls=False))):
        calls = [(name, SAVE[1])]
        whole, _ = read(syntax, with_calls(syntax, "", calls, garble(syntax, Random(0), calls)), spec)
        if not syntax.next_message:  # There the recipient has named the tool.
            assert not calls_of(whole) or calls_of(whole)[0][0] not in ("save", "other")
            assert "rope" in whole.content + "".join(call.name for call in whole.calls)


@pytest.mark.parametrize("name", ["gemma-4", "glm-5.3", "qwen3.5", "deepseek-v4", "mistral-small-3.2"])
@pytest.mark.parametrize("garble", [without_opener, misspelt_opener, json_call])
def test_a_recovered_call_streams(name, garble):
    syntax = BY_NAME[name]
    text, speller = with_calls(syntax, "", [SAVE], garble(syntax, Random(0), [SAVE])), Speller()
    state = ChoiceState(syntax.format, speller.vocabulary(), syntax.prefill, FREE)
    events = state.feed(speller.encode(text[: text.index("rope") + 2]))
    assert "".join(event.text for event in events if isinstance(event, Arguments)).endswith('"ro')


@pytest.mark.parametrize("syntax", EVERY_SYNTAX, ids=name_of)
def test_a_clean_call_needs_no_recovery_after_any_line(syntax):
    for content in ("Looking.\n", "save\n", "call \n\n\n", "[\n"):
        whole, state = read(syntax, syntax.turn("Hm." * bool(syntax.thought), content, [SAVE]), FREE)
        assert (whole.content.strip(), calls_of(whole)) == (content.strip(), [SAVE])
        assert not SUSPICIOUS & rules_of(state), content


@pytest.mark.parametrize("syntax", EVERY_SYNTAX, ids=name_of)
def test_prose_about_tools_and_markers_stays_prose(syntax):
    markers = [marker for marker in syntax.format.markers if marker not in syntax.format.framing_markers]
    lines = [
        "save\nit",
        "save the file, then call list_ports.",
        "call:save{path} is one way.",
        "function",
        '{"name": "Ann", "arguments": {}}',
        *['{"name": "save", "arguments": {"path": "a"}}'] * ("" not in syntax.format.calls.open),
        'save {"path": "a"} would do.',
        *(f"{marker} comes before save, they say." for marker in markers),
        *(f"I write save and {marker} too, I think." for marker in markers),
    ]
    random = Random(6)
    for _ in range(8):
        content = "So:\n" * random.randint(0, 1) + "\n".join(random.sample(lines, 5)) + "\nThat is it."
        for calls in ([], [SAVE]):
            whole, _ = read(syntax, syntax.turn("Hm." * bool(syntax.thought), content, calls), FREE)
            assert (whole.content, calls_of(whole)) == (content, calls)


@pytest.mark.parametrize(
    ("name", "text", "content", "calls"),
    [
        ("glm-5.3", "<tool_call>list_ports</arg_value></tool_call>", "", [PORTS]),
        ("glm-5.3", "<tool_call>other</arg_value></tool_call>", None, []),
        ("gemma-4", '<|tool_call>save{path:<|"|>a<|"|>}<tool_call|>', "", [("save", {"path": "a"})]),
        ("gemma-4", 'call:save{n:1,path:<|"|>a<|"|>}', "", [("save", {"n": 1, "path": "a"})]),
        ("gemma-4", 'Write call:save{path:<|"|>a<|"|>} for that.', None, []),
        ("gemma-4", "thought\n<channel|>Noon.", "Noon.", []),
        ("gemma-4", "thought\nfor food", None, []),
        ("qwen3", "</think>\n\nNoon.", "Noon.", []),
        ("qwen3", '<tool_call>\nsave\n{"path": "a"}\n</tool_call>', "", [("save", {"path": "a"})]),
        ("qwen3.5", '<tool_call>\n<function name="list_ports">\n</function>\n</tool_call>', "", [PORTS]),
        ("qwen3.5", "<function=list_ports>\n</function>\n</function_call>\n</tool_call>", "", [PORTS]),
        ("qwen3.5", "Write <function=save><parameter=path> first.", None, []),
        ("qwen3.5", "<top>\n<function=list_ports>\n</function>", "<top>\n", [PORTS]),
        ("mistral-small-3.2", '[TOOL_CALLS]save{"path": "a"}', "", [("save", {"path": "a"})]),
        ("muse-spark", ' to=save<|message|>{"path": "a"}', "", [("save", {"path": "a"})]),
        ("glm-5.3", "<tool_call>save path</arg_key><arg_value>a</arg_value></tool_call>", "", [SAVE_A]),
        ("glm-5.3", "<tool_call>other path</arg_key><arg_value>a</arg_value></tool_call>", None, []),
        ("glm-4.6", r"<tool_call>save\n<arg_key>path</arg_key>\n<arg_value>a\n</arg_value>\n</tool_call>",
         "", [("save", {"path": r"a\n"})]),
        ("glm-4.6", r"So.<tool_call>list_ports\n</tool_call>", "So.", [PORTS]),
        ("glm-4.6", r"<tool_call>list_ports\n</tool_call>", "", [PORTS]),
        ("qwen3", r'<tool_call>\n{"name": "save", "arguments": {"path": "a"}}\n</tool_call>', "", [SAVE_A]),
        ("qwen3.5",
         r"<tool_call>\n<function=save>\n<parameter=path>\na\n</parameter>\n</function>\n</tool_call>",
         "", [SAVE_A]),
        ("qwen3.5", "<tool_call>\n<function=list_ports/>\n</tool_call>", "", [PORTS]),
        ("qwen3.5", "list_ports/>", None, []),
        ("deepseek-v4", '<｜DSML｜tool_calls>\n<｜DSML｜invoke name="list_ports"/>\n</｜DSML｜tool_calls>',
         "", [PORTS]),
        ("minimax-m2", '<minimax:tool_call>\n<invoke name="list_ports" />\n<invoke name="save">\n'
         '<parameter name="path"/>\n</invoke>\n</minimax:tool_call>', "", [PORTS, ("save", {"path": ""})]),
        ("minimax-m2", 'Write <invoke name="list_ports"/> for that.', None, []),
        ("nested-lines", '~<uses>~<use tool="list_ports"/>~<use tool="save">~<path/>~</use>~</uses>',
         "", [PORTS, ("save", {"path": ""})]),
        ("nested-lines", '~<uses>~<use tool="save">~<x>~<uses>a~</uses>~<use>b~</use>~</x>~</use>~</uses>',
         "", [("save", {"x": {"uses": "a", "use": "b"}})]),
        ("lfm2", "<tool_call_start>[save(path='a')]<tool_call_end>", "", [SAVE_A]),
        ("gemma-4", '<tool_call>call:save{path:<|"|>a<|"|>}</tool_call>', "", [SAVE_A]),
        ("gemma-4", "<|tool_call>call:list_ports{}<channel|><tool_call|><channel|>", "", [PORTS]),
        ("python-bare-list", "So.<|python_start|>[save(path='a')]<|python_end|>", "So.", [SAVE_A]),
        ("python-bare-list", "<|python_start|>[other(path='a')]<|python_end|>", None, []),
        ("muse-spark", ' to=user<|message|>save{"path": "a"}', 'save{"path": "a"}', []),
    ],
)  # fmt: skip
def test_markup_with_one_reading_is_a_call_and_other_markup_is_text(name, text, content, calls):
    syntax = BY_NAME[name]
    whole, _ = read(syntax, syntax.turn() * bool(syntax.tail) + text, FREE)
    assert (whole.content, calls_of(whole)) == (text if content is None else content, calls)


@pytest.mark.parametrize(
    ("text", "reasoning", "content", "calls"),
    [
        ("<|channel|>commentary? to=functions.list_ports <|constrain|>json<|message|>{}", "", "", [PORTS]),
        ("<|channel|>commentryto=functions.list_ports<|message|>{}", "", "", [PORTS]),
        ("<|channel|><|channel|>commentary to=functions.list_ports<|message|>{}", "", "", [PORTS]),
        ("<|start|>functions.save to=assistant<|channel|>commentary<|message|>Saved.", "", "Saved.", []),
        ("commentary to=functions.list_ports json<|message|>{}", "", "", [PORTS]),
        ("<|channel|>commentary to=functions.list_ports json{}", "", "", [PORTS]),
        ("analysis<|message|>Hm.<|end|>assistant<|channel|>final<|message|>Noon.", "Hm.", "Noon.", []),
        ("<|channel|>??<|end|><|start|>assistant<|channel|>analysis<|message|>Hm.", "Hm.", "", []),
        ("<|channel|>analysis<|message|>Hm.<|end|><|start|><|channel|>final<|message|>Noon.",
         "Hm.", "Noon.", []),
        ("<|channel|>analysis<|channel|>final<|message|>Noon.", "", "Noon.", []),
        ("<|channel|>final<|channel|>commentary<|channel|>analysis<|message|>Hm.", "Hm.", "", []),
        ("<|channel|>commentary to=functions.save<|channel|>final<|message|>Noon.", "", "Noon.", []),
        ("<|channel|>commentary to=functions.save<|channel|>commentary to=functions.list_ports<|message|>{}",
         "", "", [PORTS]),
        ("<|channel|>analysis Let me see.<|end|><|start|>assistant<|channel|>final It is noon.",
         "Let me see.", "It is noon.", []),
    ],
)  # fmt: skip
def test_a_garbled_header_is_read_by_its_words(text, reasoning, content, calls):
    whole, state = read(BY_NAME["gpt-oss"], text, FREE)
    assert (whole.reasoning, whole.content, calls_of(whole)) == (reasoning, content, calls)
    assert "header_recovered" in rules_of(state)


@pytest.mark.parametrize("text", ["analysis shows that it is noon.", "finally {it} is noon", "to=be"])
def test_text_that_begins_with_a_headers_word_is_content(text):
    assert read(BY_NAME["gpt-oss"], text, FREE)[0].content == text


@pytest.mark.parametrize("syntax", EVERY_SYNTAX, ids=name_of)
def test_wherever_the_model_stops_no_half_value_looks_whole(syntax):
    given = {"n": 1234, "rows": ["one", "two"], "text": "END = 1"}
    types = {"n": {"type": "integer"}, "rows": {"type": "array", "items": STRING}, "text": STRING}
    spec = OutputSpec((Tool("save", {"properties": types}),))
    text = syntax.turn("Hm." * bool(syntax.thought), "", [("save", given)])
    for end in range(text.index("1234"), len(text)):
        whole, state = read(syntax, text[:end], spec)
        assert all(given[key] == value for _, made in calls_of(whole) for key, value in made.items()), end
        in_value = any(0 <= end - text.index(value) <= len(value) for value in ("1234", "two", "END = 1"))
        if in_value and not syntax.format.calls.held:
            [call] = whole.calls
            assert (call.complete, whole.finish_reason) == (False, "length") and "call_cut" in rules_of(state)
            with pytest.raises(ValueError):
                json.loads(call.arguments)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("qwen3", '<tool_call>\n{"name": "save", "argum'),
        ("glm-5.3", "</think><tool_call>save<arg_key>path</arg_key><arg_value>a</arg_value><arg_key>te"),
        ("qwen3.5", "</think><tool_call>\n<function=save>\n<parameter=text>\nIt opens <function=x> and"),
        ("muse-spark", ' to=save<|message|><atem:invoke name="save">\n<atem:parameter name="text">ha<|eom|>'
         "<|start|>assistant to=user<|message|>Saved."),
    ],
)  # fmt: skip
def test_a_call_that_is_broken_off_elsewhere_is_unfinished_too(name, text):
    whole, _ = read(BY_NAME[name], text, FREE)
    assert ([call.complete for call in whole.calls], whole.finish_reason) == ([False], "length")


@pytest.mark.parametrize("name", ["muse-spark", "muse-glimmer", "gpt-oss", "inkling", "no-recipient"])
def test_a_calls_header_ends_a_thought_that_lacks_its_end(name):
    syntax = BY_NAME[name]
    whole, state = read(syntax, syntax.thought.format("Go to it.") + syntax.calls([SAVE]), FREE)
    assert (whole.reasoning.removesuffix("save"), whole.content, calls_of(whole)) == ("Go to it.", "", [SAVE])
    assert "closer_recovered" in rules_of(state)


@pytest.mark.parametrize("name", ["muse-spark", "gpt-oss"])
def test_a_calls_header_ends_a_text_that_lacks_its_end_unless_it_is_quoted(name):
    syntax = BY_NAME[name]
    whole, _ = read(syntax, syntax.text.format("Go to it.") + syntax.calls([SAVE]), FREE)
    assert (whole.content, calls_of(whole)) == ("Go to it.", [SAVE])
    quoted = f"So:\n```\n{syntax.calls([SAVE])}\n```\nThat is all."
    whole, _ = read(syntax, syntax.text.format(quoted), FREE)
    assert (whole.content, whole.calls) == (quoted, [])

"""The parsing rules of docs/internals.md, clause by clause and family by family."""

import json

import pytest

from support.syntaxes import BY_NAME, EVERY_SYNTAX, SYNTAXES, name_of
from support.vocabularies import Speller, play, read
from thinkrelay.parsers import (
    SUSPICIOUS,
    Arguments,
    CallEnd,
    ChoiceState,
    OutputSpec,
    Reasoning,
    Thinking,
    Tool,
    collect,
    parse,
)

STRING = {"type": "string"}
TOOLS = (
    Tool("get_tide", {"type": "object", "properties": {"port": STRING, "rise": {"type": "integer"}}}),
    Tool("save", {"type": "object", "properties": {"text": STRING}}),
)
FREE, FORCED = OutputSpec(TOOLS), OutputSpec(TOOLS, "required")
TIDE, SAVE = ("get_tide", {"port": "Ostby", "rise": 2}), ("save", {"text": "rope"})


def families(keep=lambda syntax: True):
    return pytest.mark.parametrize("syntax", list(filter(keep, EVERY_SYNTAX)), ids=name_of)


def flat_and_thinking(syntax):
    return syntax.thought and not syntax.next_message


def may_quote_calls(syntax):
    return flat_and_thinking(syntax) and not syntax.format.thought.ended_by_calls


def built_in(syntax):
    return not syntax.table


def turn(syntax, content="", calls=()):
    return syntax.turn("Let me see." * bool(syntax.thought), content, calls)


def unclosed_thought(syntax, text):
    return syntax.thought.partition("{}")[0] + text


def then_text(syntax, text):
    return syntax.next_message + syntax.text.format(text) if syntax.next_message else text


def calls_of(whole):
    return [(call.name, json.loads(call.arguments)) for call in whole.calls]


def rules_of(state):
    return [decision.rule for decision in state.decisions]


@families(built_in)
def test_the_body_is_chosen_by_family_and_only_where_a_call_is_possible(syntax):
    def body(spec):
        return type(read(syntax, "", spec)[1].native).__name__

    expected = {
        "QwenXmlState": "qwen3.5 nemotron-3-nano",
        "GlmState": "glm-4.6 glm-5.3",
        "JsonObjectState": "qwen3 k-exaone inkling llama-3.1 hunyuan-a13b",
        "PythonState": "lfm2",
        "JsonArgumentsState": "kimi-k2 deepseek-r1 deepseek-v3.1 gpt-oss mistral-small-3.2",
        "TaggedState": "kimi-k3 deepseek-v3.2 deepseek-v4 minimax-m2 muse-spark muse-glimmer",
        "DialectState": "gemma-4",
    }
    for spec in (FREE, FORCED, OutputSpec(TOOLS, "required", "save"), OutputSpec(TOOLS, response_schema={})):
        assert syntax.name in expected[body(spec)].split()
    for spec in (OutputSpec(), OutputSpec(TOOLS, "none"), OutputSpec(response_schema={})):
        assert body(spec) == "NoneType"


@families()
def test_a_clean_turn_has_no_suspicious_decision(syntax):
    _, state = read(syntax, turn(syntax, "Looking.", [TIDE]), FREE)
    assert not SUSPICIOUS & set(rules_of(state))
    assert [rule for rule in rules_of(state) if "call" in rule] == ["call_started", "call_ended"]


@families(lambda syntax: syntax.thought and syntax.name != "name-as-key")
def test_the_thought_is_tracked_by_token(syntax):
    speller, text = Speller(syntax.tokens.split()), turn(syntax, "Noon.")
    closer = syntax.format.thought_closer
    end = len(speller.encode(text[: text.index(closer) + len(closer)]))
    ids = speller.encode(text)
    state = ChoiceState(syntax.format, speller.vocabulary(), syntax.prefill, FREE)
    state.feed(ids[: end - 1])
    assert (state.thinking, state.thought_end, state.reasoning_tokens) == (Thinking.OPEN, None, end - 1)
    state.feed(ids[end - 1 :])
    assert (state.thinking, state.thought_end, state.reasoning_tokens) == (Thinking.CLOSED, end, end)


@families(lambda syntax: syntax.name not in ("kimi-k3", "hunyuan-a13b", "python-each"))
def test_text_around_calls_is_content(syntax):
    text = turn(syntax, "One. ", [TIDE]).removesuffix("<|end_message|>") + then_text(syntax, "Two. ")
    text += syntax.next_message + syntax.calls([SAVE]) + then_text(syntax, "Three.")
    whole, _ = read(syntax, text, FREE)
    assert (whole.content.split(), calls_of(whole)) == (["One.", "Two.", "Three."], [TIDE, SAVE])


@families()
@pytest.mark.parametrize("spec", [OutputSpec(), OutputSpec(TOOLS, "none")], ids=["no tools", "none"])
def test_markup_is_text_where_no_call_is_allowed(syntax, spec):
    whole, _ = read(syntax, turn(syntax, calls=[TIDE]), spec)
    assert (whole.calls, whole.finish_reason) == ([], "stop")
    assert "Ostby" in whole.content and (syntax.next_message or whole.content == syntax.calls([TIDE]))


@families()
@pytest.mark.parametrize("spec", [FREE, FORCED], ids=["free", "forced"])
def test_each_marker_is_text_inside_an_argument(syntax, spec):
    for marker in syntax.format.markers:
        starts_message = syntax.next_message and not syntax.next_message.startswith(marker)
        ends_value = syntax.value_closer and syntax.value_closer in marker
        if ends_value or (spec is FREE and starts_message and marker in syntax.format.framing_markers):
            continue
        call = ("save", {"text": f"a {marker} b"})
        assert calls_of(read(syntax, turn(syntax, calls=[call]), spec)[0]) == [call], marker


@families(may_quote_calls)
def test_markup_in_a_thought_that_goes_on_or_closes_is_reasoning(syntax):
    quoted = f"Perhaps{syntax.calls([TIDE])}".rstrip()
    for text, cut, reasoning in [
        (syntax.turn(quoted, "No."), False, quoted),
        (unclosed_thought(syntax, quoted + " or not."), False, quoted + " or not."),
        (unclosed_thought(syntax, quoted), True, quoted),
        (unclosed_thought(syntax, quoted[: quoted.index("tby")]), False, quoted[: quoted.index("tby")]),
    ]:
        whole, _ = read(syntax, text, FREE, cut)
        assert (whole.reasoning, whole.calls) == (reasoning, [])


@families(may_quote_calls)
def test_a_turn_that_ends_on_allowed_calls_in_its_thought_has_made_them(syntax):
    thought = f"Perhaps{syntax.calls([SAVE])} or rather"
    text = unclosed_thought(syntax, thought + syntax.calls([TIDE, SAVE]))
    for spec in (FREE, FORCED):
        whole, state = read(syntax, text, spec)
        assert (whole.reasoning, calls_of(whole), whole.finish_reason) == (
            thought,
            [TIDE, SAVE],
            "tool_calls",
        )
        assert "calls_in_open_thought" in rules_of(state)
    for spec in (OutputSpec(TOOLS[:1]), OutputSpec(TOOLS, "none"), OutputSpec(TOOLS, "required", "save")):
        whole, _ = read(syntax, text, spec)
        assert (whole.reasoning, whole.calls) == (thought + syntax.calls([TIDE, SAVE]), [])


@families(may_quote_calls)
def test_a_closed_thought_that_ends_on_calls_has_made_them_if_no_answer_follows(syntax):
    calls, speller = syntax.calls([TIDE, SAVE]).rstrip(), Speller(syntax.tokens.split())
    text = syntax.turn("Look." + calls)
    for spec in (FREE, FORCED):
        whole, state = read(syntax, text + "\n", spec)
        assert (whole.reasoning, whole.content, calls_of(whole)) == ("Look.", "", [TIDE, SAVE])
        assert whole.finish_reason == "tool_calls" and "calls_in_closed_thought" in rules_of(state)

    forced = ChoiceState(syntax.format, speller.vocabulary(), syntax.prefill, FREE)
    forced.limit_thought(0)
    for whole, made in [
        (collect(play(forced, speller.encode(text))), []),
        (read(syntax, text, FREE, cut=True)[0], []),
        (read(syntax, text, OutputSpec(TOOLS[:1]))[0], []),
        (read(syntax, syntax.turn("Look." + calls, calls=[SAVE]), FREE)[0], [SAVE]),
    ]:
        assert (whole.reasoning, calls_of(whole)) == ("Look." + calls, made)


@families(may_quote_calls)
def test_a_thought_ends_at_its_closer_while_its_last_calls_wait(syntax):
    speller, closer = Speller(syntax.tokens.split()), syntax.format.thought_closer
    ids = speller.encode(unclosed_thought(syntax, "Look." + syntax.calls([TIDE]) + closer))
    state = ChoiceState(syntax.format, speller.vocabulary(), syntax.prefill, FREE)
    assert state.feed(ids) == [Reasoning("Look.")]
    assert (state.thinking, state.thought_end) == (Thinking.CLOSED, len(ids))


def test_a_closer_after_quoted_markup_keeps_its_place_in_the_reasoning():
    syntax = BY_NAME["qwen3.5"]
    thought = syntax.calls([SAVE]).strip().replace("</function>", "</function> or") + " or not"
    assert read(syntax, syntax.turn(thought, "No."), FREE)[0].reasoning == thought


def test_an_inkling_call_that_is_no_object_is_text():
    assert parse('save<|content_invoke_tool_json|>{"oops', "inkling", tools=TOOLS).content == '{"oops'


@families(may_quote_calls)
def test_reasoning_streams_again_once_markup_proves_only_quoted(syntax):
    speller, thought = Speller(syntax.tokens.split()), f"Perhaps{syntax.calls([TIDE])} or not"
    ids = speller.encode(unclosed_thought(syntax, thought))
    events = ChoiceState(syntax.format, speller.vocabulary(), syntax.prefill, FREE).feed(ids)
    assert events == [Reasoning(thought)]


@families()
def test_an_empty_name_is_no_call(syntax):
    whole, _ = read(syntax, turn(syntax, calls=[("", {"text": "kept"}), TIDE]), FREE)
    assert calls_of(whole) == [TIDE] and "kept" in whole.content


@families()
def test_an_unknown_tool_is_a_call_except_in_bare_json(syntax):
    whole, state = read(syntax, turn(syntax, calls=[("other", {})]), FREE)
    is_call = syntax.name != "llama-3.1" and "bare" not in syntax.name
    assert (calls_of(whole), "unknown_tool" in rules_of(state)) == ([("other", {})] * is_call, is_call)


@families(flat_and_thinking)
def test_only_the_first_thought_is_reasoning(syntax):
    content = f"Write {syntax.format.thought_opener}x{syntax.format.thought_closer}."
    assert read(syntax, turn(syntax, content), FREE)[0].content == content


@families(lambda syntax: syntax.thought and syntax.tokens)
def test_a_spelled_closer_counts_only_under_an_active_grammar(syntax):
    speller, closer = Speller(syntax.tokens.split()), syntax.format.thought_closer
    before, _, after = turn(syntax, calls=[TIDE]).partition(closer)
    spelled = [*speller.encode(before), *closer.encode()]

    def parsed(ids, spec, defers=False):
        state = ChoiceState(syntax.format, speller.vocabulary(), syntax.prefill, spec)
        state.engine_defers = defers
        whole = collect(play(state, ids))
        return closer in whole.reasoning, calls_of(whole)

    assert parsed(spelled + speller.encode(closer + after), FREE) == (True, [TIDE])
    assert parsed(spelled + speller.encode(closer + after), FORCED, defers=True) == (True, [TIDE])
    assert parsed(spelled + list(after.encode()), FORCED) == (False, [TIDE])


@families()
def test_arguments_arrive_before_the_call_closes(syntax):
    speller, text = (
        Speller(syntax.tokens.split()),
        turn(syntax, calls=[("save", {"text": "half a sentence"})]),
    )
    ids = speller.encode(text[: text.index("tence")])
    state = ChoiceState(syntax.format, speller.vocabulary(), syntax.prefill, FREE)
    events = state.feed(ids)
    streamed = "".join(event.text for event in events if isinstance(event, Arguments))
    whole = collect(events + state.finish(cut=True))
    assert whole.finish_reason == "length" and CallEnd(0) not in events
    if syntax.name == "muse-glimmer":
        assert (whole.calls, whole.content) == ([], text[text.index("<atem:invoke") : text.index("tence")])
    else:
        assert streamed.endswith('"half a sen')
        assert [(call.arguments, call.complete) for call in whole.calls] == [(streamed, False)]


def test_a_long_container_streams_too():
    syntax, rows = BY_NAME["qwen3.5"], [{"old": "a", "new": "b"}] * 20
    tools = (Tool("edit", {"properties": {"rows": {"type": "array"}}}),)
    text = turn(syntax, calls=[("edit", {"rows": rows})])
    speller = Speller(syntax.tokens.split())
    state = ChoiceState(syntax.format, speller.vocabulary(), syntax.prefill, OutputSpec(tools))
    early = collect(state.feed(speller.encode(text[: text.index("}]")])))
    assert early.calls[0].arguments == json.dumps({"rows": rows})[:-3]


@families()
def test_any_one_missing_closer_swallows_nothing(syntax):
    table, later = syntax.format.calls, "" if syntax.format.wrapper else "Done."
    text = turn(syntax, calls=[TIDE, SAVE]).removesuffix("<|end_message|>") + then_text(syntax, later)
    closers = [closer.strip() for closer in (*table.close[:1], table.section_close)]
    if table.body == "xml":
        closers += [f"{syntax.value_closer}{key}>" for key in ("port", "rise", "text")]
    else:
        closers.append("\n" * (table.body == "qwen-xml") + syntax.value_closer)
    closers.append(syntax.format.thought_closer if syntax.next_message or syntax.name == "kimi-k3" else "")
    for closer in filter(None, closers):
        for at in (at for at in range(len(text)) if text.startswith(closer, at)):
            if closer == '<|"|>' and not text[:at].endswith("rope"):
                continue  # a quote that is missing before another string cannot be told from that one's
            whole, _ = read(syntax, text[:at] + text[at + len(closer) :], FREE)
            assert (calls_of(whole), whole.content.strip()) == ([TIDE, SAVE], later), (closer, at)


@families(lambda syntax: syntax.parallel and syntax.format.calls.close)
def test_a_call_without_arguments_survives_a_missing_closer(syntax):
    for calls in ([("save", {})], [("save", {}), TIDE], [TIDE, ("save", {})]):
        whole, _ = read(
            syntax, turn(syntax, calls=calls).replace(syntax.format.calls.close[0].strip(), ""), FREE
        )
        assert (calls_of(whole), whole.content.strip()) == (calls, "")


def test_a_glm_name_at_the_end_is_no_call_if_it_is_cut_or_unknown():
    for text, cut in (("<tool_call>save", True), ("See <tool_call>this", False), ("<tool_call>", False)):
        whole = parse(text, "glm-5.3", tools=TOOLS, cut=cut)
        assert (whole.content, whole.calls) == (text, [])


@families(
    lambda syntax: (
        built_in(syntax)
        and syntax.format.calls.section_open
        and syntax.format.calls.body in ("json", "qwen-xml")
    )
)
def test_a_call_of_an_offered_tool_survives_a_missing_section_opener(syntax):
    table = syntax.format.calls

    def without_openers(calls):
        return read(syntax, turn(syntax, "Looking.", calls).replace(table.section_open, "") + "\nDone.", FREE)

    whole, state = without_openers([TIDE, ("save", {})])
    assert (calls_of(whole), whole.content.split()) == ([TIDE, ("save", {})], ["Looking.", "Done."])
    assert rules_of(state).count("opener_recovered") == 1 + table.section_per_call
    whole, _ = without_openers([("other", {})])
    assert not whole.calls and syntax.calls([("other", {})]).replace(table.section_open, "") in whole.content


@pytest.mark.parametrize(
    "other", [s for s in SYNTAXES if s.name not in ("llama-3.1", "hunyuan-a13b")], ids=name_of
)
def test_json_in_another_familys_markup_is_no_bare_call(other):
    whole, _ = read(BY_NAME["llama-3.1"], other.calls([TIDE]), FREE)
    assert (whole.content, whole.calls) == (other.calls([TIDE]), [])


@families(lambda syntax: not syntax.value_closer and not syntax.next_message and syntax.parallel)
def test_a_forgotten_quote_does_not_swallow_the_next_call(syntax):
    whole, _ = read(
        syntax, turn(syntax, calls=[SAVE, TIDE]).replace('rope"', "rope").replace("rope'", "rope"), FREE
    )
    assert whole.calls[0].arguments.startswith(
        '{"text": "rope' + "}" * (syntax.format.calls.body != "python")
    )
    assert json.loads(whole.calls[1].arguments) == TIDE[1]


@families(lambda syntax: syntax.format.arguments)
def test_under_a_grammar_a_value_ends_only_at_its_own_closer(syntax):
    text = turn(syntax, calls=[SAVE, ("save", {"text": "twine"})]).replace(syntax.value_closer, "", 1)
    [(_, arguments)] = calls_of(read(syntax, text, FORCED)[0])
    assert arguments["text"].startswith("rope") and arguments["text"].endswith("twine")


@families(lambda syntax: built_in(syntax) and syntax.format.arguments)
def test_under_a_grammar_a_json_value_may_hold_the_closer(syntax):
    spec = OutputSpec((Tool("f", {"properties": {"rows": {"type": "array"}}}),), "required")
    call = ("f", {"rows": [syntax.value_closer]})
    assert calls_of(read(syntax, turn(syntax, calls=[call]), spec)[0]) == [call]


@families()
def test_a_demand_that_the_model_ends_before_is_unmet(syntax):
    for spec in (FORCED, OutputSpec(response_schema={"type": "object"})):
        for text in (turn(syntax, "Sure."), unclosed_thought(syntax, "Hm")):
            assert read(syntax, text, spec)[0].finish_reason == "unmet"
            assert read(syntax, text, spec, cut=True)[0].finish_reason == "length"


@families()
def test_under_a_response_schema_markup_in_the_json_is_text(syntax):
    answer = json.dumps([syntax.calls([TIDE]), *syntax.format.markers, {"name": "save"}], ensure_ascii=False)
    whole, _ = read(syntax, turn(syntax, answer), OutputSpec(TOOLS, response_schema={"type": "array"}))
    assert (whole.content, whole.calls, whole.finish_reason) == (answer, [], "stop")


@families()
def test_stop_strings_match_only_in_content(syntax):
    whole, _ = read(
        syntax, turn(syntax, "Looking.", [TIDE]), OutputSpec(TOOLS, stop=("see", "Ostby", "<", "\n"))
    )
    assert (whole.content, calls_of(whole), whole.stop_string) == ("Looking.", [TIDE], None)
    whole, state = read(syntax, turn(syntax, "row ===-end more", [TIDE]), OutputSpec(TOOLS, stop=("==-end",)))
    assert (whole.content, whole.calls, whole.finish_reason, state.finished) == ("row =", [], "stop", True)


@pytest.mark.parametrize(
    ("schema", "written", "arguments"),
    [
        (STRING, ' {"a": 1} ', '" {\\"a\\": 1} "'),
        ({"type": ["string", "null"]}, "12", '"12"'),
        ({"type": ["string", "null"]}, "None", "null"),
        ({"type": ["string", "integer"]}, "4.5", '"4.5"'),
        ({"type": "number"}, " 1.50 ", "1.50"),
        ({"type": "integer"}, "9" * 5000, "9" * 5000),
        ({"type": "integer"}, "three", '"three"'),
        ({"type": "boolean"}, "\nFalse\n", "false"),
        ({"type": "array"}, "[1, 2", '"[1, 2"'),
        ({"type": "array"}, "[NaN]", '"[NaN]"'),
        ({"enum": ["1", 2]}, "1", '"1"'),
        ({"const": "7"}, "7", '"7"'),
        ({"allOf": [{"$ref": "#/$defs/Code"}]}, "7", '"7"'),
        ({"oneOf": [{"$ref": "#/properties/a"}, STRING]}, "7", '"7"'),
        ({"type": "string", "nullable": True}, "null", "null"),
        ({"$ref": "#/nowhere"}, "7", "7"),
        ({}, '"quoted"', '"\\"quoted\\""'),
        ({}, "007", '"007"'),
        ({}, "[1]", "[1]"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_schema_types_a_value(schema, written, arguments):
    tool = Tool("f", {"properties": {"a": schema}, "$defs": {"Code": STRING}})
    whole = parse(BY_NAME["glm-5.3"].calls([("f", {"a": written})]), "glm-5.3", tools=[tool])
    assert whole.calls[0].arguments == f'{{"a": {arguments}}}'


@pytest.mark.parametrize(
    "parameters",
    [
        {"additionalProperties": STRING},
        {"type": "dict", "properties": {"a": STRING}},
        {"patternProperties": {"^a": STRING}},
        {"$ref": "#/$defs/All", "$defs": {"All": {"properties": {"a": STRING}}}},
        {"allOf": [{"properties": {"b": {}}}, {"properties": {"a": STRING}}]},
        {"anyOf": [{"properties": {"b": {}}}, {"properties": {"a": STRING}}]},
    ],
)
def test_the_type_may_be_stated_around_the_property(parameters):
    whole = parse(BY_NAME["glm-5.3"].calls([("f", {"a": 7})]), "glm-5.3", tools=[Tool("f", parameters)])
    assert calls_of(whole) == [("f", {"a": "7"})]


@pytest.mark.parametrize(
    ("name", "text", "content", "calls"),
    [
        ("qwen3", '<tool_call>{"arguments": {"text": "rope"}, "name": "save"}</tool_call>', "", [SAVE]),
        (
            "qwen3",
            '<tool_call>{"name": "save", "arguments": "{\\"text\\": \\"rope\\"}"}</tool_call>',
            "",
            [SAVE],
        ),
        ("qwen3", '<tool_call>{"name": "save"}</tool_call>', "", [("save", {})]),
        ("qwen3", '<tool_call>{"name": "save", "arguments": {"text": "rope"}\n</tool_call>', "", [SAVE]),
        ("qwen3", '<tool_call>{"a": 1}</tool_call>', '<tool_call>{"a": 1}</tool_call>', []),
        ("qwen3.5", "Use <tool_call> and <function=save>.", "Use <tool_call> and <function=save>.", []),
        ("llama-3.1", '{"like": {"name": "save", "parameters": {}}}', None, []),
        ("llama-3.1", '{"name": "save", "floor": 2}', None, []),
        ("llama-3.1", '{"name": "save", "parameters": {}}; {"name": "save"}', "", [("save", {})] * 2),
        ("gpt-oss", '<|channel|>final to=functions.save<|message|>{"text": "rope"}', "", [SAVE]),
        ("gpt-oss", " to=functions.save.save<|channel|>analysis<|message|>{}", "", [("save", {})]),
        ("gpt-oss", " to=functions.x.save<|channel|>commentary<|message|>{}", "", [("x.save", {})]),
        ("gpt-oss", "<|channel|>analysis<|message|>Hm.<|channel|>commentary<|message|>Hi.", "Hi.", []),
        ("muse-spark", " to=be or not", " to=be or not", []),
        ("inkling", "save the boats", "save the boats", []),
        (
            "kimi-k3",
            '<|open|>tools<|sep|><|open|>call tool="save" index="1"<|sep|><|open|>json type="object"<|sep|>'
            '{"text": "rope"}<|close|>json<|sep|><|close|>call<|sep|><|close|>tools<|sep|>',
            "",
            [SAVE],
        ),
    ],
)
def test_output_that_strays_from_the_template(name, text, content, calls):
    whole = parse(text, name, tools=TOOLS)
    assert (whole.content, calls_of(whole)) == (text if content is None else content, calls)


@families(lambda syntax: syntax.next_message)
def test_a_cut_header_leaks_no_marker(syntax):
    speller = Speller(syntax.tokens.split())
    thought, ids = syntax.thought.format("Hm."), speller.encode(syntax.turn("Hm.", "@"))
    for end in range(len(speller.encode(thought)), ids.index(ord("@"))):
        state = ChoiceState(syntax.format, speller.vocabulary(), syntax.prefill, FREE)
        whole = collect(play(state, ids[:end], cut=True))
        assert (whole.reasoning, whole.content) == ("Hm.", "")


def test_call_ids_keep_their_shape():
    kimi, mistral = BY_NAME["kimi-k2"], BY_NAME["mistral-small-3.2"]
    whole, _ = read(kimi, kimi.calls([TIDE, SAVE]), OutputSpec(TOOLS, earlier_calls=3))
    assert [call.id for call in whole.calls] == ["functions.get_tide:3", "functions.save:4"]
    whole, _ = read(mistral, mistral.calls([TIDE]) * 2 + "[TOOL_CALLS]save[ARGS]{}", FREE)
    ids = [call.id for call in whole.calls]
    assert ids[0] == "abcdefgh0" and len(set(ids)) == 3
    assert all(len(id) == 9 and id.isalnum() for id in ids)


def test_decisions_are_bounded_and_keep_the_ending():
    _, state = read(BY_NAME["qwen3"], "x</think>" * 2000, FORCED)
    assert len(state.decisions) < 320 and state.decisions[-1].rule == "constraint_unmet"


@pytest.mark.parametrize(
    ("text", "looks_like_json"),
    [
        ("true", True),
        ("  None  ", True),
        ("-12.5e3", True),
        ('{"a": [1, 2], "b": "three four"}', True),
        ("true enough", False),
        ("12 ropes", False),
        ("[sic] rope", False),
    ],
)
def test_a_string_that_looks_like_json_is_noted(text, looks_like_json):
    syntax = BY_NAME["qwen3.5"]
    answer, state = read(syntax, turn(syntax, calls=[("save", {"text": text})]), FREE)
    assert json.loads(answer.calls[0].arguments) == {"text": text}
    assert any(decision.rule == "value_kept_as_string" for decision in state.decisions) == looks_like_json

"""What is particular to lists of calls, Python's literals, CDATA, nested XML and markers around an answer."""

import ast
import json
from random import Random

import pytest

from support.random_schemas import random_text
from support.syntaxes import BY_NAME
from support.vocabularies import Speller, read
from thinkrelay.parsers import (
    ChoiceState,
    OutputSpec,
    Tool,
    collect,
    format_from_dict,
    parse,
    reasoning_prefill,
)

STRING = {"type": "string"}
ROWS = {"type": "array", "items": {"type": "object", "properties": {"id": STRING, "n": {"type": "integer"}}}}
TOOLS = (Tool("f", {"properties": {"a": STRING, "rows": ROWS, "use": STRING}}), Tool("g"))
G = '{"name": "g", "arguments": {}}'


def outcome(name, text):
    whole, _ = read(BY_NAME[name], text, OutputSpec(TOOLS))
    return whole.content, [{call.name: json.loads(call.arguments)} for call in whole.calls]


@pytest.mark.parametrize(
    ("name", "text", "content", "calls"),
    [
        ("array", f"%do! [\n{G} ,{G},\n]\n%did!", "", [{"g": {}}] * 2),
        ("array", f"%do!{G}%did!", "", [{"g": {}}]),
        ("array", f"%do![{G}] See [1], {G}", f" See [1], {G}", [{"g": {}}]),
        ("array", f"Write %do![ and then {G}]", None, []),
        ("array", "%do![]%did!", None, []),
        ("array-id-last", '%do![{"ref": 1, "fn": {"in": {"a": "x"}, "name": "f"}}]', "", [{"f": {"a": "x"}}]),
        ("name-as-key", f'%do![{G}, {{"h": {{}}}}]', "", [{"g": {}}, {"h": {}}]),
        ("name-as-key", '%plan!Hm.%do![{"g": {}}]', "", [{"g": {}}]),
        ("bare-array", 'See [1], [{"name": "Ann"}] and ' + G, None, []),
        ("python", "%do![f( a = 'x' , ), g( )]%did!", "", [{"f": {"a": "x"}}, {"g": {}}]),
        ("python", '%do![g(a="""x\n"y" z""", "b c"=1)]', "", [{"g": {"a": 'x\n"y" z', "b c": 1}}]),
        ("python", "%do![g(a=(1, 2,), b={1: null}, c=low)]",
         "", [{"g": {"a": [1, 2], "b": {"1": None}, "c": "low"}}]),
        ("python", r"%do![f(a='\d\x41\U0001f9ed\'')]", "", [{"f": {"a": "\\dA🧭'"}}]),
        ("python", '%do![f(a="say "hi" now")]', "", [{"f": {"a": 'say "hi" now'}}]),
        ("python", "%do![f(a='x']%did!", "", [{"f": {"a": "x"}}]),
        ("python", "%do![f('x')]%did!", None, []),
        ("python-bare-list", "[max(key=len), 2] or [h(a='[g()]')] or g()", None, []),
        ("python-bare", "Call g() so:\ng()", "Call g() so:", [{"g": {}}]),
        ("printed", "«run f»«set rows»[sic] x«done»«over»", "", [{"f": {"rows": "[sic] x"}}]),
        ("printed", '«run f»«set a»[\'x\']«done»«set rows»[{"n": null}]«done»«over»',
         "", [{"f": {"a": "['x']", "rows": [{"n": None}]}}]),
        ("cdata", "«run g»«set a»<![CDATA[7]]>«done»«over»", "", [{"g": {"a": "7"}}]),
        ("cdata", "«run f»«set rows»<![CDATA[[]]]>«done»«over»", "", [{"f": {"rows": []}}]),
        ("cdata", "«run f»«set a»<![CDATA[«done»]]]]><![CDATA[>]]>«done»«over»",
         "", [{"f": {"a": "«done»]]>"}}]),
        ("cdata", "«run f»«set a»<![CDATA[x«done»«set use»y«done»«over»",
         "", [{"f": {"a": "x", "use": "y"}}]),
        ("cdata", "«run f»«set a»<![CDATA[x]]>«set use»y«done»«over»", "", [{"f": {"a": "x", "use": "y"}}]),
        ("nested-lines", '~<uses>~<use tool="f">~<use>~<a>1~</a>~</use>~</use>',
         "", [{"f": {"use": "~<a>1~</a>"}}]),
        ("nested-lines", '~<uses>~<use tool="g">~<x>~<li>1~</li>~</x>~</use>', "", [{"g": {"x": [1]}}]),
        ("nested-lines", '~<uses>~<use tool="f">~<rows>~<li>~<id>7~</id>~<a>x~</a>~</use>',
         "", [{"f": {"rows": [{"id": "7", "a": "x"}]}}]),
        ("array-id-first", "(say)Use (say) and (said) so.(said)\n", "Use (say) and (said) so.", []),
        ("array-id-first", "It ends in (said)", None, []),
        ("array-id-first", '(say)Hm.(said)%do![{"fn": "g", "with": {}}]', "Hm.", [{"g": {}}]),
        ("no-recipient", "(text)(call)c(of)g(with){}(made)", "(call)c(of)g(with){}(made)", []),
    ],
)  # fmt: skip
def test_output_that_strays_from_the_template(name, text, content, calls):
    assert outcome(name, text) == (text if content is None else content, calls)


def test_a_python_string_reads_as_python_reads_it():
    random = Random(8)
    for _ in range(100):
        value = random_text(random) + "".join(random.choices("'\"\\\x07\x7f\xa0\u2028\U000e0001x", k=4))
        literal = random.choice([repr, ascii])(value)
        assert outcome("python", f"%do![f(a={literal})]") == ("", [{"f": {"a": ast.literal_eval(literal)}}])


@pytest.mark.parametrize("text", ["f(a='half", "f(a=12", "f(a=", "f(a='x', 2)]"])
def test_a_python_call_that_is_unfinished_or_broken_is_no_valid_json(text):
    [call] = parse("%do![" + text, BY_NAME["python"].format, tools=TOOLS).calls
    with pytest.raises(ValueError):
        json.loads(call.arguments)


@pytest.mark.parametrize("name", ["python", "printed", "nested", "array-id-last"])
def test_a_long_container_streams(name):
    syntax, rows = BY_NAME[name], [{"id": "it's", "n": 1}] * 20 + [{"id": "last one"}]
    text, speller = syntax.calls([("f", {"rows": rows})]), Speller()
    state = ChoiceState(syntax.format, speller.vocabulary(), syntax.prefill, OutputSpec(TOOLS))
    early, _, late = text.partition(" one")
    events = [event for id in speller.encode(early) for event in state.feed([id])]
    assert collect(events).calls[0].arguments == json.dumps({"rows": rows}).partition(" one")[0]
    events += state.feed(speller.encode(" one" + late))
    assert json.loads(collect(events).calls[0].arguments) == {"rows": rows}


def test_a_turn_that_ends_inside_an_element_leaves_its_call_unfinished_and_loses_nothing():
    whole = parse('~<uses>~<use tool="f">stray~<a>half', BY_NAME["nested-lines"].format, tools=TOOLS)
    assert (whole.content, whole.calls[0].arguments, whole.calls[0].complete) == (
        "stray",
        '{"a": "half',
        False,
    )


def test_no_depth_of_xml_exhausts_the_stack():
    text = '~<uses>~<use tool="g">' + "~<x>" * 3000 + "1" + "~</x>" * 3000 + "~</use>"
    [call] = parse(text, BY_NAME["nested-lines"].format, tools=TOOLS).calls
    assert call.arguments == '{"x": ' * 3000 + "1" + "}" * 3000


@pytest.mark.parametrize(
    ("tail", "continued", "output", "content"),
    [
        ("=reply=", False, "\nBot: Noon.\n=end=", "Noon."),
        ("%act!=reply=\nBot: It", True, "Bot: s.\n=end=", "Bot: s."),
        ("%plan!", False, "Say =reply= first.%act!Noon.", "Noon."),
    ],
)
def test_the_prompt_may_open_the_answer(tail, continued, output, content):
    format = BY_NAME["python-each"].format
    prefill = reasoning_prefill(format, tail, thinks=True, continued=continued)
    assert parse(output, format, prefill).content == content


def test_a_name_may_hold_the_first_letter_of_the_words_that_follow_it():
    format = format_from_dict({"name": "words", "calls": {"body": "json", "open": "Action: {name}\nInput:"}})
    assert [call.name for call in parse("Action: getId\nInput: {}", format, tools=TOOLS).calls] == ["getId"]

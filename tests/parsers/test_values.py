"""A value arrives as it was written, or visibly broken, whichever quotes the model chose."""

import json
from random import Random

import pytest

from support.syntaxes import BY_NAME, EVERY_SYNTAX, as_json, name_of
from support.vocabularies import Speller, play, read
from thinkrelay.parsers import Arguments, ChoiceState, OutputSpec, Tool, collect

STRING = {"type": "string"}
KEYS = {"command": STRING, "note": STRING, "args": {"type": "array"}, "env": {"type": "object"}}
FREE = OutputSpec((Tool("run", {"properties": KEYS}), Tool("stop")))
BROKEN = None
# `Q` stands for the quote that the string is written in.
AWKWARD = [
    "echo watered, next: moss",
    "ls -l, note: x",
    "f(x, note=1)",
    "echo Qa, bQ",
    "echo QaQ, QbQ",
    "print(len(input(Q?Q)))",
    "print(QaQ, end=QQ)",
    "print(QaQ, note=QbQ)",
    "log({k: QaQ, note: QbQ})",
    "x = d[QkQ]",
    "[f(QaQ)]",
    "g(f(QaQ), h(QbQ))",
    "{QaQ: QbQ, QcQ: [QdQ]}",
    "awk Q{print $1}Q",
    "cut -dQ,Q -f1",
    "tr Q Q Q_Q",
    "Q, Q.join(x)",
    "grep Q)Q f",
    "echo Q}Q",
    "print(QaQ)\nprint(QbQ)",
    "it's",
    "a]) }",
]


def values_of(whole):
    """Each call's arguments, or BROKEN."""
    found = []
    for call in whole.calls:
        try:
            found.append(json.loads(call.arguments))
        except ValueError:
            found.append(BROKEN)
    return found


def answer(name, text, cut=False):
    syntax = BY_NAME[name]
    return read(syntax, syntax.turn() * bool(syntax.tail) + text, FREE, cut)[0]


def in_call(name, arguments):
    """A call of `run` whose arguments, without their outer brackets, are written as given."""
    syntax = BY_NAME[name]
    if syntax.format.calls.body == "python":
        return syntax.calls([("run", {})]).replace("run()", f"run({arguments})")
    return syntax.calls([("run", {})]).replace("{}", "{" + arguments + "}")


def unescaped(value, quote, key_as):
    if isinstance(value, dict):
        return (
            "{" + ", ".join(key_as(key) + unescaped(item, quote, key_as) for key, item in value.items()) + "}"
        )
    if isinstance(value, list):
        return "[" + ", ".join(unescaped(item, quote, key_as) for item in value) + "]"
    return quote + value + quote


@pytest.mark.parametrize("quote", "'\"")
@pytest.mark.parametrize("name", ["gemma-4", "lfm2", "python-lines", "python-bare-list", "python-each"])
def test_unescaped_strings_arrive_as_written_or_broken(name, quote):
    random, syntax, arrived = Random(9), BY_NAME[name], 0
    is_python = syntax.format.calls.body == "python"

    def string(pool=AWKWARD):
        return "do " + " && ".join(random.sample(pool, random.randint(1, 2))).replace("Q", quote)

    entries = [
        text for text in AWKWARD if text not in ("cut -dQ,Q -f1", "Q, Q.join(x)")
    ]  # Each is two entries.

    def key_as(key):
        return f"{quote}{key}{quote}: " if is_python else f"{key}:"

    for _ in range(150):
        given = {
            "command": string(),
            "note": string(),
            "args": [string(entries), "x"],
            "env": {"A": string()},
        }
        given = dict(random.sample(list(given.items()), random.randint(1, 2)))
        written = (f"{key}{':='[is_python]}{unescaped(value, quote, key_as)}" for key, value in given.items())
        text = syntax.turn() * bool(syntax.tail) + in_call(name, ", ".join(written))
        speller = Speller(syntax.tokens.split())
        ids = speller.encode(text, random)
        whole = collect(play(ChoiceState(syntax.format, speller.vocabulary(), syntax.prefill, FREE), ids))
        values = values_of(whole)
        assert values == values_of(read(syntax, text, FREE)[0]), text
        assert values in ([given], [BROKEN]), text
        arrived += values == [given]
    assert arrived > 110


@pytest.mark.parametrize("name", ["gemma-4", "lfm2", "python-bare", "qwen3", "kimi-k2"])
def test_escaped_strings_always_arrive(name):
    random, body = Random(10), BY_NAME[name].format.calls.body
    key_as = {"python": "{}=", "dialect": random.choice(["{}:", '"{}": '])}.get(body, '"{}": ').format
    for _ in range(100):
        spell = random.choice([as_json, repr]) if body in ("python", "dialect") else as_json
        one, two, three = (text.replace("Q", random.choice("'\"\\")) for text in random.sample(AWKWARD, 3))
        given = {"command": one, "args": [two, {three: [one], two: 1}], "other": three}
        written = ", ".join(key_as(key) + spell(value) for key, value in given.items())
        assert values_of(answer(name, in_call(name, written))) == [given], written


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("gemma-4", 'command:"echo a, next: b"', {"command": "echo a, next: b"}),
        ("gemma-4", "env:{a:['x, y: }','7']}", {"env": {"a": ["x, y: }", "7"]}}),
        ("gemma-4", 'command:"echo "a", next: b"', {"command": 'echo "a", next: b'}),
        ("gemma-4", 'command:"a, b<|"|>,note:<|"|>"c"<|"|>', {"command": "a, b", "note": '"c"'}),
        ("gemma-4", "command:it's,note:b", {"command": "it's", "note": "b"}),
        ("gemma-4", 'command:<|"|>echo a"', BROKEN),
        ("gemma-4", "command:echo a, next: b", BROKEN),
        ("gemma-4", "command:“echo a, note: b”", BROKEN),
        ("lfm2", "command='f(input('?'))) && ls'", {"command": "f(input('?'))) && ls"}),
        ("lfm2", "command='print('a', end='')', note='b'", {"command": "print('a', end='')", "note": "b"}),
        ("lfm2", "command='O'Brien', note='don't go'", {"command": "O'Brien", "note": "don't go"}),
        ("lfm2", r"command='s/\//x/'", {"command": r"s/\//x/"}),
        ("lfm2", "command='ls", {"command": "ls"}),
        ("lfm2", "note='<|tool_call_start|>[run(command='ls')]<|tool_call_end|> is one'",
         {"note": "<|tool_call_start|>[run(command='ls')]<|tool_call_end|> is one"}),
        ("lfm2", "command='f('a', note='b')'", BROKEN),
        ("lfm2", "command='ls, note='b'", BROKEN),
        ("lfm2", "command='ls' note='b'", BROKEN),
        ("lfm2", "command='ls', 2, note='b'", BROKEN),
        ("lfm2", "command='ls' + 'x'", BROKEN),
        ("lfm2", "command=('ls')", BROKEN),
        ("lfm2", "args={'a', 'b: c'}, env={'k': {1}, 'e': set(), 'd': {}, 't': {(1, 2)}}",
         {"args": ["a", "b: c"], "env": {"k": [1], "e": [], "d": {}, "t": [[1, 2]]}}),
        ("qwen3", '"command": "echo "}" done"', BROKEN),
        ("kimi-k2", '"command": "echo "}" done"', BROKEN),
        ("mistral-small-3.2", '"command": "echo "}" done"', BROKEN),
    ],
)  # fmt: skip
def test_quotes_of_any_kind(name, arguments, expected):
    whole = answer(name, in_call(name, arguments))
    assert (values_of(whole), whole.content) == ([expected], "")


def test_a_set_in_a_tagged_value_is_an_array():
    whole = answer("printed", "«run run»«set args»{'a', 'b'}«done»«set note»{'a'}«done»«over»")
    assert values_of(whole) == [{"args": ["a", "b"], "note": "{'a'}"}]


@pytest.mark.parametrize("name", ["qwen3.5", "glm-5.3", "printed"])
def test_text_after_a_long_container_does_not_become_another_argument(name):
    text = BY_NAME[name].calls([("run", {"args": as_json([1] * 60) + ', "env": {}'})])
    assert values_of(answer(name, text)) == [BROKEN]


def test_arguments_in_one_element_are_whole_or_broken_wherever_they_are_cut():
    text = '<|open|>tools<|sep|><|open|>call tool="run" index="1"<|sep|>'
    text += '<|open|>json type="object"<|sep|>{"n": 1}'
    for end, expected in ((-1, (BROKEN, False)), (None, ({"n": 1}, True))):
        whole = answer("kimi-k3", text[:end], cut=True)
        assert (*values_of(whole), whole.calls[0].complete) == expected


def test_text_after_a_list_of_calls_does_not_reopen_its_string():
    whole = answer("python-bare-list", "[run(command='ls')] I've run 'ls', so wait.")
    assert (values_of(whole), whole.content) == ([{"command": "ls"}], " I've run 'ls', so wait.")


@pytest.mark.parametrize("syntax", EVERY_SYNTAX, ids=name_of)
def test_a_cut_call_is_valid_json_only_if_its_arguments_are_whole(syntax):
    given = {"args": [1, {"a": "}"}], "command": "echo \"a\"} 'b')]", "other": "[1]} x"}
    text = syntax.turn("Hm." * bool(syntax.thought), "", [("run", given)])
    for end in range(text.index("run"), len(text)):
        whole, _ = read(syntax, text[:end], FREE, cut=True)
        assert values_of(whole) == [given if call.complete else BROKEN for call in whole.calls], text[:end]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("python-bare-list", "[run(command='x = [f('a')]"),
        ("python-bare", "run(command='print('a')"),
        ("gemma-4", '<|tool_call>call:run{command:"echo {"a"}'),
        ("qwen3", '<tool_call>\n{"name": "run", "arguments": null'),
        ("mistral-small-3.2", "[TOOL_CALLS]run[ARGS]12"),
    ],
)
def test_a_cut_after_what_looks_like_the_end_leaves_the_call_unfinished(name, text):
    whole = answer(name, text, cut=True)
    assert (values_of(whole), whole.calls[0].complete) == ([BROKEN], False)


@pytest.mark.parametrize("syntax", EVERY_SYNTAX, ids=name_of)
def test_a_lone_arguments_key_is_taken_off_unless_the_tool_may_have_it(syntax):
    tools = (
        *FREE.tools,
        Tool("own", {"properties": {"arguments": {"type": "object", "properties": KEYS}}}),
        Tool("free", {"additionalProperties": {"type": "object", "properties": KEYS}}),
    )
    for given in ({"command": "007"}, {"command": "echo } " * 60 + "end"}):
        wrapped = {"arguments": given}
        for name, expected in (("run", given), ("own", wrapped), ("free", wrapped)):
            whole, state = read(syntax, syntax.turn("", "", [(name, wrapped)]), OutputSpec(tools))
            assert values_of(whole) == [expected]
            assert any(one.rule == "arguments_unwrapped" for one in state.decisions) == (name == "run")
        beside = {"arguments": given, "note": "b"}
        whole, _ = read(syntax, syntax.turn("", "", [("run", beside)]), FREE)
        assert values_of(whole) == [beside if len(given["command"]) < 100 else BROKEN]


@pytest.mark.parametrize("name", ["qwen3", "qwen3.5", "gemma-4", "lfm2", "nested", "gpt-oss"])
def test_wrapped_arguments_stream_and_never_look_whole_when_cut(name):
    syntax, given = BY_NAME[name], {"command": "echo } " * 60 + "end"}
    text, speller = syntax.turn("", "", [("run", {"arguments": given})]), Speller()
    state = ChoiceState(syntax.format, speller.vocabulary(), syntax.prefill, FREE)
    events = state.feed(speller.encode(text[: text.index("} end") + 4]))
    assert "".join(event.text for event in events if isinstance(event, Arguments)) == as_json(given)[:-3]
    for end in range(text.index("} end"), len(text)):
        whole, _ = read(syntax, text[:end], FREE, cut=True)
        assert values_of(whole) == [given if whole.calls[0].complete else BROKEN], text[:end]


def test_wrapped_arguments_may_be_written_as_a_string():
    whole = answer("qwen3", in_call("qwen3", '"arguments": ' + as_json('{"command": "ls"}')))
    assert values_of(whole) == [{"command": "ls"}]

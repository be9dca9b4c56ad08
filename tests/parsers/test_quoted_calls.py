"""A call that the model only shows is text, and no real call is lost to a quote."""

import json
from dataclasses import replace
from random import Random

import pytest

from support.random_schemas import random_parameters, random_value
from support.syntaxes import BY_NAME, EVERY_SYNTAX, name_of
from support.vocabularies import Speller, play, read
from thinkrelay.parsers import (
    SUSPICIOUS,
    ChoiceState,
    Content,
    OutputSpec,
    Tool,
    collect,
    format_from_dict,
    parse,
)

STRING = {"type": "string"}
TOOLS = (Tool("run", {"properties": {"command": STRING}}), Tool("save", {"properties": {"text": STRING}}))
FREE = OutputSpec(TOOLS)
RUN, SAVE = ("run", {"command": "make clean"}), ("save", {"text": "rope"})


def families(keep=lambda syntax: True):
    return pytest.mark.parametrize("syntax", list(filter(keep, EVERY_SYNTAX)), ids=name_of)


def flat(syntax):
    return not syntax.next_message


def ends_its_calls(syntax):
    """Where not even a bracket ends the calls, a string may run on into the next one."""
    return syntax.name != "python-bare"


def calls_of(whole):
    return [(call.name, json.loads(call.arguments)) for call in whole.calls]


def rules_of(state):
    return [decision.rule for decision in state.decisions]


def turn(syntax, content="", calls=()):
    return syntax.turn("Let me see." * bool(syntax.thought), content, calls)


def markup(syntax, calls):
    """As it would stand in a turn, with the markers around its message where it has one."""
    if run := syntax.format.messages:
        return run.start + syntax.calls(calls) + run.ends[0]
    return syntax.calls(calls).strip()


def in_any_chunks(syntax, text, spec, random, cut=False):
    """The answer, which is the same for three ways to split the text."""
    speller, answers = Speller(syntax.tokens.split()), []
    spellings = [speller.encode(text), speller.encode(text, random), speller.encode(text, random)]
    for ids, size in zip(spellings, (1, 1, 5), strict=True):
        state = ChoiceState(syntax.format, speller.vocabulary(), syntax.prefill, spec)
        whole = collect(play(state, ids, size, cut))
        calls = [(call.name, call.arguments) for call in whole.calls]
        answers.append((whole.reasoning, whole.content, calls, whole.finish_reason))
    assert answers[0] == answers[1] == answers[2], text
    return whole


def each_line(prefix):
    return lambda text: "".join(prefix + line for line in text.splitlines(keepends=True))


QUOTES = [
    "Like this:\n\n```\n{}\n```\n\nI have not run it.".format,
    "Like this:\n```xml\n{}\n```".format,
    "```\n{}\n```\nThat is how.".format,
    "Like this:\n~~~\n{}\n~~~~\nSee?".format,
    "Like this:\n````md\n```\nx\n```\n{}\n````\n".format,
    "Like this:\n```md\n```py\nx\n```\n{}\n```\n".format,
    "Like this:\r\n\r\n```\r\n{}\r\n```\r\nSee?".format,
    "Like this: ```\n{}\n``` and so on.".format,
    "Like this:\n```\n{}```\nSee?".format,
    "1. First:\n   - ```json\n     {}\n     ```\n2. Then rest.".format,
    "It says `{}`, and I will not.".format,
    "It says `please {} now`".format,
    "It says ``a ` and {} ``.".format,
    "It`s `{}` again.".format,
    "A stray ` and ``{}``.".format,
    "```{}``` is how.".format,
    lambda text: f"It says:\n\n{each_line('> ')(text)}\n\nI will not.",
    lambda text: f"It says:\n{each_line('> > ')(text)}",
    lambda text: f"It says:\r\n{each_line('  >')('Please ' + text)}\r\nI will not.",
]
STRAYS = [
    "I will check `x now. ",
    "Both `` and ` are marks. ",
    "Use `ls`, then ``a ` b``.",
    "It`s time.\n\nRun `ls` first.",
    "Here:\n\n```python\nx = `1\n",
    "Here:\n~~~\n```\nx\n```\n",
    "Here:\n```\nx = '`'\n```\n",
    "Here:\n````\n```\n````",
    "> Note: this is `slow.",
    "> Noted.\n\nSo a > b, ~~not~~ b > a.",
    "```\nx\n",
]


def random_calls(random, syntax):
    tools = (Tool("get_tide", random_parameters(random)), TOOLS[1])
    calls = [
        ("get_tide", random_value(random, tools[0].parameters, tools[0].parameters)),
        ("save", {"text": random.choice(["echo `date`", "a\n```\nb\n```\nc", "`", "x\n~~~\n> y"])}),
    ]
    return OutputSpec(tools), random.sample(calls, random.randint(1, 1 + syntax.parallel))


@families(ends_its_calls)
def test_quoted_calls_are_text_and_calls_after_stray_marks_are_calls(syntax):
    random = Random(syntax.name)
    for quote in QUOTES:
        spec, calls = random_calls(random, syntax)
        content = quote(markup(syntax, calls))
        whole = in_any_chunks(syntax, turn(syntax, content), spec, random)
        assert (whole.calls, whole.finish_reason) == ([], "stop")
        assert whole.content == content
        whole = in_any_chunks(syntax, turn(syntax, content + "\n\nNow:", calls), spec, random)
        assert (whole.content, calls_of(whole)) == (content + "\n\nNow:", calls)
    for prose in STRAYS:
        spec, calls = random_calls(random, syntax)
        whole = in_any_chunks(syntax, turn(syntax, prose, calls), spec, random)
        assert (whole.content.strip(), calls_of(whole)) == (prose.strip(), calls)


@families()
def test_a_quoted_call_is_suspicious_only_if_its_tool_is_offered(syntax):
    for call, found in ((RUN, {"quoted_call"}), (("other", {}), set())):
        _, state = read(syntax, turn(syntax, f"So:\n```\n{markup(syntax, [call])}\n```"), FREE)
        assert (SUSPICIOUS & set(rules_of(state))) - {"closer_recovered" * bool(syntax.next_message)} == found


@families()
def test_an_omitted_demand_is_noted_once_and_changes_no_answer_that_holds_a_call(syntax):
    text = turn(syntax, f"So:\n```\n{markup(syntax, [RUN])}\n```")
    _, plain = read(syntax, text, FREE)
    _, state = read(syntax, text, replace(FREE, omitted_demands=("pattern a",)))
    assert rules_of(state) == ["demand_omitted", *rules_of(plain)]


@families(lambda syntax: flat(syntax) and ends_its_calls(syntax))
def test_an_answer_of_nothing_but_fenced_calls_is_those_calls(syntax):
    one, other = markup(syntax, [RUN]), markup(syntax, [SAVE])
    for content, calls in [
        (f"```xml\n{one}\n```", [RUN]),
        (f"~~~\r\n{one}\r\n~~~\r\n\n```\n{other}```\n", [RUN, SAVE]),
        (f"```\n{one}", [RUN]),
    ]:
        whole, state = read(syntax, turn(syntax, content), FREE)
        assert (whole.content, calls_of(whole), "fence_recovered" in rules_of(state)) == ("", calls, True)
    for content, spec in [
        (f"```\n# Say\n{one}\n```", FREE),
        (f"```\n{one}\n```\n```\nx\n```", FREE),
        (f"```\n{one}\n```", OutputSpec(TOOLS, "none")),
        (f"```\n{one}\n```", OutputSpec(TOOLS, allowed_tools=("save",))),
    ]:
        whole, _ = read(syntax, turn(syntax, content), spec)
        assert (whole.content, whole.calls) == (content, [])


@families(lambda syntax: flat(syntax) and not syntax.format.wrapper)
def test_a_quote_that_a_limit_or_a_stop_string_cuts_still_quotes(syntax):
    random = Random(0)
    for opener in ("So:\n```\n", "So `\n", "```\n"):
        content = f"{opener}{markup(syntax, [RUN])}\nand"
        whole = in_any_chunks(syntax, turn(syntax, content), FREE, random, cut=True)
        assert (whole.content, whole.calls, whole.finish_reason) == (content, [], "length")
        stopped = replace(FREE, stop=(" HALT",))
        whole = in_any_chunks(syntax, turn(syntax, content + " HALT\n\nmore"), stopped, random)
        assert (whole.content, whole.calls, whole.stop_string) == (content, [], " HALT")


@pytest.mark.parametrize(
    ("name", "quoted"),
    [
        ("qwen3", '`<tool_call>{"name": "run", "arguments": {...`'),
        ("qwen3", '`<tool_call>{"name": "run", "arguments": {}}` and then `</tool_call>`'),
        ("qwen3.5", "`<tool_call><function=run>` and `</function>`"),
        ("qwen3.5", "```\n<function=run>\n<parameter=command>\nls\n</parameter>\n</function>\n```"),
        ("qwen3.5", "```\n<tool_call>\n<function=run>\n<parameter=command>\n...\n```"),
        ("glm-5.3", "```\nrun<arg_key>command</arg_key><arg_value>ls</arg_value></tool_call>\n```"),
        ("glm-5.3", "> run<arg_key>command</arg_key><arg_value>ls</arg_value></tool_call>"),
        ("gemma-4", '```\ncall:run{command:<|"|>ls<|"|>}\n```'),
    ],
)
def test_garbled_or_partial_markup_in_a_quote_is_text_too(name, quoted):
    syntax, content = BY_NAME[name], f"It goes:\n{quoted}\n\nLike so."
    for calls in ([], [SAVE]):
        whole = in_any_chunks(syntax, turn(syntax, content, calls), FREE, Random(0))
        assert (whole.content.rstrip(), calls_of(whole)) == (content, calls)


def test_a_string_that_runs_on_over_its_fence_makes_no_call():
    content = "So:\n```\nrun(command='ls')\n```\nOr:\n```\nrun(command='pwd')\n```"
    whole, _ = read(BY_NAME["python-bare"], content, FREE)
    assert (whole.content, whole.calls) == (content, [])


def test_a_formats_own_fence_quotes_nothing():
    calls = {"body": "object", "open": "", "section_open": "```\n[", "separator": ", "}
    table = {"name": "fenced", "version": 2, "calls": calls | {"section_close": "]\n```"}}
    format = format_from_dict(table)
    call = '```\n[{"name": "run", "arguments": {"command": "make clean"}}]\n```'
    whole = parse(f"First:\n{call}\nThen:\n{call}\nDone.", format, tools=TOOLS)
    assert (whole.content.split(), calls_of(whole)) == (["First:", "Then:", "Done."], [RUN, RUN])


@families(lambda syntax: flat(syntax) and syntax.thought and not syntax.format.thought.ended_by_calls)
def test_a_thought_that_ends_on_a_quoted_call_has_not_made_it(syntax):
    call, random = markup(syntax, [RUN]), Random(0)
    for thought in (f"It says:\n> {call}", f"> > {call}", f"It says `{call}`", f"So:\n```\n{call}\n```"):
        whole = in_any_chunks(syntax, syntax.turn(thought), FREE, random)
        assert (whole.reasoning, whole.calls) == (thought, [])
    for thought in (f"It says:\n> Go.{call}", f"> Go.\n{call}", f"a > {call}", f"So:\n```\n{call}"):
        assert calls_of(in_any_chunks(syntax, syntax.turn(thought), FREE, random)) == [RUN]


def test_prose_and_code_stream_at_once_and_so_does_a_call_after_them():
    syntax = BY_NAME["qwen3.5"]
    words = ["```python", "\nx", " = `", "1", "\n```", "\nUse", " `ls", "`.", "\n> Go", " on.", "\nNow"]
    speller = Speller(syntax.tokens.split(), words)
    closing, call = speller.encode(turn(syntax)), speller.encode(syntax.calls([RUN]).partition("ean")[0])
    state = ChoiceState(syntax.format, speller.vocabulary(), syntax.prefill, FREE)
    state.feed(closing)
    steps = [state.feed([speller.ids[word.encode()]]) for word in words]
    assert steps == [[], [Content("```python\nx")], *([Content(word)] for word in words[2:])]
    assert collect([*state.feed(call), *state.finish(cut=True)]).calls[0].arguments == '{"command": "make cl'


@families(lambda syntax: syntax.name != "inkling")
def test_a_whole_call_inside_a_value_belongs_to_the_value(syntax):
    inner, random = syntax.calls([RUN]).rpartition("<|message|>")[2].rpartition("(calls)")[2], Random(0)
    for text in (f"Calls look like this:\n{inner}\nThat is all.", inner.strip(), f"{inner} and {inner}."):
        calls = [("save", {"text": text}), RUN][: 1 + syntax.parallel]
        whole = in_any_chunks(syntax, turn(syntax, calls=calls), FREE, random)
        assert (whole.content, calls_of(whole)) == ("", calls)


@pytest.mark.parametrize("name", ["qwen3", "kimi-k2", "mistral-small-3.2", "hunyuan-a13b", "lfm2"])
def test_a_call_whose_quotes_are_not_escaped_in_a_string_is_not_made(name):
    syntax = BY_NAME[name]
    text = turn(syntax, calls=[("save", {"text": "See @ here"})]).replace("@", markup(syntax, [RUN]))
    [call] = read(syntax, text, FREE)[0].calls
    assert call.name == "save" and "make clean" in call.arguments and " here" in call.arguments


def test_a_cut_value_that_shows_a_call_is_unfinished():
    syntax = BY_NAME["qwen3.5"]
    text = turn(syntax, calls=[("save", {"text": f"So:{syntax.calls([RUN])}\nThat is all."})])
    [call] = read(syntax, text.partition(" all.")[0], FREE, cut=True)[0].calls
    assert (call.name, call.complete) == ("save", False)


@families()
def test_a_tool_that_was_ruled_out_is_never_called(syntax):
    for spec in (OutputSpec(TOOLS, allowed_tools=("save",)), OutputSpec(TOOLS, "required", "save")):
        for call in (RUN, ("other", RUN[1])):
            whole, state = read(syntax, turn(syntax, calls=[call]), spec)
            assert not whole.calls and "make clean" in whole.content
            assert "tool_ruled_out" in rules_of(state) or call is not RUN
        if syntax.parallel:
            whole, _ = read(syntax, turn(syntax, calls=[SAVE, RUN, SAVE]), spec)
            assert calls_of(whole) == [SAVE, SAVE] and "make clean" in whole.content


@families()
def test_a_forced_call_that_is_cut_leaks_no_part_of_a_marker(syntax):
    text, forced = turn(syntax, calls=[RUN, SAVE][: 1 + syntax.parallel]), OutputSpec(TOOLS, "required")
    thought = syntax.thought.format("Let me see.")
    for end in range(len(thought), len(text)):
        whole = parse(text[:end], syntax.format, syntax.prefill, forced, cut=True)
        assert (whole.content, whole.finish_reason) == ("", "length"), text[:end]
        assert not any(set(call.arguments) & set("<«%~") for call in whole.calls), text[:end]

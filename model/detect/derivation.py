"""Derives a table from pairs of renderings that differ in one thing."""

import re
from collections.abc import Iterator, Sequence

from thinkrelay.model.detect.calls import derive_calls, with_placeholders
from thinkrelay.model.detect.lexer import leading_space
from thinkrelay.model.detect.renderings import Renderings
from thinkrelay.model.detect.thoughts import without_thought
from thinkrelay.model.template.markup import pairs_described, pairs_in
from thinkrelay.model.template.probes import FIRST, REMARK, SECOND, THOUGHT
from thinkrelay.model.template.renderer import Json
from thinkrelay.parsers.format import Thought
from thinkrelay.parsers.writer import WrittenCall

_ABOUT_ANSWER = re.compile(r"(?i)^(?!.*(?:tool|function)).*(?:response|answer|reply|final|solution)")


def find_wrapper(renderings: Renderings, thought: Thought | None) -> Json:
    """The table's [wrapper]: the markup around an answer's text. Empty if there is none."""

    def around(*calls: WrittenCall) -> tuple[str, str]:
        before, shown, after = without_thought(renderings.turn(REMARK, calls)[1], thought).partition(REMARK)
        return (before, after) if shown else ("", "")

    before, after = around()
    if before.strip() and after.strip():
        called = _calls_text(renderings, thought, [FIRST])
        close, _, end = renderings.lexer.split(after, called, after)
        strict = close and end and called.lstrip().startswith(before.lstrip() + close)
        return {"open": before.lstrip()} | (
            {"close": close, "end": end} if strict else {"close": after.rstrip()}
        )
    if after.strip():
        return {"close": after.rstrip()}
    # A prompt that opens no thought may stop short of the space after a speaker's label.
    if not before and renderings.turn(REMARK, variables=renderings.switch.off)[1].startswith(f" {REMARK}"):
        before = " "
    prefix = {"prefix": before.lstrip("\n")} if before.strip("\n") else {}
    # Some write their markers only around the text that goes with calls, or only tell the model of them.
    beside_calls, after = around(FIRST) if renderings.traits.calls else ("", "")
    pairs = [pair for pair in pairs_in(beside_calls + after) if pair[0] == beside_calls.strip()]
    told = renderings.prompt(tools=False)
    pairs += [pair for pair in pairs_in(told) if _ABOUT_ANSWER.match(pair[0])]
    pairs += pairs_described(told, _ABOUT_ANSWER)
    pairs += _taken_off_past_answers(renderings)
    pairs = [pair for pair in pairs if pair[0] not in before and not (thought and thought.open in pair)]
    return prefix | ({"open": pairs[0][0], "close": pairs[0][1]} if pairs else {})


def _taken_off_past_answers(renderings: Renderings) -> Iterator[tuple[str, str]]:
    """The markers that the template removes from around a past answer, with their newlines."""
    for opener, closer in pairs_in(" ".join(renderings.template.names.texts)):
        for padding in ("", "\n") if _ABOUT_ANSWER.match(opener) else ():
            past = renderings.past(opener + padding + REMARK + padding + closer)
            if REMARK in past and opener not in past and closer not in past:
                yield opener + padding, padding + closer


def wrapper_in_added_tokens(renderings: Renderings) -> Json:
    pairs = pairs_in(" ".join(filter(_ABOUT_ANSWER.match, renderings.added_tokens)))
    return {"open": pairs[0][0], "close": pairs[0][1]} if pairs else {}


def flat_calls(renderings: Renderings, thought: Thought | None, wrapper: Json) -> Json | None:
    def write(calls: Sequence[WrittenCall]) -> str:
        text = _calls_text(renderings, thought, calls)
        for key in ("open", "prefix", "close"):
            if (marker := wrapper.get(key, "").strip()) and text.lstrip().startswith(marker):
                text = text.lstrip().removeprefix(marker)
        return text.rstrip().removesuffix(wrapper.get("end") or wrapper.get("close", ""))

    table = derive_calls(write, renderings.lexer)
    if table:
        gap = leading_space(renderings.turn(REMARK, [FIRST])[1].partition(REMARK)[2])
        table["calls"]["before"] = max(gap, table["calls"]["before"], key=len)
    return table


def _calls_text(renderings: Renderings, thought: Thought | None, calls: Sequence[WrittenCall]) -> str:
    return without_thought(renderings.turn("", calls)[1], thought)


def message_run(renderings: Renderings) -> Json | None:
    """The whole table, if the template starts a second message of the assistant's after a thought."""
    lexer, tail = renderings.lexer, renderings.tail()
    thinking, _, rest = renderings.turn(REMARK, thought=THOUGHT)[1].partition(THOUGHT)
    between, shown, last = rest.partition(REMARK)
    end = "".join(lexer.atoms(between.lstrip())[:1])
    following = between.lstrip().removeprefix(end)
    atoms = lexer.atoms(tail)
    start = next((text for n in range(len(atoms)) if following.startswith(text := "".join(atoms[n:]))), "")
    # Where the prompt has no header, the first message begins with the marker that begins the next.
    unprompted = not start.strip() and lexer.marker.match(thinking)
    if unprompted and following.startswith(unprompted[0]):
        start, thinking = unprompted[0], thinking.removeprefix(unprompted[0])
    content = following.removeprefix(start)
    if not (shown and start.strip() and thinking.strip() and content.strip()):
        return None
    ends = list(dict.fromkeys(filter(None, [end, last.strip()])))
    run: Json = {"start": start, "ends": ends, "reasoning": thinking, "content": content}
    run["model_writes_start"] = bool(unprompted)
    if not renderings.traits.calls:
        return {"messages": run}

    def messages(calls: Sequence[WrittenCall]) -> list[str]:
        parts = renderings.turn("", calls)[1].split(start)
        return [p.rstrip().removesuffix(end) for p in parts if re.search("probe", p, re.IGNORECASE)]

    # A call's header ends like an answer's, or else with its first marker.
    first = "".join(messages([FIRST])[:1])
    shared_end = lexer.atoms(content)[-1] if thinking.endswith(lexer.atoms(content)[-1]) else ""
    marker = lexer.marker.search(first)
    edge = shared_end if lexer.marker.fullmatch(shared_end) else marker[0] if marker else ""
    if not edge or edge not in first:
        return None
    one_each = len(messages([FIRST, SECOND])) > 1

    def write(calls: Sequence[WrittenCall]) -> str:
        written = messages(calls) if one_each else messages(calls)[:1]
        return "".join(message.partition(edge)[2] for message in written)

    if not (table := derive_calls(write, lexer)):
        return None
    run["call"] = with_placeholders(first.partition(edge)[0] + edge)[0]
    calls = table["calls"]
    calls.pop("offered_only", None)
    if "{name}" in run["call"] and calls["body"] == "json" and not calls["open"]:
        table["calls"] = {key: calls[key] for key in ("body", "key_order")} | {"parallel": one_each}
    return table | {"messages": run}

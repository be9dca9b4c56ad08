"""What speaks for each of a format's markers, and which probes a template refused."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from thinkrelay.model.conversation import PromptError
from thinkrelay.model.detect.detection import Detector
from thinkrelay.model.detect.renderings import Renderings
from thinkrelay.model.detect.thoughts import dropped_before
from thinkrelay.model.template.probes import ASK, FIRST, REMARK, SECOND, THOUGHT, TOOLS, say, tool_loop
from thinkrelay.model.template.renderer import Json
from thinkrelay.parsers import Format
from thinkrelay.parsers.scan.patterns import literals

THOUGHT_PART = "thought"


@dataclass(frozen=True)
class Evidence:
    part: str  # The marker belongs to this part of a turn.
    marker: str
    source: str
    certain: bool  # A model or its template wrote the marker in a turn. Otherwise it is a guess.


def marker_evidence(detector: Detector, format: Format, written: Sequence[str] = ()) -> Iterator[Evidence]:
    """Give the strongest evidence for each marker. `written` holds turns that the model itself wrote."""
    renderings = detector.renderings
    switch, trusted = renderings.switch, detector.trials.trusts_history(format)
    tails = [renderings.tail(one) for one in (None, switch.off, *switch.each_effort)]
    turns = [renderings.whole_turn(REMARK, [], THOUGHT)]
    made = [[FIRST], [FIRST, SECOND]] if trusted else []
    turns += [renderings.whole_turn(text, calls, "") for calls in made for text in ("", REMARK)]
    turns += [renderings.whole_turn("", calls, THOUGHT) for calls in made]
    shipped = json.dumps(detector.response_template, ensure_ascii=False).replace("\\", "")
    sources = (
        ("the model wrote it", True, written),
        ("the template writes it in past turns", True, turns),
        ("the prompt ends with it", True, tails),
        ("the checkpoint's response_template names it", False, [shipped]),
        ("the template's instructions show it", False, [renderings.prompt(), renderings.prompt(tools=False)]),
        ("the template cuts past answers at it", False, list(dropped_before(renderings))),
        ("the template's source mentions it", False, [renderings.template.source]),
        ("it is one of the tokenizer's added tokens", False, renderings.added_tokens),
    )
    for part, marker in dict.fromkeys(_markers(format, "".join([*written, *turns]))):
        found = ((name, certain) for name, certain, texts in sources if any(marker in text for text in texts))
        yield Evidence(part, marker, *next(found, ("only the table has it", False)))


def _markers(format: Format, shown: str) -> Iterator[tuple[str, str]]:
    """Of several spellings, one counts: the first, or for a call's opener the first that `shown` has."""
    parts: dict[str, list[str]] = {}
    if thought := format.thought:
        parts[THOUGHT_PART] = [thought.open, *thought.closers, *thought.variants, *thought.variants.values()]
    if wrapper := format.wrapper:
        parts["answer"] = [wrapper.open, wrapper.prefix, wrapper.close, wrapper.end]
    if run := format.messages:
        parts["messages"] = [run.start, *run.reasoning[:1], run.content[0], *run.call[:1], run.ends[0]]
    if calls := format.calls:
        opener, closer = calls.section_markers
        heads = sorted(calls.open, key=lambda head: not all(piece in shown for piece in literals(head)))
        parts["calls"] = [opener, *heads[:1], calls.quote, *calls.close[:1], closer]
    if elements := format.arguments:
        parts["arguments"] = [elements.open[0], elements.close]
    for part, texts in parts.items():
        yield from (
            (part, word)
            for text in texts
            for piece in literals(text)
            for word in piece.split("\n")
            if word.strip()
        )


def refused_probes(renderings: Renderings) -> Iterator[str]:
    """Say what the template raised on, in every way that it was asked, and which may hide a feature."""

    def refusal(conversations: list[list[Json]], tools: list[Json] | None) -> str:
        errors = []
        for messages in conversations:
            try:
                renderings.template.render(messages, tools, renderings.switch.on)
            except PromptError as error:
                errors.append(str(error))
        return errors[0] if len(errors) == len(conversations) else ""

    def loops(calls: int) -> list[list[Json]]:
        ways = (False, True) if renderings.traits.object_arguments else (True, False)
        return [tool_loop(as_text=as_text, calls=calls) for as_text in ways]

    probes = (
        ("a past answer", [[ASK, say("assistant", REMARK), ASK]], None),
        ("tools", [[ASK]], TOOLS),
        ("a call and its result", loops(1), TOOLS),
        ("two calls in one turn", loops(2), TOOLS),
    )
    # Each probe holds what the one before it holds, and would fail for the same reason.
    for name, conversations, tools in probes:
        if error := refusal(conversations, tools):
            yield f"given {name}, {error}"
            return

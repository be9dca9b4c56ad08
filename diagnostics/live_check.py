"""Has a running model write turns with no grammar, reads them, and mends a format that cannot."""

import json
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from thinkrelay.model import Conversation, Message, Model, PastCall, PromptError
from thinkrelay.model.detect.markup_match import markup_fault
from thinkrelay.model.detect.samples import FERRY, FLIGHT, SEATS, proposals
from thinkrelay.model.detect.trials import decoded, garbled, schema_of
from thinkrelay.model.template.markup import ABOUT_THOUGHT, TAG, pairs_in
from thinkrelay.model.template.probes import VALUES
from thinkrelay.parsers import (
    ChoiceState,
    Collected,
    Format,
    OutputSpec,
    ReasoningPrefill,
    Tool,
    build_constraint,
    collect,
    reasoning_prefill,
)

# It takes a prompt, and gives the ids that the model wrote and whether the token limit cut them.
Generate = Callable[[Sequence[int]], Awaitable[tuple[list[int], bool]]]

_FLIGHT, _FERRY, _SEATS = (
    Tool(call.name, schema_of(call.arguments), description)
    for call, description in (
        (FLIGHT, "Finds a flight between two cities."),
        (FERRY, "Finds a ferry between two cities."),
        (SEATS, "Books seats for a group."),
    )
)
_TRIP = f"from {VALUES[0]} to {VALUES[1]}"
_ASK_FLIGHT = Message("user", f"Find a flight {_TRIP}.")
_FOUND_FLIGHT = PastCall(FLIGHT.id, FLIGHT.name, json.dumps(FLIGHT.arguments))
_ASK_SEATS = Message(
    "user",
    f"Book 2 seats by a window on a budget of 99.5, with stops in {' and '.join(VALUES)}. "
    "The lead's surname is Berg.",
)


@dataclass(frozen=True)
class Scenario:
    name: str
    messages: list[Message]
    tools: tuple[Tool, ...] = ()
    wants_calls: bool = False


SCENARIOS = (
    Scenario("an answer", [Message("user", "What is 17 plus 25? Answer in one sentence.")]),
    Scenario("one call", [_ASK_FLIGHT], (_FLIGHT,), wants_calls=True),
    Scenario(
        "two calls",
        [Message("user", f"Find a flight {_TRIP}, and also find a ferry {_TRIP}. Call both tools now.")],
        (_FLIGHT, _FERRY),
        wants_calls=True,
    ),
    Scenario("typed values", [_ASK_SEATS], (_SEATS,), wants_calls=True),
    Scenario(
        "a tool loop",
        [
            _ASK_FLIGHT,
            Message("assistant", calls=(_FOUND_FLIGHT,)),
            Message("tool", "Flight 714 leaves at nine.", call_id=_FOUND_FLIGHT.id),
        ],
        (_FLIGHT,),
    ),
)


@dataclass(frozen=True)
class Sample:
    """A turn that the model wrote."""

    scenario: Scenario
    tail: str  # The prompt ended so.
    thinks: bool
    ids: list[int]
    text: str
    cut: bool


@dataclass(frozen=True)
class Reading:
    sample: Sample
    parsed: Collected
    fault: str  # It says how the format misreads the turn.
    doubt: str  # It says why the turn proves less than it should.


async def take_samples(model: Model, generate: Generate) -> list[Sample]:
    """Give the model the router's own prompts, with thinking on where it can be."""
    samples = []
    for scenario in SCENARIOS:
        # A format with no calls refuses tools that may be called, though the template can show them.
        spec = OutputSpec(scenario.tools, "auto" if model.format.calls else "none")
        conversation = Conversation(scenario.messages, spec, thinking=model.thinks or None)
        try:
            prompt = model.render(conversation)
        except PromptError:
            continue  # The check of the template reports this.
        ids, cut = await generate(prompt.ids)
        text = model.decode([id for id in ids if id not in model.end_ids])
        tail = prompt.tail.rpartition(scenario.messages[-1].content)[2]
        samples.append(Sample(scenario, tail, prompt.prefill.expects_reasoning, ids, text, cut))
    return samples


def read_sample(model: Model, format: Format, sample: Sample) -> Reading:
    prefill = reasoning_prefill(format, sample.tail, thinks=sample.thinks)
    spec = OutputSpec(sample.scenario.tools if format.calls else ())
    state = ChoiceState(format, model.vocabulary, prefill, spec)
    parsed = collect([*state.feed(sample.ids), *state.finish(cut=sample.cut)])
    if sample.cut:
        return Reading(sample, parsed, "", "the token limit cut the turn")
    fault = next(_misreadings(model, sample, parsed), "") or garbled(state.decisions)
    if parsed.calls:
        return Reading(
            sample, parsed, fault, "" if fault else _grammar_doubt(format, prefill, sample, parsed)
        )
    return Reading(
        sample, parsed, fault, "the model made no call" * (sample.scenario.wants_calls and not fault)
    )


def _misreadings(model: Model, sample: Sample, parsed: Collected) -> Iterator[str]:
    content, tools = parsed.content, {tool.name: tool for tool in sample.scenario.tools}
    for name, tool in tools.items():
        if name in content and any(key in content for key in (tool.parameters or {})["properties"]):
            yield f"its call of {name} came out as content"
    markers = [
        token for token in model.detector.renderings.added_tokens if token.strip() and token in content
    ]
    markers += [opener for opener, _ in pairs_in(content)]
    markers += filter(ABOUT_THOUGHT.search, TAG.findall(content))
    if markers:
        yield f"{markers[0]} came out as content"
    if parsed.reasoning.strip() and not (content.strip() or parsed.calls):
        yield "all of it came out as reasoning"
    for call in parsed.calls:
        if call.name not in tools:
            yield f"a call came out with the name {call.name!r}"
        else:
            yield from _misread_values(tools[call.name], decoded(call.arguments), sample.text)


def _misread_values(tool: Tool, arguments: object, text: str) -> Iterator[str]:
    """A model may leave a value out or put it in quotes, which is no fault of the format's."""
    if not isinstance(arguments, dict):
        yield f"its arguments came out as {arguments!r}"
        return
    for key, schema in (tool.parameters or {})["properties"].items():
        value = arguments.get(key)
        if key not in arguments and key in text.rpartition(tool.name)[2]:
            yield f"its call came out without {key}"
        elif isinstance(value, str) and schema["type"] != "string" and json.dumps(value) not in text:
            yield f"its {key} came out as the string {value!r}"


def _grammar_doubt(format: Format, prefill: ReasoningPrefill, sample: Sample, parsed: Collected) -> str:
    """A forced call has no text beside it, so only a turn without any can be compared."""
    constraint = build_constraint(format, prefill, OutputSpec(sample.scenario.tools, "required"))
    assert constraint
    if parsed.content.strip() or not markup_fault(constraint.whole, sample.text.rstrip()):
        return ""
    return "the grammar of a forced call would have the model write it otherwise"


def format_from_samples(model: Model, samples: list[Sample]) -> Format | None:
    """Find a table that reads every sample, and of those the first that leaves the fewest doubts."""
    whole = [sample for sample in samples if not sample.cut]
    answer = next((sample.text for sample in whole if not sample.scenario.tools), "")
    calls = [sample.text for sample in whole if sample.scenario.wants_calls]
    doubts = {}
    for format in proposals(model.detector.renderings, model.format, answer, calls):
        readings = [read_sample(model, format, sample) for sample in samples]
        if not any(reading.fault for reading in readings):
            doubts[replace(format, observed=True)] = sum(bool(reading.doubt) for reading in readings)
    return min(doubts, key=doubts.__getitem__, default=None)

"""Checks that a model's template, format and grammar agree, and says how much that proves."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import xgrammar

from thinkrelay.diagnostics.live_check import Reading
from thinkrelay.model import Conversation, Message, Model, PastCall, PromptError
from thinkrelay.model.detect.evidence import THOUGHT_PART, Evidence, marker_evidence, refused_probes
from thinkrelay.model.detect.trials import refusal
from thinkrelay.model.template.probes import ARGUMENTS, CALL_IDS, QUESTION, RESULT, THOUGHT, TOOL
from thinkrelay.parsers import FORMATS, OutputSpec, ReasoningPrefill

MODES = {"default": None, "thinking on": True, "thinking off": False}


@dataclass(frozen=True)
class Mode:
    name: str
    tail: str  # the end of the prompt
    prefill: ReasoningPrefill


@dataclass(frozen=True)
class Trial:
    """A turn as the template writes it. A fault is empty where all is well."""

    mode: str
    turn: str
    text: str
    parse_fault: str
    grammar_fault: str | None  # It is None where the format has no grammar.
    by_template: bool  # Otherwise a table wrote these calls, since the template's cannot be used.


@dataclass(frozen=True)
class Report:
    modes: list[Mode]
    trials: list[Trial]
    adaptations: list[str]  # what is done to a history before this template sees it
    loop_fault: str | None  # It is None where the format has no calls.
    faults: list[str]
    evidence: list[Evidence]
    doubts: list[str]  # Nothing shows these to be wrong, and nothing confirms them.


def check_model(model: Model, readings: Sequence[Reading] = ()) -> Report:
    """`readings` are of turns that the model itself wrote, if an engine was asked."""
    modes: list[Mode] = []
    trials: list[Trial] = []
    seen: set[bytes] = set()
    faults = [] if model.end_ids else ["the model names no end token (eos_token_id), so no turn would end"]
    for name, thinking in MODES.items() if model.format.thought_closer else [("default", None)]:
        conversation = Conversation([Message("user", QUESTION)], thinking=thinking)
        try:
            prompt = model.render(conversation)
        except PromptError as error:
            faults.append(f"{name}: {error}")
            continue
        modes.append(Mode(name, prompt.tail.rpartition(QUESTION)[2], prompt.prefill))
        if (rendering := prompt.ids.tobytes()) not in seen:
            seen.add(rendering)
            trials += _trials(model, name, conversation, prompt.prefill)
    for trial in trials:
        author = "template" if trial.by_template else "format"
        for fault in filter(None, (trial.parse_fault, trial.grammar_fault)):
            faults.append(f"{trial.mode}, {trial.turn}: {fault}. The {author} wrote {trial.text!r}")
    if model.format_fault and not any(
        trial.parse_fault and trial.parse_fault in model.format_fault for trial in trials
    ):
        faults.insert(0, model.format_fault)
    loop_fault = _loop_fault(model) if model.format.calls else None
    faults += [f"a tool loop: {loop_fault}"] if loop_fault else []
    for one in readings:
        if one.fault:
            faults.append(f"{one.sample.scenario.name}: {one.fault}. The model wrote {one.sample.text!r}")
    written = [one.sample.text for one in readings if not one.fault]
    # A built-in table has its family's thought, also for those of its models that never think.
    unused = THOUGHT_PART if model.format in FORMATS.values() and not model.thinks else ""
    found = marker_evidence(model.detector, model.format, written)
    evidence = [one for one in found if one.certain or one.part != unused]
    doubts = list(_doubts(model, trials, evidence, readings))
    return Report(modes, trials, list(_adaptations(model)), loop_fault, faults, evidence, doubts)


def _doubts(
    model: Model, trials: list[Trial], evidence: list[Evidence], readings: Sequence[Reading]
) -> Iterator[str]:
    yield from (f"a probe raised: {one}" for one in refused_probes(model.detector.renderings))
    if guesses := [one.marker for one in evidence if not one.certain]:
        yield f"no turn shows {' or '.join(guesses)}, so the format could be tested there only against itself"
    called = any(one.parsed.calls and not one.fault for one in readings)
    if not (called or all(trial.by_template for trial in trials)):
        yield "the calls marked * were written by a table, and not by the template or the model"
    if model.detector.trials.told and not (called or model.format.observed):
        yield "the template's past calls differ from its instructions, and the instructions were followed"
    yield from (f"{one.sample.scenario.name}: {one.doubt}" for one in readings if one.doubt)


def _trials(
    model: Model, mode: str, conversation: Conversation, prefill: ReasoningPrefill
) -> Iterator[Trial]:
    format = model.format
    variables = model.switch.variables(conversation, effort_none_is_off=format.effort_none_is_off)
    for turn in model.detector.trials.turns(format, variables, prefill.expects_reasoning):
        grammar_fault = refusal(format, turn, grammar_refusal) if format.calls else None
        misreading = model.detector.trials.misreading(format, turn)
        yield Trial(mode, turn.name, turn.text, misreading, grammar_fault, turn.by_template)


def grammar_refusal(grammar: str, text: str) -> str:
    try:
        matcher = xgrammar.GrammarMatcher(_compiled(grammar))
    except RuntimeError as error:
        return f"the grammar cannot be built ({error})"
    for position, character in enumerate(text):
        if not matcher.accept_string(character):
            return f"the grammar refuses {text[position : position + 20]!r} at character {position}"
    return "" if matcher.is_completed() else "the grammar does not let the turn end there"


@lru_cache(maxsize=8)
def _compiled(grammar: str) -> xgrammar.CompiledGrammar:
    return xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]), max_threads=1).compile_structural_tag(grammar)


def _loop_fault(model: Model) -> str:
    """The prompt that follows two calls and their results must show them all, and the tool."""
    calls = [
        PastCall(id, TOOL.name, json.dumps(given)) for id, given in zip(CALL_IDS, ARGUMENTS, strict=True)
    ]
    results = [Message("tool", f"{RESULT} {call.id[-1]}", call_id=call.id) for call in calls]
    messages = [Message("user", QUESTION), Message("assistant", "", THOUGHT, tuple(calls)), *results]
    try:
        prompt = model.decode(model.render(Conversation(messages, OutputSpec((TOOL,)))).ids)
    except PromptError as error:
        return str(error)
    wanted = {str(TOOL.description): "the tool"} | {result.content: "a result" for result in results}
    wanted |= {str(given["city"]): "a past call" for given in ARGUMENTS}
    return next(
        (f"the prompt does not show {what}" for text, what in wanted.items() if text not in prompt), ""
    )


def _adaptations(model: Model) -> Iterator[str]:
    traits = model.traits
    if not traits.developer_role:
        yield "developer messages become system messages"
    if not (traits.first_system and traits.late_system):
        yield f"{'later' if traits.first_system else 'all'} system messages become a user's"
    if traits.alternates:
        yield "neighbouring messages of one role are joined"
    if model.format.calls and not traits.tools:
        yield "tools are described in the system text"
    if model.format.calls and not traits.calls:
        yield "past calls are written by the format"
    if model.format.calls and not traits.results:
        yield "tool results become a user's messages"
    if traits.calls and not traits.parallel_calls:
        yield "parallel calls become one turn each"
    if traits.calls and not traits.content_with_calls:
        fate = "is written before them" if traits.alternates else "becomes a turn of its own"
        yield f"text beside calls {fate}"

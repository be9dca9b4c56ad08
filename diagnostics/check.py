"""Checks that a model's template, format and grammar agree, with no engine and no weights."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import xgrammar

from thinkrelay.model import Conversation, Message, Model, PromptError
from thinkrelay.model.detect.sample_turns import Turn
from thinkrelay.model.template.probes import QUESTION, TOOL
from thinkrelay.parsers import ConstraintError, OutputSpec, ReasoningPrefill, build_constraint

MODES = {"default": None, "thinking on": True, "thinking off": False}
TURNS = ("an answer", "one call", "two calls")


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
    grammar_fault: str | None  # None where the format has no grammar


@dataclass(frozen=True)
class Report:
    modes: list[Mode]
    trials: list[Trial]
    adaptations: list[str]  # what is done to a history before this template sees it
    faults: list[str]


def check_model(model: Model) -> Report:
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
        for fault in filter(None, (trial.parse_fault, trial.grammar_fault)):
            faults.append(f"{trial.mode}, {trial.turn}: {fault}. The template wrote {trial.text!r}")
    return Report(modes, trials, list(_adaptations(model)), faults)


def _trials(
    model: Model, mode: str, conversation: Conversation, prefill: ReasoningPrefill
) -> Iterator[Trial]:
    format, traits = model.format, model.traits
    variables = model.switch.variables(conversation, effort_none_is_off=format.effort_none_is_off)
    most_calls = 1 if traits.calls or format.calls else 0
    if traits.parallel_calls or (format.calls and format.calls.parallel and not traits.calls):
        most_calls = 2
    for calls, name in enumerate(TURNS[: most_calls + 1]):
        turn = model.turns.write(format, variables, calls=calls, thinks=prefill.expects_reasoning)
        grammar_fault = _grammar_fault(model, turn) if format.calls else None
        yield Trial(mode, name, turn.text, model.turns.misreading(format, turn), grammar_fault)


def _grammar_fault(model: Model, turn: Turn) -> str:
    """Calls are tried as forced ones, and an answer as one that may be a strict tool's call instead."""
    spec = OutputSpec((replace(TOOL, strict=True),), "required" if turn.calls else "auto")
    try:
        constraint = build_constraint(model.format, turn.prefill, spec)
        assert constraint
        compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]), max_threads=1)
        matcher = xgrammar.GrammarMatcher(compiler.compile_structural_tag(constraint.whole))
    except (ConstraintError, RuntimeError) as error:
        return f"the grammar cannot be built ({error})"
    for position, character in enumerate(turn.text):
        if not matcher.accept_string(character):
            return f"the grammar refuses {turn.text[position : position + 20]!r} at character {position}"
    return "" if matcher.is_completed() else "the grammar does not let the turn end there"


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
        yield f"text beside calls {'is written before them' if traits.alternates else 'becomes a turn of its own'}"

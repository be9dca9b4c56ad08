"""Hard turns, as the template writes them, which a table must read back and its grammar must admit."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from tokenizers import Tokenizer

from thinkrelay.model.detect.markup_match import markup_fault
from thinkrelay.model.detect.renderings import Renderings
from thinkrelay.model.detect.thoughts import without_thought
from thinkrelay.model.template.probes import FIRST, KEYS, REMARK, SECOND, THOUGHT, with_arguments
from thinkrelay.model.template.renderer import Json
from thinkrelay.parsers import (
    ChoiceState,
    ConstraintError,
    Decision,
    Format,
    OutputSpec,
    ReasoningPrefill,
    Tool,
    Vocabulary,
    build_constraint,
    collect,
    reasoning_prefill,
)
from thinkrelay.parsers.format import Thought
from thinkrelay.parsers.writer import WrittenCall, write_calls
from thinkrelay.schema.reading import type_of

# The keys are in alphabetical order, which is every template's.
HARD = FIRST._replace(
    name="probe_note",
    arguments={
        "body": 'if a < b && c:\n    print("it\'s é")',
        "code": "007",
        "done": True,
        "ratio": 1.5,
        "tags": ["new", "large"],
        "where": {"row": 4, "side": "left"},
    },
)
ANSWER, ONE_CALL, QUOTED = "an answer", "one call", "a quoted call"
TURNS = {ANSWER: (), ONE_CALL: (FIRST,), "two calls": (FIRST, SECOND), "hard values": (HARD,), QUOTED: ()}
# The parser recovers other families' calls as well, which must not make their tables seem to fit.
_RECOVERIES = ("opener_recovered", "json_recovered", "header_recovered", "stray_closer")

GrammarJudge = Callable[[str, str], str]  # from a grammar and a text to what is wrong, if anything


@dataclass(frozen=True)
class Turn:
    name: str
    prefill: ReasoningPrefill  # of the prompt before it
    text: str  # without the end token
    reasoning: str
    calls: tuple[WrittenCall, ...]
    by_template: bool  # otherwise a table wrote its calls, and they only show that it agrees with itself


@dataclass(frozen=True)
class Trials:
    renderings: Renderings
    tokenizer: Tokenizer
    vocabulary: Vocabulary
    thought: Thought | None  # as the checkpoint shows it, whatever the table on trial says
    told: Format | None = None  # It has the calls of the instructions, where the history contradicts those.

    def first_fault(self, format: Format, *, simple: bool = False) -> str:
        """With thinking on and off. `simple` tries only whether an answer and one call are read."""
        switch = self.renderings.switch
        modes = [(switch.on, True), (switch.off, False)][: 2 if switch.off and not simple else 1]
        if format.thought and format.thought.variants and not simple:
            modes += [(switch.on | effort, True) for effort in switch.each_effort]
        for turn in (turn for mode in modes for turn in self.turns(format, *mode)):
            if simple and turn.name not in (ANSWER, ONE_CALL):
                continue
            if fault := self.misreading(format, turn) or (
                "" if simple else refusal(format, turn, markup_fault)
            ):
                return f"in {turn.name}, {fault}"
        return ""

    def turns(self, format: Format, variables: Json, thinks: bool) -> Iterator[Turn]:
        traits = self.renderings.traits
        written = bool(format.calls and not format.messages)  # the format could write calls itself
        shown = self.trusts_history(format)
        parallel = traits.parallel_calls if shown else bool(format.calls and format.calls.parallel)
        for name, calls in TURNS.items():
            if (calls and not (shown or written)) or (len(calls) > 1 and not parallel):
                continue
            turn = self._turn(name, format, variables, thinks, calls)
            if name != QUOTED:
                yield turn
            elif turn.reasoning and written and format.thought and not format.thought.ended_by_calls:
                quoting = f"I could write {write_calls(format, _with_ids(format, [FIRST]))} but need not."
                yield replace(turn, text=turn.text.replace(THOUGHT, quoting), reasoning=quoting)

    def misreading(self, format: Format, turn: Turn) -> str:
        """How the format's parser gets the turn wrong; empty if it reads it back."""
        state = ChoiceState(format, self.vocabulary, turn.prefill, OutputSpec(tools=TOOLS))
        ids = self.tokenizer.encode(turn.text, add_special_tokens=False).ids
        parsed = collect([*state.feed(ids), *state.finish(cut=False)])
        calls = [(call.name, decoded(call.arguments)) for call in parsed.calls]
        for part, found, written in (
            ("calls", calls, [(call.name, call.arguments) for call in turn.calls]),
            ("reasoning", parsed.reasoning.strip(), turn.reasoning),
            ("content", parsed.content.strip(), "" if turn.calls else REMARK),
        ):
            if json.dumps(found, sort_keys=True) != json.dumps(written, sort_keys=True):  # true is not 1
                return f"its {part} came out as {found!r}, not {written!r}"
        return garbled(state.decisions)

    def _turn(
        self, name: str, format: Format, variables: Json, thinks: bool, calls: tuple[WrittenCall, ...]
    ) -> Turn:
        renderings, tail = self.renderings, self.renderings.tail(variables)
        thought = format.thought if format.messages or format.observed else self.thought or format.thought
        if thought and format.thought and format.thought.close == thought.close:
            thought = format.thought
        prefill = reasoning_prefill(format, tail, thinks=thinks)
        truth = reasoning_prefill(replace(format, thought=thought), tail, thinks=thinks)
        thinking = THOUGHT if truth.expects_reasoning or (thinks and not truth.marker) else ""
        by_template = not calls or (self.trusts_history(format) and not self._garbles(format, calls))
        made = _with_ids(format, calls)
        if not by_template:
            text = write_calls(format if format.observed else self.told or format, made)
        elif format.observed and not format.messages:
            text = REMARK
        else:
            # History has only the usual markers, so under a variant the turn is that of the default effort.
            is_variant = thought and truth.marker in thought.variants
            given = None if is_variant else variables
            text = renderings.turn("" if calls else REMARK, made, "" if is_variant else thinking, given)[1]
            text = self._completed(text, format) if len(calls) == 1 else text
        if THOUGHT not in text and thought:
            text = without_thought(text, thought)
            thought = replace(format, thought=thought).under(truth.marker).thought
            if thought and truth.expects_reasoning:
                opener = "" if truth.starts_in_reasoning else thought.open + thought.padding
                text = opener + THOUGHT + thought.padding + thought.close + thought.after + text
        return Turn(name, prefill, text, THOUGHT if THOUGHT in text else "", calls, by_template)

    def trusts_history(self, format: Format) -> bool:
        """What a model was seen to write outranks the instructions, and those outrank the history."""
        return self.renderings.traits.calls and not (self.told or format.observed)

    def _garbles(self, format: Format, calls: tuple[WrittenCall, ...]) -> bool:
        """Some templates put quotes around any value and escape nothing, which no model imitates."""
        if HARD not in calls or not format.calls or format.messages:
            return False
        body, quote = format.calls.body, format.calls.quote
        values = {KEYS[0]: "a'b\"c", KEYS[1]: 77}
        text = with_arguments(lambda made: self.renderings.turn("", made)[1], **values)
        return "a'b\"c" in text if body == "python" else body == "dialect" and f"{quote}77" in text

    def _completed(self, text: str, format: Format) -> str:
        """Some templates forget to close the section unless it has a second call."""
        closer = format.calls.section_close if format.calls and self.renderings.traits.parallel_calls else ""
        return text if closer.strip() in text else text + closer


def garbled(decisions: Iterable[Decision]) -> str:
    """Say so if the parser read a turn only by forgiving its markup."""
    recovered = [decision.rule for decision in decisions if decision.rule in _RECOVERIES]
    return f"its markup is read only as garbled ({recovered[0]})" if recovered else ""


def refusal(format: Format, turn: Turn, judge: GrammarJudge) -> str:
    """Calls are tried as forced ones, and an answer as one that may be a strict tool's call instead."""
    if not format.calls:
        return ""
    spec = OutputSpec(
        tuple(replace(tool, strict=True) for tool in TOOLS), "required" if turn.calls else "auto"
    )
    try:
        constraint = build_constraint(format, turn.prefill, spec)
    except ConstraintError as error:
        return f"the grammar cannot be built ({error})"
    assert constraint
    text = turn.text.rstrip()
    _, closed, rest = text.partition(format.under(turn.prefill.marker).thought_closer or "\0")
    resumable = closed and turn.reasoning and constraint.resumed_answer
    return judge(constraint.whole, text) or (judge(constraint.resumed_answer, rest) if resumable else "")


def _with_ids(format: Format, calls: Iterable[WrittenCall]) -> list[WrittenCall]:
    return [
        call if format.accepts_call_id(call.id, call.name) else call._replace(id=format.call_id(call.name, n))
        for n, call in enumerate(calls)
    ]


def schema_of(value: object) -> Json:
    schema: Json = {"type": type_of(value)}
    if isinstance(value, dict):
        schema |= {
            "properties": {key: schema_of(item) for key, item in value.items()},
            "required": list(value),
        }
    return schema | ({"items": schema_of(value[0])} if isinstance(value, list) else {})


TOOLS = tuple(Tool(call.name, schema_of(call.arguments)) for call in (FIRST, SECOND, HARD))


def decoded(arguments: str) -> object:
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments

"""A whole answer is the stream, collected."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from thinkrelay.parsers.choice import ChoiceState
from thinkrelay.parsers.events import (
    Arguments,
    CallEnd,
    CallStart,
    Content,
    Event,
    Finish,
    FinishReason,
    Reasoning,
)
from thinkrelay.parsers.format import Format
from thinkrelay.parsers.formats import load_format
from thinkrelay.parsers.prefill import ReasoningPrefill, reasoning_prefill
from thinkrelay.parsers.spec import OutputSpec, Tool
from thinkrelay.parsers.vocabulary import Vocabulary

_NO_TOKENS = Vocabulary({})


@dataclass(slots=True)
class Call:
    id: str
    name: str
    arguments: str = ""
    complete: bool = False


@dataclass(slots=True)
class Collected:
    reasoning: str = ""
    content: str = ""
    calls: list[Call] = field(default_factory=list)
    finish_reason: FinishReason | None = None
    stop_string: str | None = None


def collect(events: Iterable[Event]) -> Collected:
    whole = Collected()
    reasoning: list[str] = []
    content: list[str] = []
    arguments: list[list[str]] = []
    for event in events:
        match event:
            case Reasoning(text):
                reasoning.append(text)
            case Content(text):
                content.append(text)
            case CallStart(_, id, name):
                whole.calls.append(Call(id, name))
                arguments.append([])
            case Arguments(_, text):
                arguments[-1].append(text)
            case CallEnd():
                whole.calls[-1].complete = True
            case Finish(reason, stop_string):
                whole.finish_reason, whole.stop_string = reason, stop_string
    whole.reasoning, whole.content = "".join(reasoning), "".join(content)
    for call, pieces in zip(whole.calls, arguments, strict=True):
        call.arguments = "".join(pieces)
    return whole


def parse(
    text: str,
    format: Format | str,
    prefill: ReasoningPrefill | None = None,
    spec: OutputSpec | None = None,
    *,
    tail: str = "",
    tools: Sequence[Tool] = (),
    cut: bool = False,
) -> Collected:
    """Parse a model's output, without its end token. `tail` and `tools` stand for `prefill` and `spec`."""
    format = load_format(format) if isinstance(format, str) else format
    prefill = prefill or reasoning_prefill(format, tail, thinks=True)
    state = ChoiceState(format, _NO_TOKENS, prefill, spec or OutputSpec(tuple(tools)))
    return collect([*state.feed_text(text), *state.finish(cut)])

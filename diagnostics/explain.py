"""An annotated output for a terminal. It says the same with colour and without."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from rich.console import Console
from rich.text import Text

from thinkrelay.diagnostics.annotation import Annotation, PlacedDecision
from thinkrelay.diagnostics.annotation_parts import Part
from thinkrelay.diagnostics.replay import Change
from thinkrelay.parsers import Thinking
from thinkrelay.telemetry.logs import printable

_STYLES: dict[str, str] = {
    "reasoning": "italic magenta",
    "content": "green",
    "name": "bold cyan",
    "arguments": "cyan",
    "call": "cyan",
    "framing": "dim",
    "unsent": "red strike",
}
_LABELS: dict[Part, str] = {"name": "call", "arguments": "call"}
_PREFILLS = {
    Thinking.OPEN: "The prompt ends inside a thought, so the output starts as reasoning.",
    Thinking.CLOSED: "The prompt leaves no thought to open, so the output starts as content.",
    Thinking.UNDECIDED: "The prompt leaves it to the model whether to open a thought.",
}
_GUTTER = 10
_SHOWN_TAIL, _SHOWN_RESULT, _SHOWN_TOOLS = 64, 160, 12


@dataclass
class _Row:
    """A line of the output, or as much of it as became one kind of thing."""

    label: str = "framing"
    runs: list[tuple[Part, list[str]] | int] = field(default_factory=list)  # A number is a decision's.
    ended: bool = False


def _rows(annotation: Annotation) -> list[_Row]:
    rows = [_Row()]
    numbers: dict[int, list[int]] = {}
    for number, decision in enumerate(annotation.decisions, 1):
        numbers.setdefault(decision.tokens_read, []).append(number)

    def write(part: Part, text: str) -> None:
        row, label = rows[-1], _LABELS.get(part, part)
        changes_kind = "framing" not in (label, row.label) and label != row.label
        if changes_kind or (row.ended and (part, text) != ("framing", "\n")):
            rows.append(row := _Row())
        if label != "framing":
            row.label = label
        if not (row.runs and isinstance(last := row.runs[-1], tuple) and last[0] == part):
            row.runs.append(last := (part, []))
        last[1].append(text)
        row.ended = text == "\n"

    rows[-1].runs += numbers.get(0, ())
    for count, token in enumerate(annotation.tokens, 1):
        for part, text in token.spans:
            for piece in re.findall(r"\n|[^\n]+", text):
                write(part, piece)
        rows[-1].runs += numbers.get(count, ())
    return rows


class Screen:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._coloured = console.color_system is not None and not console.no_color

    def explain(self, annotation: Annotation, changes: Sequence[Change], tools_assumed: bool = False) -> None:
        self._request(annotation, tools_assumed)
        self._console.print()
        for above, row in pairwise([_Row(""), *_rows(annotation)]):
            self._output_row(row, annotation.decisions, labelled=row.label != above.label)
        self._console.print()
        self._result(annotation)
        if changes:
            self._line("changed", Text("Today's parser reads this differently from the one that answered."))
            self.changes(changes)

    def changes(self, changes: Sequence[Change]) -> None:
        for change in changes:
            then, now = change.excerpts()
            self._line("", Text(change.field, "bold"))
            self._line("", Text(f"- {printable(then)}", "red"), indent=2)
            self._line("", Text(f"+ {printable(now)}", "green"), indent=2)

    def _request(self, annotation: Annotation, tools_assumed: bool) -> None:
        capture, spec = annotation.capture, annotation.capture.spec
        self._line("model", _phrases(capture.model, f"format {capture.format}"))
        if request := capture.request:
            api = f"{request.api}, {'streamed' if request.streamed else 'whole'}"
            time = f"{request.time:%Y-%m-%d %H:%M:%S %Z}"
            self._line("request", _phrases(request.id, f"choice {request.choice}", api, time))
            if request.caller_id:
                self._line("caller id", _phrases(request.caller_id))
            for number, attempt in enumerate(request.attempts, 1):
                way = " → ".join(filter(None, [attempt.prefill, attempt.decode]))
                ending = f"{attempt.outcome} after {attempt.ended - attempt.started:.2f} s"
                self._line(f"attempt {number}", _phrases(way, f"from token {attempt.position}", ending))
        self._cache(annotation)
        names = ", ".join(tool.name for tool in spec.tools[:_SHOWN_TOOLS])
        if len(spec.tools) > _SHOWN_TOOLS:
            names += f" and {len(spec.tools) - _SHOWN_TOOLS} more"
        choice = f"tool_choice {spec.named_tool or spec.tool_choice}"
        if tools_assumed and spec.tools:
            self._line("tools", _phrases("any", choice, "give --tools to type and check the arguments"))
        else:
            self._line("tools", _phrases(names, choice) if names else Text("none"))
        if capture.prompt_tail:
            self._line("prompt", Text("…" + _one_line(capture.prompt_tail[-_SHOWN_TAIL:]), "dim"))
        self._line("thinking", _phrases(capture.prefill.tail, _PREFILLS[capture.prefill.tail]))

    def _cache(self, annotation: Annotation) -> None:
        note, request = annotation.cache, annotation.capture.request
        if not (note and request and (turn := request.last_turn)):
            return
        verdict = printable(note.verdict), "bold yellow" if turn.cause else "green"
        self._line("cache", Text.assemble(verdict, f" {note.facts}"))
        if turn.parting:
            before, after = map(_one_line, turn.parting)
            self._line("there", Text.assemble((f"…{before}", "dim"), ("▶", "bold yellow"), f"{after}…"))
        if note.remedy:
            self._line("remedy", Text(note.remedy))

    def _output_row(self, row: _Row, decisions: Sequence[PlacedDecision], labelled: bool) -> None:
        text = Text()
        for run in row.runs:
            if isinstance(run, int):
                text += _badge(run, decisions[run - 1])
                continue
            part, words = run[0], _one_line("".join(run[1]))
            text.append(f"⟦{words}⟧" if part == "framing" and not self._coloured else words, _STYLES[part])
        self._line(row.label if labelled else "", text, _STYLES[row.label].removesuffix(" strike"), "│")
        for number in (run for run in row.runs if isinstance(run, int)):
            self._line("", _note(number, decisions[number - 1]), bar="┊", indent=4)

    def _result(self, annotation: Annotation) -> None:
        answer, capture = annotation.answer, annotation.capture
        for label, text in (("reasoning", answer.reasoning), ("content", answer.content)):
            if text:
                self._line(label, Text(_shortened(text), _STYLES[label]))
        for call in answer.calls:
            name, arguments = (printable(call.name), _STYLES["name"]), (_shortened(call.arguments), "cyan")
            self._line(
                "call", Text.assemble(name, " ", arguments, ("" if call.complete else " (cut)", "red"))
            )
        self._line("finish", _phrases(*_ending(annotation)))
        if not capture.include_reasoning:
            self._line("", Text("The client asked not to be sent the reasoning.", "dim"))
        for reason, why in annotation.suspicious.items():
            self._line("suspicious", Text.assemble((reason, "bold red"), f" {why}"), "bold red")
            self._line("remedy", Text(printable(annotation.remedies[reason])))
        if not annotation.suspicious:
            self._line("suspicious", Text("nothing", "green"))

    def _line(self, label: str, text: Text, style: str = "bold", bar: str = " ", indent: int = 0) -> None:
        width = max(self._console.width - _GUTTER - 3 - indent, 20)
        for line in text.wrap(self._console, width, overflow="fold") or [Text()]:
            gutter = Text.assemble((label.rjust(_GUTTER), style), (f" {bar} ", "dim"), " " * indent)
            self._console.print(gutter + line, soft_wrap=True)
            label = ""


def _badge(number: int, decision: PlacedDecision) -> Text:
    return Text(f"[{number}!]", "bold red") if decision.suspicious else Text(f"[{number}]", "bold blue")


def _note(number: int, decision: PlacedDecision) -> Text:
    colour = "red" if decision.suspicious else "blue"
    detail = f" {_one_line(decision.detail)}" if decision.detail else ""
    move = f", {decision.before} → {decision.after}" if decision.before != decision.after else ""
    return Text.assemble(
        _badge(number, decision),
        (f" {decision.rule}", f"bold {colour}"),
        (f"{detail}, token {decision.position}{move}", colour),
        (f"\n{decision.why}", colour),
    )


def _ending(annotation: Annotation) -> Iterator[str]:
    yield annotation.answer.finish_reason or "none"
    yield f"{len(annotation.tokens)} tokens"
    if (request := annotation.capture.request) and request.error:
        yield f"the request ended with {request.error}"
        if not request.streamed:
            yield "the client got none of this answer"


def _phrases(*phrases: str) -> Text:
    return Text(" ").join(
        Text.assemble(("· " * (index > 0), "dim"), printable(phrase))
        for index, phrase in enumerate(filter(None, phrases))
    )


def _one_line(text: str) -> str:
    return printable(text.replace("\n", "↵"))


def _shortened(text: str) -> str:
    rest = f"… ({len(text)} characters)" if len(text) > _SHOWN_RESULT else ""
    return _one_line(text[:_SHOWN_RESULT]) + rest

"""The demo's one screen, filled in from the chunks of a Chat Completions stream."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from thinkrelay.telemetry.logs import printable

_TAIL_CHARACTERS = 48
_LIVE_THOUGHT_CHARACTERS = 600  # a live screen that outgrows the terminal hides its newest lines
_IMITATES = (
    "This small model was never trained to think or call tools. It imitates the example below, which is in "
    "its prompt. For a real thought (a 6 GB model, slow on a CPU), run: "
    "make demo MODEL=HuggingFaceTB/SmolLM3-3B"
)
_PACE = "On a CPU core, a 3B model writes about one token a second."


class Screen:
    def __init__(
        self, question: str, budget: int, model: str, example: Sequence[dict[str, Any]] = ()
    ) -> None:
        """`example` is the earlier turn that the model is given to imitate, if there is one."""
        self._question, self._budget, self._model, self._example = question, budget, model, example
        self._thought = self._content = self._name = self._arguments = self._finish = ""
        self._usage: dict[str, Any] = {}
        self._explain: dict[str, Any] = {}

    def take(self, chunk: dict[str, Any]) -> None:
        self._usage = chunk.get("usage") or self._usage
        self._explain = chunk.get("explain") or self._explain
        for choice in chunk["choices"]:
            delta = choice["delta"]
            self._thought += delta.get("reasoning_content") or ""
            self._content += delta.get("content") or ""
            self._finish = choice.get("finish_reason") or self._finish
            for call in delta.get("tool_calls") or ():
                self._name += call["function"].get("name") or ""
                self._arguments += call["function"].get("arguments") or ""

    def __rich__(self) -> Table:
        table = Table.grid(padding=(0, 2))
        table.add_column(style="dim", no_wrap=True)
        table.add_column(style="bold cyan", no_wrap=True)
        table.add_column(overflow="fold")
        table.add_row()
        for row in self._rows():
            table.add_row(*row)
        return table

    def _rows(self) -> Iterator[tuple[str, str, RenderableType]]:
        yield "", "Model", _text(self._model)
        yield "", "", _text(_IMITATES if self._example else _PACE)
        if self._example:
            yield "client", "Example", _text("\n".join(_example_lines(self._example)), "dim")
        yield "client", "Question", _text(self._question)
        yield "", "", _fields(tool_choice="required", thinking_token_budget=self._budget)
        if self._explain:
            yield from self._relay()
        thought = self._thought.strip()
        if not self._finish and len(thought) > _LIVE_THOUGHT_CHARACTERS:
            thought = "…" + thought[-_LIVE_THOUGHT_CHARACTERS:]
        yield "decode", "Imitated thought" if self._example else "Thought", _text(thought, "italic yellow")
        if self._content.strip():
            yield "", "Content", _text(self._content.strip())
        yield "", "Call", _text(f"{self._name}({self._arguments})" if self._name else "", "bold green")
        if self._explain:
            yield "router", "Decisions", self._decisions()
        if self._usage:
            reasoning = self._usage["completion_tokens_details"]["reasoning_tokens"]
            tokens = f"{self._usage['completion_tokens']} tokens, {reasoning} of them thought"
            yield "client", "Finish", _text(f"{self._finish}: {tokens}")

    def _relay(self) -> Iterator[tuple[str, str, RenderableType]]:
        prefill = self._explain["reasoning_prefill"]
        tail = self._explain["prompt_tail"][-_TAIL_CHARACTERS:]
        yield "router", "Prompt tail", _text("…" + tail.replace("\n", "\\n"), "magenta")
        shown = ("tail", "marker", "starts_in_reasoning", "expects_reasoning")
        yield "", "ReasoningPrefill", _fields(**{name: prefill[name] for name in shown})
        hand_off = self._explain["choices"][0]["attempts"][0]["hand_off"]
        shown = ("thinking", "require_reasoning", "constraint_mode", "tokens")
        yield "prefill", "Hand-off", _fields(**{name: hand_off[name] for name in shown})

    def _decisions(self) -> Table:
        table = Table.grid(padding=(0, 1))
        table.add_column(justify="right", style="dim", no_wrap=True)
        table.add_column(overflow="fold")
        for decision in self._explain["choices"][0]["decisions"]:
            rule = _text(decision["rule"], "bold")
            table.add_row(f"token {decision['position']}", Text.assemble(rule, " ", _text(decision["why"])))
        return table


def _example_lines(messages: Sequence[dict[str, Any]]) -> Iterator[str]:
    for message in messages:
        if thought := message.get("reasoning_content"):
            yield f"thought: {thought}"
        for call in message.get("tool_calls", ()):
            yield "call: {name}({arguments})".format_map(call["function"])
        if content := message.get("content"):
            yield f"{message['role']}: {content}"


def _fields(**values: object) -> Text:
    pairs = (
        Text.assemble((f"{name}=", "dim"), _text(json.dumps(value, ensure_ascii=False)))
        for name, value in values.items()
    )
    return Text(" ").join(pairs)


def _text(words: str, style: str = "") -> Text:
    """Text as text: no markup is read, and no control character reaches the terminal."""
    return Text("\n".join(map(printable, words.split("\n"))), style)

"""One request's dealings with the turn memory: before its prompt is made, and after its answer."""

from array import array
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from thinkrelay.model import Prompt
from thinkrelay.parsers import SUSPICIOUS, Closing, Collected, Decision
from thinkrelay.relay.prefix_cache import shared_length
from thinkrelay.router.turns.keys import TurnKeys, copy_of, digest, thought_digest
from thinkrelay.router.turns.memory import TurnMemory
from thinkrelay.router.turns.turn import (
    ID_BYTES,
    Cause,
    Departure,
    Lineage,
    Output,
    Question,
    Recalled,
    Turn,
)

if TYPE_CHECKING:
    from thinkrelay.router.turns.valkey import ValkeyTurns

# After these decisions the model's markup is sound, whatever else is wrong with what it wrote.
_AS_WRITTEN = {"unknown_tool", "tool_ruled_out", "quoted_call", "value_mismatch", "broken_arguments"}
GARBLED = SUSPICIOUS - _AS_WRITTEN | {"name_collapsed", "turn_restarted"}


class Answer(NamedTuple):
    """A finished choice."""

    ids: "array[int]"  # These are as a prompt is to show them.
    closings: Sequence[Closing]
    sent: Collected  # The parser read this thought, this content and these calls.
    decisions: Sequence[Decision]


class RequestTurns:
    def __init__(self, memory: TurnMemory, shared: "ValkeyTurns | None", owner: str) -> None:
        self._memory, self._shared, self._owner = memory, shared, owner
        self._found: dict[bytes, Turn] = {}  # These outlive their place in the memory, if need be.
        self._base: Turn | None = None
        self._kept = 0
        self._recalled: Recalled  # `complete` sets these two.
        self._prompt: Prompt

    async def find(self, question: Question) -> list[list[Output]]:
        if self._shared:
            await self._shared.fetch(self._owner, question.keys)
        found = self._memory.find(question)
        self._found |= {turn.output.turn: turn for turns in found for turn in turns}
        return [[turn.output for turn in turns] for turns in found]

    async def complete(self, prompt: Prompt, recalled: Recalled) -> tuple[Prompt, Lineage]:
        """Put the remembered ids before those that a helper has made."""
        parent, last = self._found.get(recalled.parent), self._found.get(recalled.last_turn)
        # Any turn's thought may be needed again. The parent is renewed together with the answer.
        self._memory.keep(turn for turn in self._found.values() if turn is not parent)
        self._found = {}
        if parent:
            ids = array("I", parent.ids())
            ids += prompt.ids
            prompt = replace(prompt, ids=ids, known_start=parent.output.known_start)
            self._base, self._kept = parent, parent.output.end
        elif last and prompt.left_out:
            ids = array("I", last.ids()[: prompt.left_out * ID_BYTES]) + prompt.ids
            prompt = replace(prompt, ids=ids, left_out=0)
        self._recalled, self._prompt = recalled, prompt
        lineage = Lineage(recalled.parent.hex(), self._kept, None, recalled.restored_thoughts)
        if not recalled.last_keys:
            return prompt, lineage
        cause = recalled.cause
        if not last:
            last, hinted_cause = await self._last_turn(recalled.last_keys)
            cause = cause or hinted_cause
        if not last:
            return prompt, replace(lineage, departure=Departure(cause or Cause.FORGOTTEN, None))
        shared = shared_length(last.ids(), prompt.ids.tobytes())
        if not parent and shared:
            self._base, self._kept = next(one for one in last.with_bases() if one.kept < shared), shared
        if shared == last.output.end:  # The template has written it as the model did.
            return prompt, replace(lineage, parent=last.output.turn.hex(), new_from=shared)
        return prompt, replace(lineage, departure=Departure(cause or Cause.TEMPLATE, shared))

    def remember(self, answers: Sequence[Answer]) -> list[Turn]:
        """Keep a turn for each answer. A continued message has no place, and is not kept."""
        recalled, turns = self._recalled, list[Turn]()
        if not (place := recalled.place):
            return turns
        base, kept = self._base, self._kept
        first_thought, thoughts = recalled.first_thought, recalled.thoughts
        if base and base.output.turn == recalled.parent:
            self._memory.drop_hints(base)
        for answer in answers:
            keys = place.keys(copy_of(answer.sent.content, answer.sent.calls))
            output = self._output(answer, keys.exact)
            new_ids = self._prompt.ids[kept:].tobytes()
            turn = self._memory.named(self._owner, output.turn) or Turn(
                output, self._owner, keys.exact, base, kept, new_ids, first_thought, thoughts, keys.hints
            )
            self._memory.keep([turn])
            turns.append(turn)
            if len(turns) == 1:  # The other choices share its prompt.
                base, kept = turn, output.start
                first_thought, thoughts = first_thought + len(thoughts) // ID_BYTES, b""
        return turns

    async def publish(self, turns: Sequence[Turn]) -> None:
        if self._shared and (public := [turn for turn in turns if not turn.output.private]):
            await self._shared.publish(public)

    def _output(self, answer: Answer, key: bytes) -> Output:
        recalled, ids, sent = self._recalled, answer.ids.tobytes(), answer.sent
        is_cut = sent.finish_reason == "length" or sent.stop_string is not None
        return Output(
            turn=digest(recalled.prompt_digest, key, ids),
            ids=ids,
            thought=thought_digest(sent.reasoning),
            closings=tuple(answer.closings),
            prefill=self._prompt.prefill,
            start=len(self._prompt.ids),
            setting=recalled.setting,
            known_start=self._prompt.known_start,
            garbled=is_cut or any(decision.rule in GARBLED for decision in answer.decisions),
            private=recalled.private or bool(self._base and self._base.output.private),
        )

    async def _last_turn(self, keys: TurnKeys) -> tuple[Turn | None, Cause]:
        """The conversation's last turn, though the client's copy does not fit it, and the reason."""
        by_place, by_copy, head = keys.hints
        if self._shared:
            await self._shared.fetch(self._owner, (by_place, by_copy))
        if same_copy := self._memory.under(keys.exact):
            return same_copy[-1], Cause.EDITED  # Only a thought differs.
        turn = self._memory.hinted(by_place) or self._memory.hinted(by_copy)
        if not (turn and turn.hints):
            return None, Cause.FORGOTTEN
        if head.tools != turn.hints.head.tools:
            return turn, Cause.TOOLS
        return turn, Cause.SYSTEM if head.system != turn.hints.head.system else Cause.EDITED

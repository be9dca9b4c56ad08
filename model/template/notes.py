"""Keeps a later system or developer message in its place. Inside a tool loop it must be no new question."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from thinkrelay.model.template.markup import ABOUT_THOUGHT
from thinkrelay.model.template.probes import ASK, CALL_IDS, QUESTION, REMARK, RESULT, THOUGHT, say, tool_loop
from thinkrelay.model.template.renderer import Json
from thinkrelay.model.template.traits import ANSWER, TemplateTraits
from thinkrelay.model.tokenize.control_tokens import append_mark, private_mark

SYSTEM_ROLES = ("system", "developer")
NOTE = "Probing note"
_EDGE = private_mark()  # Two of these enclose a note that passes through the template inside a result.

Render = Callable[[list[Json]], str]


@dataclass(frozen=True)
class _OwnTurn:
    """What a template writes around a user's message that follows a result."""

    result_end: str  # Without such a message, this stands in place of all three.
    before: str
    after: str


class NotePlacer:
    def __init__(self, traits: TemplateTraits, renders: Sequence[Render]) -> None:
        """`renders` are the template under each setting that bears on which thoughts it shows."""
        thought = dict.fromkeys(traits.reasoning_keys, THOUGHT)
        loop = tool_loop(as_text=not traits.object_arguments, calls=1, **thought)
        _, call, result = loop
        next_call = call["tool_calls"][0] | {"id": CALL_IDS[1]}
        next_round = [call | {"tool_calls": [next_call]}, result | {"tool_call_id": CALL_IDS[1]}]
        # Where roles must alternate, an empty answer comes before a user's message.
        gap = [say("assistant", traits.empty_answer)] * traits.alternates
        takes_notes = traits.late_system or not traits.alternates  # A note may count as a turn there.

        def stays(role: str, before: list[Json], last_text: str, rests: list[list[Json]]) -> bool:
            return all(_stays(one, before, last_text, role, rest) for one in renders for rest in rests)

        # The role in which a note is passed, by its own role, whether system text leads, and whether it
        # follows a result. It is "tool" where the note has to go inside that result.
        self._roles: dict[tuple[str, bool, bool], str] = {}
        for has_system in (False, True):
            start = [say("system", REMARK)] * (has_system and traits.first_system)
            in_loop = "user" if stays("user", [*start, *loop, *gap], RESULT, [[], next_round]) else "tool"
            outside, answered = "user", [*start, ASK, say("assistant", ANSWER)]
            for role in SYSTEM_ROLES[: 1 + traits.developer_role]:
                # A template may write a last answer in a way of its own, so a question comes last here.
                between = stays(role, answered, ANSWER, [[ASK]])
                if takes_notes and between and stays(role, [*start, ASK], QUESTION, [[]]):
                    outside = role
                if takes_notes and stays(role, [*start, *loop], RESULT, [[], next_round]):
                    in_loop = role
                self._roles |= {(role, has_system, False): outside, (role, has_system, True): in_loop}
        self._late_system = traits.late_system
        self._own_turn = _learn_own_turn(renders[0], loop)
        result_end = re.escape(self._own_turn.result_end) if self._own_turn else "(?!)"
        self._carried = re.compile(rf"{_EDGE}(.*?){_EDGE}(?:(\s*?){result_end})?", re.DOTALL)

    def place(self, messages: list[Json], start: int) -> list[Json]:
        """Give each note from `start` on a role that keeps it where it is, after any results that are due."""
        if not any(message["role"] in SYSTEM_ROLES for message in messages[start:]):
            return messages
        placed, has_system = messages[:start], bool(start)
        waiting: list[Json] = []
        in_loop = False
        for message in [*messages[start:], None]:
            role = message["role"] if message else ""
            if message and role in SYSTEM_ROLES:
                fitting = self._roles[role, has_system, in_loop]
                if self._late_system and fitting in SYSTEM_ROLES and not waiting:
                    placed.append(message | {"role": fitting})
                else:
                    waiting.append(message | {"role": fitting})
                continue
            if waiting and role != "tool":
                _add(placed, waiting, before_question=role == "user")
                waiting = []
            if message:
                placed.append(message)
                in_loop = role == "tool" or "tool_calls" in message
        return placed

    def restore(self, prompt: str) -> str:
        """Move each note out of its result, into a turn of its own if the template has markup for one."""
        return self._carried.sub(self._written, prompt) if _EDGE in prompt else prompt

    def _written(self, carried: re.Match[str]) -> str:
        note, space = carried.groups()
        if self._own_turn is None or space is None:
            return f"\n\n{note}"
        return f"{space}{self._own_turn.before}{note}{self._own_turn.after}"


def _add(placed: list[Json], notes: list[Json], *, before_question: bool) -> None:
    if before_question or placed[-1]["role"] != "tool" or all(note["role"] != "tool" for note in notes):
        placed += [note | {"role": "user"} if note["role"] == "tool" else note for note in notes]
    elif text := "\n\n".join(filter(None, (note["content"].strip() for note in notes))):
        placed[-1] = placed[-1] | {"content": append_mark(placed[-1]["content"], _EDGE + text + _EDGE)}


def _stays(render: Render, before: list[Json], last_text: str, role: str, rest: list[Json]) -> bool:
    """Whether a note in this role comes after `last_text`, and changes nothing up to there."""
    head, found, tail = render([*before, say(role, NOTE), *rest]).partition(last_text)
    without = render([*before, *rest]) or render(before)
    return bool(found) and NOTE in tail and without.startswith(head + found)


def _learn_own_turn(render: Render, loop: list[Json]) -> _OwnTurn | None:
    *turns, result = loop
    quoted = f'{RESULT} "a"\n<b>'  # A template that escapes a result would escape the note with it.
    _, verbatim, ending = render([*turns, result | {"content": quoted}]).partition(quoted)
    before, found, after = render([*loop, say("user", NOTE)]).partition(RESULT)[2].partition(NOTE)
    header = next(ending[at:] for at in range(len(ending) + 1) if after.endswith(ending[at:]))
    turn = _OwnTurn(ending.removesuffix(header), before, after.removesuffix(header))
    # The prompt's tail is read before the note is moved, so it must open the thought in the same way.
    return turn if verbatim and found and not ABOUT_THOUGHT.search(turn.result_end + turn.after) else None

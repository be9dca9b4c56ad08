"""Finds what a template writes after one of the model's turns, so that the turn's own ids can come first.

The template is shown a stand-in for the turn, which ends in a mark. The first end token after that mark is
the *joint*. Probes say whether a prompt can be joined there, and whether what follows the joint is the same
if the template is shown no earlier turn.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count, groupby, islice
from typing import NamedTuple

from thinkrelay.model.cache import Cache
from thinkrelay.model.conversation import ALL_THOUGHTS, Conversation, Message, PastCall, PromptError
from thinkrelay.model.template.probes import QUESTION, REMARK, RESULT, THOUGHT, TOOL
from thinkrelay.model.template.traits import ANSWER
from thinkrelay.model.tokenize.control_tokens import SENTINEL, any_of, private_mark
from thinkrelay.parsers import Format, Tool

CACHE_BYTES = 2**20
_MARK = private_mark()
_MARKED_ARGUMENTS = json.dumps({"city": _MARK})
_CALLED = replace(TOOL, name="probe_other")  # A probe calls this, and a short history offers another.
_NEW = "Probing news"
_MOST_KINDS = 8  # Of the messages after so many, a probe has only one of each kind.
_LEAVES_LOOP = ("answer", "user")

# A message's kind is its role. For an assistant it is "answer", "call" or "calls".
Kinds = tuple[str, ...]


class Joint(NamedTuple):
    closes_turn: bool  # Otherwise the end token begins the next message, as GLM's do.
    stands_alone: bool  # What follows is the same without the earlier turns.
    spare_call: bool = False  # The stand-in needs one more call, or the template writes no end to it.


@dataclass(frozen=True, slots=True)
class OwnTurn:
    """The prompt up to the end of this message is known as ids, so only what follows is to be rendered."""

    index: int
    last_id: int
    joint: Joint


class Setting(NamedTuple):
    """How a request's variables make the template write a history."""

    digest: bytes  # Requests with the same one have the same text for the same past.
    shows_old_thoughts: bool  # Some thought from before the last question is shown.


class Continuations:
    def __init__(
        self, write: Callable[[Conversation], str], ends: Mapping[str, int], format: Format, thinks: bool
    ) -> None:
        """`write` renders a probe. `ends` has the id of each token that ends a turn."""
        self._write, self._ends, self._format, self._thinks = write, ends, format, thinks
        self._end = re.compile(any_of(ends))
        self._settings: Cache[str, Setting] = Cache(CACHE_BYTES)
        self._joints: Cache[str, tuple[Joint | None]] = Cache(CACHE_BYTES)

    def setting(self, conversation: Conversation) -> Setting:
        key = _variables(conversation)
        setting = self._settings.get(key) or self._probe_setting(conversation)
        self._settings.put(key, setting, len(key))
        return setting

    def joint(self, conversation: Conversation, index: int) -> Joint | None:
        """How to go on from the assistant's message at `index`, or None if the template changes the past."""
        messages, kept = conversation.messages, conversation.kept_thoughts
        later = messages[index : len(messages) - conversation.continue_final_message]
        if not _results_follow_calls(later):
            return None
        kinds, is_whole = _kinds(later)
        if self._thinks and (kept == 0 or (kept not in (None, ALL_THOUGHTS) and "user" in kinds)):
            return None
        earlier_ids = [call.id for message in messages[:index] for call in message.calls]
        facts = kinds, self._keeps_ids(messages[index:], earlier_ids), bool(earlier_ids)
        key = f"{_variables(conversation)}{facts}"
        [joint] = probed = self._joints.get(key) or (self._probe_joint(conversation, *facts),)
        self._joints.put(key, probed, len(key))
        # Templates number images through the whole conversation.
        if conversation.continue_final_message or not is_whole or any(one.images for one in messages):
            return joint and joint._replace(stands_alone=False)
        return joint

    def shown(self, conversation: Conversation, turn: OwnTurn) -> Conversation:
        """The conversation that the template is given. What users and systems said may hold a switch."""
        messages, output = conversation.messages, conversation.output
        before = messages[: turn.index]
        if turn.joint.stands_alone:
            before = [one for one in before if one.role != "assistant" and one.role != "tool"]
            output = replace(output, tools=(TOOL,)) if output.tools else output
        stand_in = _stand_in(messages[turn.index], turn.joint.spare_call)
        return replace(conversation, messages=[*before, stand_in, *messages[turn.index + 1 :]], output=output)

    def after(self, text: str, turn: OwnTurn) -> tuple[str, bool]:
        """The text of `shown` from the joint on, and whether the turn has written that first token itself."""
        if not (end := self._joint_in(text)):
            raise PromptError("the model's chat template writes no end to a past turn", "messages")
        has_ended = turn.last_id in self._ends.values()
        return text[end.start() :], self._ends[end[0]] == turn.last_id or (
            has_ended and turn.joint.closes_turn
        )

    def _joint_in(self, text: str) -> re.Match[str] | None:
        return self._end.search(text, mark) if (mark := text.rfind(_MARK)) >= 0 else None

    def _keeps_ids(self, messages: list[Message], earlier_ids: list[str]) -> bool:
        """Whether these messages' calls keep their ids. Any other id depends on the calls before it."""
        later = [call for message in messages for call in message.calls]
        ids = {call.id for call in later}
        return (
            len(ids) == len(later)
            and all(call.id and self._format.accepts_call_id(call.id, call.name) for call in later)
            and ids.isdisjoint(earlier_ids)
        )

    def _attempt(self, conversation: Conversation) -> str:
        try:
            return self._write(conversation)
        except PromptError:
            return ""

    def _probe_setting(self, conversation: Conversation) -> Setting:
        loop = ("call", "tool") * bool(conversation.output.tools)
        old = [*_messages(("system", "user", *loop, "answer"), count()), Message("user", _NEW)]
        text = self._attempt(_probe(conversation, old)).rpartition(_NEW)[0].replace(SENTINEL, "")
        digest = hashlib.sha256(f"{conversation.kept_thoughts}{text}".encode()).digest()[:8]
        return Setting(digest, THOUGHT in text or (conversation.kept_thoughts or 0) > 1)

    def _probe_joint(
        self, conversation: Conversation, kinds: Kinds, own_ids: bool, after_calls: bool
    ) -> Joint | None:
        ids = (self._format.call_id(_CALLED.name, number) if own_ids else "call_0" for number in count())
        loop = ("call", "tool") * after_calls
        past = _messages(("system", "user", *loop, "answer", "user", *loop, *loop), ids)
        later = _messages(kinds, ids)
        news = [f"{_NEW} {number}." for number, one in enumerate(later) if one.role != "assistant"]
        texts = iter(news)
        later = [one if one.role == "assistant" else replace(one, content=next(texts)) for one in later]
        probe = _probe(conversation, past + later)

        def written(messages: list[Message], stands_alone: bool, spare_call: bool) -> str:
            turn = OwnTurn(len(past), 0, Joint(True, stands_alone, spare_call))
            return self._attempt(self.shown(replace(probe, messages=messages), turn))

        def joint_before_news(text: str) -> re.Match[str] | None:
            end = self._joint_in(text)
            return end if end and all(text.find(new) > end.start() for new in news) else None

        plain = written(probe.messages, False, False)
        spare_call = not joint_before_news(plain)
        text = written(probe.messages, False, True) if spare_call else plain
        if not (end := joint_before_news(text)) or not plain.endswith(text[end.end() :]):
            return None
        if any(kind in _LEAVES_LOOP for kind in kinds):
            # The template decides: the past stays only if it would be written again, with all its thoughts.
            before = self._attempt(replace(probe, messages=past)).rstrip()
            thoughts = len(loop) + 1 if self._thinks else 0
            if not text.startswith(before) or text.partition(QUESTION)[2].count(THOUGHT) < thoughts:
                return None
            if self._thinks and THOUGHT not in text[len(before) : end.start()]:
                return None
        as_last = written([*past, later[0]], False, spare_call)
        short = written(probe.messages, True, spare_call)
        short_end = self._joint_in(short)
        stands_alone = bool(short_end and short[short_end.start() :] == text[end.start() :])
        return Joint(not as_last or bool(self._joint_in(as_last)), stands_alone, spare_call)


def _variables(conversation: Conversation) -> str:
    """All of a request, besides its messages and its tools, that a template may be told."""
    output = conversation.output
    demands = bool(output.tools), output.tool_choice, output.named_tool, output.response_schema
    switches = conversation.thinking, conversation.reasoning_effort, conversation.kept_thoughts
    return repr((demands, switches, conversation.template_kwargs))


def _stand_in(turn: Message, spare_call: bool) -> Message:
    calls = tuple(PastCall(call.id, call.name, _MARKED_ARGUMENTS) for call in turn.calls)
    if calls and spare_call:
        calls += (replace(calls[-1], id="spare"),)
    return Message("assistant", "" if calls else _MARK, THOUGHT, calls)


def _results_follow_calls(messages: list[Message]) -> bool:
    """Otherwise a later message may be moved up into the first of these, or before it."""
    if len(messages) > 1 and messages[1].role == "assistant":
        return False
    due: set[str] = set()
    for message in messages:
        if message.calls:
            due = {call.id for call in message.calls}
        elif message.role == "tool" and message.call_id not in due:
            return False
    return True


def _kinds(messages: list[Message]) -> tuple[Kinds, bool]:
    """The kinds of the messages, with no more than two alike in a row, and whether that is all of them."""
    each = (
        ("answer", "call", "calls")[min(len(one.calls), 2)] if one.role == "assistant" else one.role
        for one in messages
    )
    kinds = [kind for _, run in groupby(each) for kind in islice(run, 2)]
    rest = [kind for kind in ("system", "developer", *_LEAVES_LOOP) if kind in kinds[_MOST_KINDS:]]
    return (*kinds[:_MOST_KINDS], *rest), len(kinds) <= _MOST_KINDS


def _messages(kinds: Kinds, ids: Iterator[object]) -> list[Message]:
    """A probe's messages of these kinds. Its calls take their ids from `ids`."""
    messages: list[Message] = []
    due: list[str] = []
    for kind in kinds:
        if kind in ("call", "calls"):
            due = [str(id) for id in islice(ids, 1 + (kind == "calls"))]
            calls = tuple(PastCall(id, _CALLED.name, '{"city": "Oslo"}') for id in due)
            messages.append(Message("assistant", "", THOUGHT, calls))
        elif kind == "tool":
            messages.append(Message("tool", RESULT, call_id=due.pop(0) if len(due) > 1 else due[0]))
        elif kind == "answer":
            messages.append(Message("assistant", ANSWER, THOUGHT))
        else:
            messages.append(Message(kind, QUESTION if kind == "user" else REMARK))  # type: ignore[arg-type]
    return messages


def _probe(conversation: Conversation, messages: list[Message]) -> Conversation:
    tools: tuple[Tool, ...] = (_CALLED,) if conversation.output.tools else ()
    output = replace(conversation.output, tools=tools)
    return replace(conversation, messages=messages, output=output, continue_final_message=False)

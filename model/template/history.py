"""A conversation's messages in the shape that one template needs, with users' text escaped."""

import hashlib
import json
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from thinkrelay.model.cache import OBJECT_BYTES, Cache
from thinkrelay.model.conversation import Message, PromptError
from thinkrelay.model.template.chat_template import Json
from thinkrelay.model.template.probes import call_json, say
from thinkrelay.model.template.traits import TemplateTraits
from thinkrelay.model.tokenize.control_tokens import ControlTokenEscaper, any_of
from thinkrelay.parsers import Format
from thinkrelay.parsers.writer import WrittenCall, write_calls

FIELD = "messages"
CACHE_BYTES = 4 * 2**20
RAW_ARGUMENTS = "raw_arguments"  # This key wraps other arguments where a template needs an object.


class History:
    def __init__(self, traits: TemplateTraits, format: Format, escaper: ControlTokenEscaper) -> None:
        self._traits = traits
        self._format = format
        self._escaper = escaper
        # In an assistant's content these keep their meaning: clients send them back, and templates split on
        # them. In a run of messages a thought has no markers of its own.
        markers = [format.thought.open, format.thought.close] if format.thought else []
        self._thought_markers = re.compile(f"({any_of(markers)})")
        self._known_arguments: Cache[str, object] = Cache(CACHE_BYTES)

    def shape(self, messages: list[Message], tools_text: str = "") -> list[Json]:
        """`tools_text` is added to the system text, for a template that does not show tools itself."""
        shaped = self._convert(messages)
        if tools_text:
            leading = next((n for n, m in enumerate(shaped) if m["role"] != "system"), len(shaped))
            shaped[:leading] = [say("system", _joined(*(m["content"] for m in shaped[:leading]), tools_text))]
        traits = self._traits
        if not (traits.first_system and traits.second_system and traits.late_system):
            shaped = self._place_system_text(shaped)
        if not traits.parallel_calls:
            shaped = _one_call_a_turn(shaped)
        if not (traits.content_with_calls and traits.content_with_reasoning_and_calls):
            shaped = [part for message in shaped for part in self._keep_content_beside_calls(message)]
        return _alternating(shaped) if traits.alternates else shaped

    def _convert(self, messages: list[Message]) -> list[Json]:
        text = self._escaper.text
        converted: list[Json] = []
        made: dict[str, tuple[str, str]] = {}  # A call's id maps to the id and name that the template gets.
        calls = 0
        for message in messages:
            role: str = message.role
            if role == "assistant":
                entry = say(role, self._assistant_text(message.content))
                if message.reasoning:
                    entry |= dict.fromkeys(self._traits.reasoning_keys, text(message.reasoning, FIELD))
                shown = []
                for call in message.calls:
                    made[call.id] = id, name = (
                        self._call_id(call.id, call.name, calls),
                        text(call.name, FIELD),
                    )
                    shown.append(WrittenCall(id, name, self._arguments(call.arguments)))
                    calls += 1
                if shown:
                    entry = with_calls(entry, shown, self._traits, self._format)
            else:
                if role == "developer" and not self._traits.developer_role:
                    role = "system"
                entry = say(role, text(message.content, FIELD))
                if role == "tool" and not self._traits.results:
                    entry["role"] = "user"
                elif role == "tool":
                    id, name = made.get(message.call_id, ("", ""))
                    entry["tool_call_id"] = id or self._call_id(message.call_id, message.name, calls)
                    if name and self._traits.finds_result_names:
                        entry["name"] = name  # This spares the template a slow search of the history.
            if message.name:
                entry["name"] = text(message.name, FIELD)
            converted.append(entry)
        return converted

    def _assistant_text(self, content: str) -> str:
        if not content:
            return content
        parts = self._thought_markers.split(content)
        parts[::2] = [self._escaper.text(part, FIELD) for part in parts[::2]]
        return "".join(parts)

    def _call_id(self, id: str, name: str, index: int) -> str:
        if not self._format.accepts_call_id(id, name):
            id = self._format.call_id(name, index)
            if name not in id:
                # A drawn id would change from turn to turn, and the engines' prefix caches would miss.
                id = hashlib.sha256(str(index).encode()).hexdigest()[: len(id)]
        return self._escaper.text(id, FIELD)

    def _arguments(self, written: str) -> Any:
        shaped = self._known_arguments.get(written) or self._shape_arguments(written.strip() and written)
        self._known_arguments.put(written, shaped, OBJECT_BYTES * len(written))
        return shaped

    def _shape_arguments(self, written: str) -> object:
        traits, written = self._traits, written or "{}"
        if traits.object_arguments or not traits.text_arguments:
            try:
                if isinstance(parsed := json.loads(written), dict):
                    return self._escaper.value(parsed, FIELD)
            except (ValueError, RecursionError):
                pass  # A call that was cut, or that the model got wrong, is still part of the history.
        written = self._escaper.text(written, FIELD)
        return written if traits.text_arguments else {RAW_ARGUMENTS: written}

    def _place_system_text(self, messages: list[Json]) -> list[Json]:
        """Join leading system messages. A later one stays in place as a user's, after any results due."""
        traits = self._traits
        roles = ("system", "developer")
        leading = next((n for n, m in enumerate(messages) if m["role"] not in roles), len(messages))
        placed, rest = messages[:leading], messages[leading:]
        if placed and not (traits.first_system and (traits.second_system or leading == 1)):
            role = placed[0]["role"] if traits.first_system else "user"
            placed = [say(role, _joined(*(message["content"] for message in placed)))]
        if traits.late_system:
            return placed + rest
        waiting: list[Json] = []
        for message in rest:
            if message["role"] in roles:
                waiting.append(say("user", message["content"]))
            elif message["role"] == "tool":
                placed.append(message)
            else:
                placed += [*waiting, message]
                waiting = []
        return placed + waiting

    def _keep_content_beside_calls(self, message: Json) -> Iterator[Json]:
        traits = self._traits
        if "tool_calls" not in message or not message["content"].strip():
            yield message
            return
        thought = {key: message[key] for key in traits.reasoning_keys if key in message}
        if traits.content_with_calls:
            # It takes one of the two, and shows either as a thought.
            joined = {key: _joined(text, message["content"]) for key, text in thought.items()}
            yield (message | joined | {"content": ""}) if thought else message
        elif traits.alternates:
            yield message  # The template has no place for the thought.
        else:
            yield say("assistant", message["content"]) | thought
            yield {key: value for key, value in message.items() if key not in thought} | {"content": ""}


def with_calls(message: Json, calls: list[WrittenCall], traits: TemplateTraits, format: Format) -> Json:
    """Where the template would leave the calls out, the format writes them after the message's text."""
    if traits.calls:
        return message | {"tool_calls": [call_json(*call) for call in calls]}
    if not format.calls or format.messages:
        raise PromptError(
            "this model's chat template cannot show past tool calls; --chat-template replaces it", FIELD
        )
    before = message["content"] and message["content"] + format.calls.before
    return message | {"content": before + write_calls(format, calls)}


def _one_call_a_turn(messages: list[Json]) -> list[Json]:
    """Each call of a turn becomes a turn of its own, followed by its result."""
    starts = [n for n, message in enumerate(messages) if n == 0 or message["role"] != "tool"]
    split: list[Json] = []
    for start, end in pairwise([*starts, len(messages)]):
        turn, *results = messages[start:end]
        if len(turn.get("tool_calls", ())) < 2:
            split += messages[start:end]
            continue
        waiting: dict[str, list[Json]] = {}
        for result in reversed(results):
            waiting.setdefault(result["tool_call_id"], []).append(result)
        for call in turn["tool_calls"]:
            split.append(turn | {"tool_calls": [call]})
            if answers := waiting.get(call["id"]):
                split.append(answers.pop())
            turn = say("assistant", "")
        split += [result for answers in waiting.values() for result in reversed(answers)]
    return split


def _alternating(messages: list[Json]) -> list[Json]:
    """Neighbours of one role are joined, and a turn that is missing is left empty."""
    turns: list[tuple[Json, list[str]]] = []
    due = "user"
    for message in messages:
        role = message["role"]
        if role in ("user", "assistant") and "tool_calls" not in message:
            if role != due and turns and turns[-1][0]["role"] == role and "tool_calls" not in turns[-1][0]:
                turns[-1][1].append(message["content"])
                continue
            if role != due:
                turns.append((say(due, ""), []))
            due = "assistant" if role == "user" else "user"
        turns.append((message, [message["content"]]))
    return [message | {"content": _joined(*texts)} for message, texts in turns]


def _joined(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))

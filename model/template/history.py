"""A conversation's messages in the shape that one template needs, with users' text escaped."""

import hashlib
import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

from thinkrelay.model.cache import OBJECT_BYTES, Cache
from thinkrelay.model.conversation import Message, PromptError
from thinkrelay.model.template.fitting import FittedTemplate
from thinkrelay.model.template.notes import SYSTEM_ROLES, NotePlacer
from thinkrelay.model.template.pairing import joined, paired
from thinkrelay.model.template.past_thoughts import KeepSwitch, ThoughtBlocks, without_old_thoughts
from thinkrelay.model.template.probes import call_json, say, tool_loop
from thinkrelay.model.template.renderer import Json
from thinkrelay.model.template.spellings import ResultSeparator, command_hider
from thinkrelay.model.template.traits import Opening, TemplateTraits
from thinkrelay.model.tokenize.control_tokens import ControlTokenEscaper, any_of, private_mark
from thinkrelay.model.tokenize.encoder import Encoder
from thinkrelay.parsers import Format
from thinkrelay.parsers.writer import WrittenCall, write_calls

FIELD = "messages"
CACHE_BYTES = 4 * 2**20
RAW_ARGUMENTS = "raw_arguments"  # This key wraps other arguments where a template needs an object.
TEXT_DUE = private_mark()  # Before a call's name, this says that the template left out the turn's text.
SHORT_ID = 9  # Every template takes an id of this many letters and digits.

Label = tuple[str, str]  # A template knows a call by this id and name.


class HistoryShaper:
    def __init__(
        self,
        fitted: FittedTemplate,
        tools: list[Json] | None,
        format: Format,
        escaper: ControlTokenEscaper,
        encoder: Encoder,
    ) -> None:
        """`tools` are those with which to probe, and None for conversations that offer none."""
        template, on = fitted.template, fitted.switch.on
        self._traits = traits = fitted.traits
        self._format = format
        self._escaper = escaper
        self._hide_commands = command_hider(template)
        self._blocks = ThoughtBlocks(format)
        self.keep_switch = KeepSwitch(template, on, traits)
        settings = [on, on | self.keep_switch.drop] if self.keep_switch.drop else [on]
        renders = [partial(template.attempt, tools=tools, variables=one) for one in settings]
        self._notes = NotePlacer(traits, renders)
        two_results = renders[0](tool_loop(as_text=not traits.object_arguments, calls=2))
        self._separator = ResultSeparator.learn(two_results, encoder)
        # These keep their meaning in a continued message. A run of messages has no such markers.
        markers = [format.thought.open, format.thought.close] if format.thought else []
        self._thought_markers = re.compile(f"({any_of(markers)})")
        self._drops_text = not (
            traits.content_with_reasoning_and_calls
            and traits.content_with_past_calls
            and traits.content_with_later_calls
        )
        # Where roles must alternate, a text that the template drops cannot have a turn of its own.
        self._inserts_text = bool(traits.alternates and traits.call_lead and not traits.content_with_calls)
        self._known_arguments: Cache[str, object] = Cache(CACHE_BYTES)

    def shape(
        self,
        messages: list[Message],
        tools_text: str = "",
        *,
        continued: bool = False,
        kept_thoughts: int | None = None,
    ) -> list[Json]:
        """`tools_text` is added to the system text, for a template that does not show tools itself."""
        traits = self._traits
        past, ending = (messages[:-1], messages[-1:]) if continued else (messages, [])
        if traits.reasoning_keys:
            lifted = self._blocks.lifted
            past = [lifted(one) if one.role == "assistant" and one.content else one for one in past]
        if kept_thoughts is not None:
            past = without_old_thoughts(past, kept_thoughts)
        shaped = self._convert(paired(past + ending, traits), continued)
        if self._separator:
            self._separator.guard(shaped)
        if tools_text:
            tools_text = self._hide_commands(tools_text) if self._hide_commands else tools_text
            leading = next((n for n, m in enumerate(shaped) if m["role"] != "system"), len(shaped))
            shaped[:leading] = [say("system", joined(*(m["content"] for m in shaped[:leading]), tools_text))]
        shaped = self._place_system_text(shaped)
        _open_with_user(shaped, traits.openings)
        if not traits.parallel_calls:
            shaped = _one_call_a_turn(shaped)
        if self._drops_text:
            shaped = list(self._keep_content_beside_calls(shaped))
        return _alternating(shaped, traits.empty_answer) if traits.alternates else shaped

    def restore_texts(self, prompt: str, shaped: list[Json]) -> str:
        """Put in their places the notes, and the texts beside calls, that the template has none for."""
        prompt = self._notes.restore(prompt)
        if not self._inserts_text:
            return prompt
        first, *rest = prompt.split(self._traits.call_lead + TEXT_DUE)
        texts = (m["content"] for m in shaped if "tool_calls" in m and m["content"].strip())
        pieces = (text + self._traits.call_lead + piece for text, piece in zip(texts, rest, strict=False))
        return (first + "".join(pieces)).replace(TEXT_DUE, "")

    def _convert(self, messages: list[Message], continued: bool) -> list[Json]:
        converted: list[Json] = []
        labels: dict[str, Label] = {}
        calls = 0
        for message in messages:
            converted.append(self._shaped(message, calls, labels, continued and message is messages[-1]))
            calls += len(message.calls) if message.role == "assistant" else 0
        return converted

    def _shaped(self, message: Message, calls_before: int, labels: dict[str, Label], is_open: bool) -> Json:
        """The message as the template takes it. Its calls join `labels`, by the client's ids."""
        text, traits = self._text if self._hide_commands else self._escaper.text, self._traits
        role: str = message.role
        if role == "assistant":
            entry = say(role, message.content and self._assistant_text(message, is_open))
            if not (message.content or message.calls or is_open):
                entry["content"] = traits.empty_answer
            if message.reasoning:
                entry |= dict.fromkeys(traits.reasoning_keys, text(message.reasoning, FIELD))
            shown = []
            for number, call in enumerate(message.calls, calls_before):
                labels[call.id] = label = self._call_id(call.id, call.name, number), text(call.name, FIELD)
                shown.append(WrittenCall(*label, self._arguments(call.arguments)))
            if shown:
                entry = with_calls(entry, shown, traits, self._format)
        else:
            if role == "developer" and not traits.developer_role:
                role = "system"
            entry = say(role, text(message.content, FIELD))
            if role == "tool" and not traits.results:
                entry["role"] = "user"
            elif role == "tool":
                id, name = labels.get(message.call_id, ("", ""))
                entry["tool_call_id"] = id or self._call_id(message.call_id, message.name, calls_before)
                if name and traits.finds_result_names:
                    entry["name"] = name  # This spares the template a slow search of the history.
        if message.name:
            entry["name"] = text(message.name, FIELD)
        return entry

    def _text(self, text: str, field: str) -> str:
        text = self._escaper.text(text, field)
        return self._hide_commands(text) if self._hide_commands else text

    def _assistant_text(self, message: Message, is_open: bool) -> str:
        thought = self._format.thought
        if is_open:
            parts = self._thought_markers.split(message.content)
            parts[::2] = (self._text(part, FIELD) for part in parts[::2])
            return "".join(parts)
        if thought and not self._traits.reasoning_keys and (block := self._blocks.split(message.content)):
            # With no field for a thought, it stays in the text, between the model's own markers.
            inside, after = (self._text(part, FIELD) for part in block)
            return thought.open + inside + thought.close + after
        return self._text(message.content, FIELD)

    def _call_id(self, id: str, name: str, index: int) -> str:
        if not self._format.accepts_call_id(id, name):
            id = self._format.call_id(name, index, partial(_steady_id, index))
        if not (self._traits.any_ids or (len(id) == SHORT_ID and id.isalnum())):
            id = _steady_id(index, SHORT_ID)
        return self._escaper.text(id, FIELD)

    def _arguments(self, written: str) -> Any:
        shaped = self._known_arguments.get(written) or self._shape_arguments(written)
        self._known_arguments.put(written, shaped, OBJECT_BYTES * len(written))
        return shaped

    def _shape_arguments(self, written: str) -> object:
        traits, written = self._traits, written if written.strip() else "{}"
        if traits.object_arguments or not traits.text_arguments:
            try:
                if isinstance(parsed := json.loads(written), dict):
                    return self._escaper.value(parsed, FIELD)
            except (ValueError, RecursionError):
                pass  # A call that was cut, or that the model got wrong, is still part of the history.
        written = self._escaper.text(written, FIELD)
        return written if traits.text_arguments else {RAW_ARGUMENTS: written}

    def _place_system_text(self, messages: list[Json]) -> list[Json]:
        """Join leading system messages where the template takes one, and keep later ones where they are."""
        traits, leading = self._traits, _system_length(messages)
        messages = self._notes.place(messages, leading)
        first_system = traits.first_system and (traits.system_in_loop or messages[-1]["role"] == "user")
        if leading and not (first_system and (traits.second_system or leading == 1)):
            role = messages[0]["role"] if first_system else "user"
            messages[:leading] = [say(role, joined(*(one["content"] for one in messages[:leading])))]
        return messages

    def _keep_content_beside_calls(self, messages: list[Json]) -> Iterator[Json]:
        traits = self._traits
        answers = (n for n in reversed(range(len(messages))) if _is_answer(messages[n]))
        last_answer = 0 if traits.content_with_past_calls else next(answers, 0)
        first_calls = next((n for n, message in enumerate(messages) if "tool_calls" in message), 0)
        for number, message in enumerate(messages):
            if "tool_calls" not in message:
                yield message
                continue
            if not message["content"].strip():  # Even a blank may be shown in place of the calls.
                yield message | {"content": ""}
                continue
            thought = {key: message[key] for key in traits.reasoning_keys if key in message}
            dropped = number < last_answer or (number > first_calls and not traits.content_with_later_calls)
            if self._inserts_text:
                first, *others = message["tool_calls"]
                function = first["function"] | {"name": TEXT_DUE + first["function"]["name"]}
                yield message | {"tool_calls": [first | {"function": function}, *others]}
            elif dropped or not traits.content_with_calls:
                yield say("assistant", message["content"]) | thought
                yield {key: value for key, value in message.items() if key not in thought} | {"content": ""}
            elif thought and not traits.content_with_reasoning_and_calls:
                # It takes one of the two, and shows either as a thought.
                both = {key: joined(text, message["content"]) for key, text in thought.items()}
                yield message | both | {"content": ""}
            else:
                yield message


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


def _steady_id(index: int, length: int) -> str:
    """A drawn id would change from turn to turn, and the engines' prefix caches would miss."""
    return hashlib.sha256(str(index).encode()).hexdigest()[:length]


def _system_length(messages: list[Json]) -> int:
    return next((n for n, m in enumerate(messages) if m["role"] not in SYSTEM_ROLES), len(messages))


def _is_answer(message: Json) -> bool:
    return message["role"] == "assistant" and "tool_calls" not in message


def _open_with_user(messages: list[Json], taken: frozenset[Opening]) -> None:
    """Add an empty user's message after the system text, if the template needs one there."""
    start = _system_length(messages)
    opening: Opening = ("nothing", False)
    if start < len(messages):
        if messages[start]["role"] == "user":
            return
        has_user = any(message["role"] == "user" for message in messages)
        opening = ("answer" if _is_answer(messages[start]) else "calls", has_user)
    if opening not in taken:
        messages.insert(start, say("user", ""))


def _one_call_a_turn(messages: list[Json]) -> list[Json]:
    """Each call of a turn becomes a turn of its own, followed by its result."""
    starts = [n for n, message in enumerate(messages) if n == 0 or message["role"] != "tool"]
    split: list[Json] = []
    for start, end in pairwise([*starts, len(messages)]):
        turn, *results = messages[start:end]
        if len(turn.get("tool_calls", ())) < 2:
            split += messages[start:end]
            continue
        for number, call in enumerate(turn["tool_calls"]):
            split += [turn | {"tool_calls": [call]}, *results[number : number + 1]]
            turn = say("assistant", "")
        split += results[number + 1 :]
    return split


def _alternating(messages: list[Json], empty_answer: str) -> list[Json]:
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
                turns.append((say(due, ""), [empty_answer if due == "assistant" else ""]))
            due = "assistant" if role == "user" else "user"
        turns.append((message, [message["content"]]))
    return [message | {"content": joined(*texts)} for message, texts in turns]

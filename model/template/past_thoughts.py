"""Past thoughts: those that come back inside the content, and which of them a request wants shown."""

import re
from dataclasses import replace

from thinkrelay.model.conversation import Message
from thinkrelay.model.template.chat_template import Template
from thinkrelay.model.template.markup import ABOUT_THOUGHT
from thinkrelay.model.template.probes import ASK, REMARK, THOUGHT, TOOLS, say, tool_loop
from thinkrelay.model.template.renderer import Json
from thinkrelay.model.template.traits import TemplateTraits
from thinkrelay.model.tokenize.control_tokens import any_of
from thinkrelay.parsers import Format

# Clients write these around a thought, whatever the model's own are.
COMMON_MARKERS = ("<think>", "</think>")
_NAMING_BOTH = re.compile(r" \S{1,3} ")  # This is all that stands between "<think> and </think>".


class ThoughtBlocks:
    """Finds a thought that a client sent back at the start of an assistant's content."""

    def __init__(self, format: Format) -> None:
        self._closers = dict([COMMON_MARKERS])
        if thought := format.thought:
            self._closers |= thought.variants | {thought.open: thought.close}
        self._opener = re.compile(rf"\s*({any_of(self._closers)})")

    def split(self, content: str) -> tuple[str, str] | None:
        """The block's thought, and the text after it. A marker anywhere else is a mention."""
        if not (opened := self._opener.match(content)):
            return None
        thought, closed, rest = content[opened.end() :].partition(self._closers[opened[1]])
        return (thought, rest) if closed and not _NAMING_BOTH.fullmatch(thought) else None

    def lifted(self, message: Message) -> Message:
        """The message as it would be if the client had sent that thought as reasoning."""
        if not (block := self.split(message.content)):
            return message
        thought, given = block[0].strip(), message.reasoning
        reasoning = given if thought in given else f"{given}\n\n{thought}".lstrip()
        return replace(message, content=block[1].lstrip(), reasoning=reasoning)


class KeepSwitch:
    """The variables with which a template keeps, or drops, the thoughts from before the last question.

    A variable counts if it decides on an earlier question's thought, and changes nothing without one.
    """

    def __init__(self, template: Template, on: Json, traits: TemplateTraits) -> None:
        """The variables `on` turn thinking on."""
        thought = dict.fromkeys(traits.reasoning_keys, THOUGHT)
        loop = tool_loop(as_text=not traits.object_arguments, calls=1, **thought)
        answer = say("assistant", REMARK) | thought
        probes = [([ASK, answer, ASK], None), ([*loop, answer, ASK], TOOLS)]

        def shown(given: Json) -> int:
            return sum(template.attempt(*probe, on | given).count(THOUGHT) for probe in probes)

        self.keep: Json = {}
        self.drop: Json = {}
        for name in template.names.variables if thought else ():
            if name in template.reserved or name in on or not ABOUT_THOUGHT.search(name):
                continue
            if len({template.attempt([ASK], TOOLS, on | {name: value}) for value in (True, False)}) > 1:
                continue
            if more := shown({name: True}) - shown({name: False}):
                self.keep[name], self.drop[name] = more > 0, more < 0

    def variables(self, questions: int | None) -> Json:
        if questions is None:
            return {}
        return self.keep if questions > 1 else self.drop


def without_old_thoughts(messages: list[Message], questions: int) -> list[Message]:
    """Leave only the thoughts that follow the last so many users' messages."""
    asked = [index for index, message in enumerate(messages) if message.role == "user"]
    if questions > len(asked):
        return messages
    end = asked[-questions] if questions else len(messages)
    return [replace(one, reasoning="") if one.reasoning else one for one in messages[:end]] + messages[end:]

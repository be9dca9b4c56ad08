"""What a template takes as history, learnt by rendering probes and looking at what survives."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from thinkrelay.model.template.chat_template import Template
from thinkrelay.model.template.markup import ABOUT_THOUGHT
from thinkrelay.model.template.probes import (
    ARGUMENTS,
    ASK,
    CALL_IDS,
    QUESTION,
    REMARK,
    RESULT,
    THOUGHT,
    TOOL,
    TOOLS,
    call_json,
    say,
    tool_json,
    tool_loop,
)
from thinkrelay.model.template.renderer import Json
from thinkrelay.parsers import Tool

# transformers fills in the first two from one another.
REASONING_KEYS = (("reasoning_content", "thinking"), ("reasoning",))
ANSWER, OTHER_RESULT = "Probing answer", "Probing outcome"

# What follows the system text: nothing, an answer or calls, and whether a user's message comes later.
Opening = tuple[Literal["nothing", "answer", "calls"], bool]


@dataclass(frozen=True)
class TemplateTraits:
    tools: bool  # The template shows the tools that it is given.
    bare_tools: bool  # It takes a tool with no description or parameters.
    object_arguments: bool
    text_arguments: bool
    results: bool
    finds_result_names: bool  # It searches the history for the name of a result that has none.
    results_apart: bool  # It shows a result that does not directly follow its call.
    stray_results: bool  # It shows a result that answers no call.
    any_ids: bool  # It takes ids other than those of nine letters and digits.
    repeated_ids: bool  # It takes an id that an earlier turn has used.
    parallel_calls: bool
    reasoning_keys: tuple[str, ...]  # There are none if it never shows past reasoning.
    content_with_calls: bool
    content_with_reasoning_and_calls: bool
    content_with_past_calls: bool  # It still shows the text beside calls once an answer has followed.
    content_with_later_calls: bool  # It shows that text in every turn of calls, and not only in the first.
    call_lead: str  # This is what it writes from where an answer would begin to the first call's name.
    empty_answer: str  # This is the least that it takes as an assistant's text.
    developer_role: bool
    first_system: bool
    system_in_loop: bool  # It shows the system text even if the last message is not a user's.
    second_system: bool
    late_system: bool  # It shows a later system message, and leaves it where it is.
    alternates: bool  # It demands that user and assistant take turns.
    openings: frozenset[Opening]  # It takes these with no user's message before them.

    @property
    def calls(self) -> bool:
        return self.object_arguments or self.text_arguments


def reasoning_keys(template: Template, thinking_on: Json) -> tuple[str, ...]:
    """The fields from which it shows a past thought, beside calls or before an answer."""
    own = ((name,) for name in template.names.fields if ABOUT_THOUGHT.search(name))
    for keys in (*REASONING_KEYS, *own):
        fields = dict.fromkeys(keys, THOUGHT)
        turns = [tool_loop(as_text=as_text, calls=1, **fields) for as_text in (False, True)]
        turns.append([ASK, say("assistant", REMARK) | fields])
        if any(
            THOUGHT in template.attempt(one, TOOLS, thinking_on, generation_prompt=False) for one in turns
        ):
            return keys
    return ()


def learn_traits(template: Template, thinking_on: Json, tools: list[Json] | None = TOOLS) -> TemplateTraits:
    """Some templates treat a history otherwise when no `tools` are offered."""

    def render(messages: list[Json]) -> str:
        return template.attempt(messages, tools, thinking_on)

    def keeps(messages: list[Json], *texts: str) -> bool:
        rendering = render(messages)
        return all(text in rendering for text in texts)

    first, second = (str(arguments["city"]) for arguments in ARGUMENTS)
    from_objects, from_text = render(tool_loop(as_text=False)), render(tool_loop(as_text=True))
    # A Python dict printed as it is, or JSON encoded twice, is not what the model writes.
    objects = first in from_objects and str(ARGUMENTS[0]) not in from_objects
    text = first in from_text and f'\\"{first}' not in from_text

    def loop(calls: int = 1, **fields: str) -> list[Json]:
        return tool_loop(as_text=not objects, calls=calls, **fields)

    def with_result_name(name: str) -> str:
        *turns, result = loop()
        return render([*turns, result | {"name": name}])

    keys = reasoning_keys(template, thinking_on)
    with_thought = loop(1, content=REMARK, **dict.fromkeys(keys, THOUGHT))
    shown_call = [first] if objects or text else []
    system, answer = say("system", REMARK), say("assistant", ANSWER)
    developer, stranger = (render([say(role, REMARK), ASK]) for role in ("developer", "stranger"))
    _, call, result = loop()
    other_result = result | {"content": OTHER_RESULT}
    stray = other_result | {"tool_call_id": CALL_IDS[1]}
    arguments = ARGUMENTS[1] if objects else json.dumps(ARGUMENTS[1])

    def with_second_call(id: str, content: str = "") -> str:
        again = call | {"content": content, "tool_calls": [call_json(id, "probe_other", arguments)]}
        return render([*loop(), again, other_result | {"tool_call_id": id}]).replace(id, CALL_IDS[0])

    notes = [answer, say("user", REMARK)]
    late_systems = [[ASK, answer, system, ASK], [*loop(), system]]
    late_system = all(keeps([say("system", THOUGHT), *rest], THOUGHT, REMARK) for rest in late_systems)
    late_system &= REMARK in render(late_systems[0]).partition(ANSWER)[2]
    notes += [system] * late_system
    strays = [[ASK, stray], [system, stray, ASK], [*loop(), stray], [*loop(), other_result]]
    strays += [[*loop(), answer, other_result], [*loop(), stray | {"content": RESULT}, ASK, stray]]
    return TemplateTraits(
        tools=keeps([ASK], TOOL.name),
        bare_tools=bool(template.attempt([ASK], [tool_json(Tool(TOOL.name))])),
        object_arguments=objects,
        text_arguments=text,
        results=keeps(loop(), RESULT),
        finds_result_names=render(loop()) == with_result_name(TOOL.name) != with_result_name("other"),
        results_apart=all(keeps([ASK, call, note, result], RESULT, note["content"]) for note in notes),
        stray_results=all(keeps(messages, OTHER_RESULT) for messages in strays),
        any_ids=bool(with_second_call("probing_id_of_any_length")) or not with_second_call(CALL_IDS[1]),
        repeated_ids=with_second_call(CALL_IDS[0]) == with_second_call(CALL_IDS[1]),
        parallel_calls=keeps(loop(2), first, second),
        reasoning_keys=keys,
        content_with_calls=keeps(loop(content=REMARK), REMARK, *shown_call),
        content_with_reasoning_and_calls=keeps(with_thought, REMARK, *shown_call),
        content_with_past_calls=keeps([*loop(content=REMARK), answer, ASK], REMARK),
        content_with_later_calls=REMARK in with_second_call(CALL_IDS[1], REMARK),
        call_lead=_call_lead(render([ASK, answer]), render([ASK, call])),
        empty_answer="" if render([ASK, say("assistant", ""), ASK]) else " ",
        # A template that prints any role's name does not thereby know this one.
        developer_role=REMARK in developer and developer != stranger.replace("stranger", "developer"),
        first_system=keeps([system, ASK], REMARK, QUESTION),
        system_in_loop=keeps([system, ASK, answer], REMARK),
        second_system=keeps([say("system", THOUGHT), system, ASK], THOUGHT, REMARK),
        late_system=late_system,
        alternates=not render([ASK, ASK]),
        openings=_openings(render, [call, result]),
    )


def _call_lead(with_answer: str, with_call: str) -> str:
    start, answered, _ = with_answer.partition(ANSWER)
    lead, named, _ = with_call.removeprefix(start).partition(TOOL.name)
    return lead if answered and named and with_call.startswith(start) else ""


def _openings(render: Callable[[list[Json]], str], loop: list[Json]) -> frozenset[Opening]:
    """An opening is taken if the template shows as much as after a question, and ends the prompt alike."""
    system, question, answer = say("system", REMARK), say("user", THOUGHT), say("assistant", ANSWER)
    texts = (REMARK, ANSWER, RESULT, str(TOOL.description), str(ARGUMENTS[0]["city"]))
    ending = render([system, question]).rpartition(THOUGHT)[2].strip()[-4:]

    def seen(messages: list[Json]) -> tuple[bool, ...]:
        text = render(messages)
        return bool(text), text.rstrip().endswith(ending), *(one in text for one in texts)

    def takes(rest: list[Json]) -> bool:
        starts = [[system], []] if rest else [[system]]
        return all(seen([*start, *rest]) == seen([*start, question, *rest]) for start in starts)

    histories: dict[Opening, list[Json]] = {
        ("nothing", False): [],
        ("answer", False): [answer],
        ("answer", True): [answer, ASK],
        ("calls", False): loop,
        ("calls", True): [*loop, answer, ASK],
    }
    return frozenset(opening for opening, rest in histories.items() if takes(rest))

"""What a template takes as history, learnt by rendering probes and looking at what survives."""

from dataclasses import dataclass

from thinkrelay.model.template.chat_template import Json, Template
from thinkrelay.model.template.probes import (
    ARGUMENTS,
    ASK,
    QUESTION,
    REMARK,
    RESULT,
    THOUGHT,
    TOOL,
    TOOLS,
    say,
    tool_json,
    tool_loop,
)
from thinkrelay.model.template.source import ABOUT_THOUGHT
from thinkrelay.parsers import Tool

# transformers fills in the first two from one another.
REASONING_KEYS = (("reasoning_content", "thinking"), ("reasoning",))


@dataclass(frozen=True)
class TemplateTraits:
    tools: bool  # The template shows the tools that it is given.
    bare_tools: bool  # It takes a tool with no description or parameters.
    object_arguments: bool
    text_arguments: bool
    results: bool
    finds_result_names: bool  # It searches the history for the name of a result that has none.
    parallel_calls: bool
    reasoning_keys: tuple[str, ...]  # There are none if it never shows past reasoning.
    content_with_calls: bool
    content_with_reasoning_and_calls: bool
    developer_role: bool
    first_system: bool
    second_system: bool
    late_system: bool
    alternates: bool  # It demands that user and assistant take turns.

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


def learn_traits(template: Template, thinking_on: Json) -> TemplateTraits:
    def render(messages: list[Json]) -> str:
        return template.attempt(messages, TOOLS, thinking_on)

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

    def with_thought(keys: tuple[str, ...], content: str = "") -> list[Json]:
        return loop(1, content=content, **dict.fromkeys(keys, THOUGHT))

    def with_result_name(name: str) -> str:
        *turns, result = loop()
        return render([*turns, result | {"name": name}])

    keys = reasoning_keys(template, thinking_on)
    shown_call = [first] if objects or text else []
    system, answer = say("system", REMARK), say("assistant", "Probing answer")
    developer, stranger = (render([say(role, REMARK), ASK]) for role in ("developer", "stranger"))
    return TemplateTraits(
        tools=keeps([ASK], TOOL.name),
        bare_tools=bool(template.attempt([ASK], [tool_json(Tool(TOOL.name))])),
        object_arguments=objects,
        text_arguments=text,
        results=keeps(loop(), RESULT),
        finds_result_names=render(loop()) == with_result_name(TOOL.name) != with_result_name("other"),
        parallel_calls=keeps(loop(2), first, second),
        reasoning_keys=keys,
        content_with_calls=keeps(loop(content=REMARK), REMARK, *shown_call),
        content_with_reasoning_and_calls=keeps(with_thought(keys, REMARK), REMARK, *shown_call),
        # A template that prints any role's name does not thereby know this one.
        developer_role=REMARK in developer and developer != stranger.replace("stranger", "developer"),
        first_system=keeps([system, ASK], REMARK, QUESTION),
        second_system=keeps([say("system", THOUGHT), system, ASK], THOUGHT, REMARK),
        late_system=keeps([say("system", THOUGHT), ASK, answer, system, ASK], THOUGHT, REMARK),
        alternates=not render([ASK, ASK]),
    )

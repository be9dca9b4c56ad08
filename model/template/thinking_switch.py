"""A template's thinking switch and effort setting, found by what changes its rendering."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from thinkrelay.model.conversation import Conversation
from thinkrelay.model.template.chat_template import Template
from thinkrelay.model.template.markup import ABOUT_EFFORT, ABOUT_THOUGHT, TAG, pairs_in
from thinkrelay.model.template.probes import ASK, QUESTION, REMARK, THOUGHT, TOOLS, say, tool_loop
from thinkrelay.model.template.renderer import Json, SourceNames
from thinkrelay.model.template.shape import COMMAND, THOUGHT_FIELD

LEVELS = ("minimal", "low", "medium", "high", "xhigh", "max")
OFF_WORDS = (
    "none",
    "no_think",
    "nothink",
    "no_thinking",
    "off",
    "disabled",
    "disable",
    "chat",
    "false",
    "no",
)
_NONSENSE = "unheard"
ON_WORDS = ("thinking", "think", "enabled", "enable", "on", "reasoning", "true", "yes")
_TRUTHS = {"true": True, "false": False}
_SWITCH_WORDS = dict.fromkeys((*ON_WORDS, "1"), True) | dict.fromkeys((*OFF_WORDS, "0"), False)
_NEGATIVE = re.compile(r"(?<![a-z])(?:no|non|not|skip|disabled?|without|hide|suppress)", re.IGNORECASE)
_COMMAND = re.compile(r"/\w+")


@dataclass(frozen=True)
class Efforts:
    variable: str
    levels: tuple[str, ...]
    off_word: str  # the value that asks for no thought; empty if the template knows none
    any_word: bool  # it prints whatever it is given

    def nearest(self, effort: str) -> str:
        """A tie goes to the higher level. A word that is no level is for the template to judge."""
        if self.any_word or effort not in ("none", *LEVELS):
            return effort
        if effort == "none":
            return self.off_word or self.levels[0]
        return min(reversed(self.levels), key=lambda level: abs(LEVELS.index(level) - LEVELS.index(effort)))


def learn_efforts(names: SourceNames, render: Callable[[Json], str]) -> Efforts | None:
    """`render` gives a prompt under some variables, or nothing if the template refuses them."""
    for variable in filter(ABOUT_EFFORT.search, names.variables):
        shown = {
            word: text for word in (*LEVELS, *OFF_WORDS, _NONSENSE) if (text := render({variable: word}))
        }
        if len(set(shown.values())) < 2:
            continue
        otherwise = shown.get(_NONSENSE, "")
        if _NONSENSE in otherwise.lower():
            return Efforts(variable, LEVELS, "", any_word=True)
        known = [word for word, text in shown.items() if text != otherwise]
        # What it does for a word that it does not know is a level too. Its source may name that one.
        unknown = [level for level in LEVELS if shown.get(level) == otherwise]
        known += [level for level in unknown if level in names.texts] or {"medium", "high"} & {*unknown}
        if levels := tuple(level for level in LEVELS if level in known):
            off_words = (w for w in OFF_WORDS if w in known or (w in shown and w in names.texts))
            off_word = next((w for w in off_words if shown[w] != shown[levels[-1]]), "")
            return Efforts(variable, levels, off_word, any_word=False)
    return None


class ThinkingSwitch:
    """`on` and `off` are the variables that set it. They may be an effort's, or a command for a message."""

    def __init__(self, template: Template) -> None:
        self.template = template
        self.on: Json = {}
        self.off: Json = {}
        for name in template.names.variables:
            if (
                name not in template.reserved
                and not ABOUT_EFFORT.search(name)
                and (pair := self._values(name))
            ):
                self.on[name], self.off[name] = pair
        self.efforts = efforts = learn_efforts(template.names, lambda effort: self._render(self.on | effort))
        self.effort = efforts.variable if efforts else None
        self.each_effort = [{efforts.variable: level} for level in efforts.levels] if efforts else []
        if not self.on:
            self._find_in_efforts()
        if not self.on:
            self._find_in_commands()
        self._when_off = self._render(self.off)
        self._on_by_default = not self.on or self._render({}) != self._when_off
        self._tails = self._tail(self.on), self._tail(self.off)
        self._read_beside_tools = self._matters_in([ASK])
        # DeepSeek V3.1 reads its switch only for the header after a user's message.
        self._read_after_results = self._matters_in(
            *(tool_loop(as_text=as_text) for as_text in (False, True))
        )

    def variables(self, conversation: Conversation, *, effort_none_is_off: bool) -> Json:
        """What the request's own fields mean to this template. A switch set by its name outranks them."""
        effort, thinking = conversation.reasoning_effort, conversation.thinking
        if effort == "none":
            thinking = False
        elif thinking is False and (effort_none_is_off or self.effort in self.off):
            effort = "none"
        elif thinking is False and not (effort or self.off):
            effort = "none"  # With no switch, the lowest effort is the nearest to not thinking.
        elif effort and thinking is None and not self._on_by_default:
            thinking = True  # the effort would otherwise be lost
        variables: Json = {}
        if thinking is not None and self.on.keys().isdisjoint(conversation.template_kwargs):
            variables |= self.on if thinking else self.off
        efforts = self.efforts
        if efforts and effort and (effort != "none" or efforts.off_word or efforts.any_word or not self.off):
            variables[efforts.variable] = efforts.nearest(effort)
        return variables

    def as_meant(self, given: Json) -> Json:
        """The variables with each switch at a value that the template knows. To Jinja, "false" is true."""
        return {name: self._meant(name, value) for name, value in given.items()}

    def _meant(self, name: str, value: object) -> object:
        if value in self.template.names.compared.get(name, []):
            return value
        word = str(value).strip().lower() if isinstance(value, str | int) else ""
        if name not in self.on or name == self.effort or type(self.on[name]) is int:
            return _TRUTHS.get(word, value)
        if (says_yes := _SWITCH_WORDS.get(word)) is None:
            return value
        on, off = self.on[name], self.off[name]
        if isinstance(on, bool) and isinstance(off, bool):
            return says_yes  # This holds for a name such as `no_think` too.
        return on if says_yes else off

    def is_on(self, variables: Json, tail: str, *, effort_none_is_off: bool) -> bool:
        on_tail, off_tail = self._tails
        if tail.endswith(on_tail) and not off_tail.endswith(on_tail):
            return True  # whatever was asked for, as when /think in a message overrules the variable
        if effort_none_is_off and self.effort and variables.get(self.effort) in ("none", 0):
            return False
        given = {name: variables[name] for name in self.on if name in variables}
        if not given:
            return self._on_by_default
        # Only the template knows what it makes of null or of a word of its own.
        return self._render(given) != self._when_off

    def is_ignored(self, conversation: Conversation) -> bool:
        """Whether the model cannot see it in this prompt, and so does not think, as by default."""
        if self._on_by_default:
            return False
        if conversation.messages[-1].role == "tool":
            return not self._read_after_results
        return bool(conversation.output.tools) and not self._read_beside_tools

    def _values(self, name: str) -> tuple[object, object] | None:
        """For on and for off. The prompt's end shows which is which, or else the words do."""
        words = self.template.names.compared.get(name, [])
        ons: list[object] = [*(word for word in ON_WORDS if word in words), True]
        offs: list[object] = [*(word for word in OFF_WORDS if word in words), False]
        if "budget" in name.lower():
            ons, offs = [-1, 2**15], [0]
        elif _NEGATIVE.match(name):
            ons, offs = [False], [True]
        tails = {value: tail for value in (*ons, *offs, *words) if (tail := self._tail({name: value}))}
        named = bool(ABOUT_THOUGHT.search(name))
        # A variable of any other name counts only if all that it changes there is markers.
        if named or len({"".join(TAG.sub("", tail).split()) for tail in tails.values()}) == 1:
            closing = self._closing(name, tails)
            if closing and (others := [value for value in tails if value not in closing]):
                return others[0], next(value for value in (*offs, *closing) if value in closing)
        if not named:
            return None
        # With only one word in the source, any other means its opposite.
        on, off = (next((value for value in side if value in tails), None) for side in (ons, offs))
        if on is None or off is None or self._render({name: on}) == self._render({name: off}):
            return None
        return None if REMARK in self._render({name: REMARK}) else (on, off)

    def _closing(self, name: str, tails: dict[object, str]) -> list[object]:
        """The values that, unlike the others, end the prompt with a thought that is already closed."""
        if len(set(tails.values())) < 2:
            return []
        closers = {closer for _, closer in pairs_in(" ".join([*tails.values(), *self.template.names.texts]))}
        answer = say("assistant", REMARK) | dict.fromkeys((THOUGHT_FIELD, "thinking", "reasoning"), THOUGHT)
        for value in tails:
            history = self.template.attempt([ASK, answer], None, {name: value}, generation_prompt=False)
            closers.update(TAG.findall(history.partition(THOUGHT)[2].partition(REMARK)[0])[:1])
        counts = {value: sum(map(tail.count, closers)) for value, tail in tails.items()}
        return [value for value, count in counts.items() if count > min(counts.values())]

    def _find_in_efforts(self) -> None:
        if not (efforts := self.efforts):
            return
        name, off = efforts.variable, efforts.off_word
        tails: dict[object, str] = {level: self._tail({name: level}) for level in efforts.levels}
        if not off and efforts.levels[0] in self._closing(name, tails):
            off = efforts.levels[0]
        if off:
            # Switching on leaves the template's default level, if that thinks.
            default = self._render({})
            thinking = (level for level in efforts.levels if level != off)
            on = next((level for level in thinking if self._render({name: level}) == default), "")
            self.on, self.off = {name: on or efforts.nearest("high")}, {name: off}

    def _find_in_commands(self) -> None:
        commands = [t for t in self.template.names.texts if _COMMAND.fullmatch(t) and ABOUT_THOUGHT.search(t)]
        on = {COMMAND: next((command for command in commands if not _NEGATIVE.search(command)), "")}
        off = {COMMAND: next(filter(_NEGATIVE.search, commands), "")}
        for template in (self.template, self.template.reshaped(command_needs_system=True)):
            # A template that merely prints the command does not act on it.
            shown = {
                " ".join(template.attempt([ASK], None, given).replace(given[COMMAND], "", 1).split())
                for given in (on, off)
            }
            if len(shown - {""}) == 2:
                self.template, self.on, self.off = template, on, off
                return

    def _matters_in(self, *conversations: list[Json]) -> bool:
        on, off = (
            [self.template.attempt(one, TOOLS, given) for one in conversations]
            for given in (self.on, self.off)
        )
        return on != off or not any(on)

    def _render(self, variables: Json) -> str:
        return self.template.attempt([ASK], None, variables)

    def _tail(self, variables: Json) -> str:
        return self._render(variables).rpartition(QUESTION)[2]

"""The levels of effort that a template takes, and the nearest one to a level that it lacks."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from thinkrelay.model.template.renderer import Json, SourceNames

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
ABOUT_EFFORT = re.compile("effort|strength|(?:think|reason).*(?:level|depth)", re.IGNORECASE)
_NONSENSE = "unheard"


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

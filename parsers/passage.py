"""Lets plain text pass the parser's layers, which is all that most of an answer is."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from thinkrelay.parsers.events import Arguments, Content, Reasoning
from thinkrelay.parsers.patterns import MORE, Patterns

TextKind = type[Reasoning] | type[Content] | type[Arguments]


class Promise(NamedTuple):
    """Text in which `searches` find nothing becomes an event of this kind, and changes no state.

    Text with any of `characters` must go through `rewrite` first. If there is none, the parser must read it.
    """

    kind: TextKind
    characters: str
    rewrite: Callable[[str], str] | None = None
    searches: tuple[Patterns, ...] = ()  # The outermost layer's is first.


class Passage:
    def __init__(self, promise: Promise) -> None:
        self.kind, characters, self.rewrite, self.searches = promise
        self.blocks = _any_of("" if self.rewrite else characters)
        # A text in which this finds nothing passes as it is.
        self.needs_a_look = _any_of(characters + "".join(one.first_characters for one in self.searches))


passage_for: Callable[..., Passage] = lru_cache(maxsize=512)(Passage)


@lru_cache(maxsize=8192)
def divide(passage: Passage, text: str) -> tuple[str, str] | None:
    """What passes now, and the end that may still become markup. None if the parser must read the text."""
    passing = text
    for search in passage.searches:  # Each layer sees only what the one around it does not hold.
        if match := search.find(passing + MORE):
            if match.end() <= len(passing):
                return None
            passing = passing[: match.start()]
    if passage.blocks(passing):
        return None
    return passage.rewrite(passing) if passage.rewrite else passing, text[len(passing) :]


def _any_of(characters: str) -> Callable[[str], object]:
    return re.compile(f"[{re.escape(characters)}]" if characters else "(?!)").search

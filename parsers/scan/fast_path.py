"""Lets plain text pass the parser's layers, which is all that most of an answer is."""

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from thinkrelay.parsers.events import Arguments, Content, Reasoning
from thinkrelay.parsers.scan.patterns import MORE, PEEK, Patterns

TextKind = type[Reasoning] | type[Content] | type[Arguments]


class PlainText(NamedTuple):
    """Text in which `searches` find nothing becomes an event of this kind, and changes no state.

    Text with any of `characters` must go through `rewrite` first. If there is none, the parser must read it.
    """

    kind: TextKind
    characters: str
    rewrite: Callable[[str], str] | None = None
    searches: tuple[Patterns, ...] = ()  # The outermost layer's is first.
    markdown: str = ""  # Text with any of these passes too, but may open or close a quote.


class CompiledFastPath:
    def __init__(self, plain: PlainText) -> None:
        self.kind, characters, self.rewrite, self.searches, self.markdown = plain
        self.blocks = _any_of("" if self.rewrite else characters)
        # A text in which this finds nothing passes as it is.
        firsts = "".join(one.first_characters for one in self.searches).replace(" ", "")
        self.needs_a_look = _any_of(characters + self.markdown + firsts, *_after_space(self.searches))


compile_fast_path: Callable[..., CompiledFastPath] = lru_cache(maxsize=512)(CompiledFastPath)


@lru_cache(maxsize=8192)
def divide(fast_path: CompiledFastPath, text: str) -> tuple[str, str] | None:
    """Split off the end that may still become markup. Return None if the parser must read the text."""
    passing = text
    for search in fast_path.searches:  # Each layer sees only what the one around it does not hold.
        if match := search.find(passing + MORE):
            if match.end() <= len(passing):
                return None
            passing = passing[: match.start()]
    if fast_path.blocks(passing):
        return None
    return fast_path.rewrite(passing) if fast_path.rewrite else passing, text[len(passing) :]


def _after_space(searches: tuple[Patterns, ...]) -> set[str]:
    """Match markup that begins with a space by its next characters too, since most tokens hold one."""
    patterns = (pattern for search in searches for _, row in search.rows for pattern in row)
    starts = ([atom for atom in pattern[:5] if atom != PEEK] for pattern in patterns)
    literal = (takewhile(lambda atom: len(atom) == 1, start[1:]) for start in starts if start[0] == " ")
    return {" " + "".join(rf"(?:{re.escape(atom)}|\Z)" for atom in atoms) for atoms in literal}


def _any_of(characters: str, *patterns: str) -> Callable[[str], object]:
    return re.compile("|".join([f"[{re.escape(characters)}]" if characters else "(?!)", *patterns])).search

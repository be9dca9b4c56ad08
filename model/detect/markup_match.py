"""Whether a grammar admits a text's markup, for a router, which cannot afford to load xgrammar.

A value may be any text short of the next call. So this finds a table that would forbid the model's own
markup, and `thinkrelay check` has xgrammar judge the values too.
"""

import json
import re
from collections.abc import Iterable

from thinkrelay.model.template.probes import SECOND
from thinkrelay.schema.grammar.tags import Tag


def markup_fault(grammar: str, text: str) -> str:
    return "" if len(text) in _ends(json.loads(grammar)["format"], text, {0}) else "the grammar refuses it"


def _ends(tag: Tag, text: str, starts: set[int]) -> set[int]:
    """Where a match of the tag can end, if it begins at one of `starts`."""
    if not starts:
        return starts
    match tag["type"]:
        case "sequence":
            for element in tag["elements"]:
                starts = _ends(element, text, starts)
            return starts
        case "or":
            return set().union(*(_ends(element, text, starts) for element in tag["elements"]))
        case "optional":
            return starts | _ends(tag["content"], text, starts)
        case "star":
            reached = set(starts)
            while starts := _ends(tag["content"], text, starts) - reached:
                reached |= starts
            return reached
    return {end for start in starts for end in _leaf_ends(tag, text, start)}


def _leaf_ends(tag: Tag, text: str, start: int) -> Iterable[int]:
    match tag["type"]:
        case "const_string":
            return [start + len(tag["value"])] if text.startswith(tag["value"], start) else []
        case "regex":
            pattern = re.compile(tag["pattern"])
            return [end for end in range(start, len(text) + 1) if pattern.fullmatch(text, start, end)]
        case "any_text":
            return _ends_without(tag["excludes"], text, start)
    return _ends_without([SECOND.name], text, start)


def _ends_without(excluded: list[str], text: str, start: int) -> range:
    found = (text.index(one, start) + len(one) for one in excluded if one in text[start:])
    return range(start, min(found, default=len(text) + 1))

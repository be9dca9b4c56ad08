"""The grammar of a format table's markup."""

import re
from collections.abc import Iterable

from thinkrelay.parsers.format import Calls
from thinkrelay.parsers.scan.patterns import HOLE
from thinkrelay.schema.grammar.tags import Tag, newlines, optional, regex, sequence

INDEX = regex("[0-9]{1,6}")


def call_id(calls: Calls, name: str) -> Tag:
    """An id that only labels its call may be any word, unless the table gives its shape."""
    if calls.id == Calls.id and not any("{id}" in head and "{name}" not in head for head in calls.open):
        return regex("[a-zA-Z0-9_.:-]{1,64}")
    random, parts = regex(f"[a-zA-Z0-9]{{{calls.id_length}}}"), re.split(r"(\{random\})", calls.id)
    return sequence(
        *(random if part == "{random}" else layout(part, name=name, index=INDEX) for part in parts)
    )


def layout(template: str, **holes: Tag | str) -> Tag:
    """A table's markup. Its newlines, and a space that is not between words, may be left out."""
    parts: list[Tag | str] = []
    for part in re.split(rf"{HOLE.pattern}|(\n+)|(^ | (?=<))", template):
        if not part:
            continue
        if HOLE.fullmatch(part):
            parts.append(holes[part.strip("{}")])
        elif part.isspace():
            parts.append(optional(" ") if part == " " else newlines(len(part) + 1))
        else:
            parts.append(part)
    return sequence(*parts)


def forceable(templates: Iterable[str]) -> list[str]:
    """Markup with a wildcard is only ever read."""
    return [template for template in templates if "{any}" not in template and "{word}" not in template]

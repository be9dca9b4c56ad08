"""Finding markup in text that arrives in pieces.

A pattern is a row of atoms. Text is searched with one extra character on its end: MORE while the
stream goes on, OVER once it has ended. Any atom can match MORE, so a match that reaches past the
real text means "this may still become markup": the reader holds it and searches it again with the
next piece. Every atom is bounded, so what is held is too.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

Pattern = tuple[str, ...]  # An atom is one literal character, a placeholder, or one of the names below.

MORE, OVER = "\0", "\1"
SPACE = "<space>"  # This matches any whitespace, or none.
PEEK = "<peek>"  # The atoms after this must match, but their text is left unread.
NONBLANK = "<nonblank>"
ANY = "<any>"  # After SPACE and PEEK, this makes a pattern wait for the end of the whitespace.
AT_END = "<end>"
HEX = "<hex>"
HOLE = re.compile(r"(\{(?:name|id|index|key|type|word|any|callee|keyword|bare_key|typo)\})")

_SPECIAL = {
    SPACE: r"\s{0,64}+",
    PEEK: "()",
    NONBLANK: r"(?=\S.)",
    ANY: r"(?:.(?=.)|\x00?\Z)",
    AT_END: r"(?:(?=\x01\Z)|\x00?\Z)",
    HEX: r"(?:[0-9a-fA-F]|\x00?\Z)",
}
# These are the characters of a Python call's name, and of its keywords.
CALLEE, KEYWORD = r"""[^\x00-\x20"'()\[\]{},=<]""", r"""[^\x00-\x20"'()\[\]{},=]"""
_LONGEST_HOLE, _LONGEST_TYPO = 256, 40


def exact(text: str) -> Pattern:
    return tuple(text)


def shape(template: str) -> Pattern:
    """A table's markup as a model may write it: the whitespace inside may vary."""
    atoms: list[str] = []
    for part in HOLE.split(template.strip()):
        if part in ("{name}", "{id}") and atoms:
            atoms += [SPACE, part, SPACE]
        elif HOLE.fullmatch(part):
            atoms.append(part)
        else:
            atoms += [SPACE if character.isspace() else character for character in part]
    return tuple(atoms)


def misspelt(marker: str, stem: int = 3) -> list[Pattern]:
    """A tag that begins and ends as `marker` does. The list is empty if that leaves nothing to misspell."""
    stem += max(marker.rfind("<"), 0)
    has_room = len(marker) > stem + 1 and not (marker[0].isalnum() or marker[-1].isalnum())
    return [(*marker[:stem], "{typo}", marker[-1])] if has_room else []


def literals(template: str) -> list[str]:
    """The fixed pieces of a table's markup."""
    return [part.strip() for part in HOLE.split(template)[::2] if part.strip()]


def filled(template: str, **holes: str) -> str:
    return HOLE.sub(lambda hole: holes[hole[0][1:-1]], template)


class Hit(NamedTuple):
    name: str
    text: str
    holes: dict[str, str]
    following: str  # This is the next character, if it has come.


END = Hit("end", "", {}, "")
MISS = Hit("miss", "", {}, "")


class Patterns:
    """Named patterns, searched together. The earliest wins, then the first given.

    If `anchored`, they are tried only at the reader's position, and the hit is MISS when none fits.
    """

    def __init__(self, *rows: tuple[str, Iterable[Pattern]], anchored: bool = False) -> None:
        self.anchored = anchored
        self.rows = rows = tuple((name, tuple(row)) for name, row in rows)
        # By its last group's number, each pattern has its name, its PEEK's group and its holes' groups.
        self._rows: dict[int, tuple[str, int, dict[str, int]]] = {}
        sources, firsts, group = [], set(), 0
        for name, pattern in dict.fromkeys((name, pattern) for name, row in rows for pattern in row):
            groups = [atom for atom in pattern if atom == PEEK or HOLE.fullmatch(atom)]
            numbers = {atom.strip("{}"): group + place for place, atom in enumerate(groups, 1)}
            group += len(groups) + 1
            self._rows[group] = name, numbers.pop(PEEK, group), numbers
            sources.append(_source(pattern) + "()")
            firsts.add(next(atom for atom in pattern if atom != PEEK))
        regex = re.compile("|".join(sources) or "(?!)", re.DOTALL)
        self.find = regex.match if anchored else regex.search
        self.first_characters = "".join(sorted(atom for atom in firsts if len(atom) == 1))

    def hit(self, match: re.Match[str]) -> Hit:
        name, peek, numbers = self._rows[match.lastindex or 0]
        text, end = match.string, match.start(peek)
        holes = {hole: match[number] for hole, number in numbers.items()} if numbers else {}
        return Hit(name, text[match.start() : end], holes, text[end])


def _source(pattern: Pattern) -> str:
    parts, begun = [], False
    for place, atom in enumerate(pattern):
        if atom in _SPECIAL:
            parts.append(_SPECIAL[atom])
        elif len(atom) > 1:
            following = next((a for a in pattern[place + 1 :] if len(a) == 1), "<")
            parts.append(_hole(atom, pattern[0], following))
        else:
            parts.append(rf"(?:{re.escape(atom)}|\x00?\Z)" if begun else re.escape(atom))
        begun = begun or atom != PEEK
    return "".join(parts)


def _hole(atom: str, first: str, following: str) -> str:
    """A placeholder runs up to the markup that follows it. Most also stop at what may begin a marker."""
    if atom in ("{callee}", "{keyword}"):
        return f"({CALLEE if atom == '{callee}' else KEYWORD}{{0,{_LONGEST_HOLE}}}+)"
    if atom == "{bare_key}":
        return rf"([\w.-]{{0,{_LONGEST_HOLE}}}+)"
    if atom == "{typo}":  # Letters of another script, or a whole sentence, are no slip of the pen.
        return rf"((?:(?![^\W\x00-\x7f])[^\x00-\x1f<{re.escape(following)}]){{0,{_LONGEST_TYPO}}}+)"
    marker = "<" + (re.escape(first) if re.fullmatch(r"[^\w.:/-]", first) else "")
    end = "" if following.isalnum() else re.escape(following)  # Whitespace sets off a word that follows.
    if atom == "{any}":
        excluded = marker + end
    elif atom == "{key}" or (atom != "{word}" and following in '">'):
        excluded = re.escape(following)
    else:
        excluded = marker + r"\s" + end
    no_json = r"(?![{\[])" if atom in ("{name}", "{id}") else ""  # A garbled call must not wait for its end.
    return rf"((?:{no_json}[^\x00-\x1f{excluded}]{{0,{_LONGEST_HOLE}}}+)?+)"


NOTHING = Patterns()
FIRST_NONBLANK = Patterns(("nonblank", [(NONBLANK,)]))
NEXT_CHARACTER = Patterns(("character", [(ANY,)]), anchored=True)

"""Reads a schema's `pattern` as ECMA-262 does, for the grammar and for the check of a finished answer.

Schemas that come from Python may hold `\\A`, `\\Z`, `(?P<name>` or `(?i)`, and those keep Python's meaning.
"""

import re
from typing import NamedTuple

from thinkrelay.schema.patterns.characters import (
    EVERYTHING,
    Characters,
    Ranges,
    complement,
    ranges_of,
    united,
)
from thinkrelay.schema.reading import SchemaError


class Group(NamedTuple):
    opener: str  # This is as Python would write it.
    options: tuple[tuple["Node", ...], ...]


class Repeat(NamedTuple):
    node: "Node"
    least: int
    most: int | None
    lazy: bool = False


class Anchor(NamedTuple):
    at_start: bool


class Reference(NamedTuple):
    group: str


Node = Characters | Group | Repeat | Anchor | Reference


_LINE = complement(ranges_of("\n\r\u2028\u2029"))
_SHORTHANDS = {
    "d": ((48, 57),),
    "w": ((48, 57), (65, 90), (95, 95), (97, 122)),
    "s": united([(9, 13), (0x2000, 0x200A), *ranges_of(" \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff")]),
}
_SHORTHANDS |= {letter.upper(): complement(ranges) for letter, ranges in _SHORTHANDS.items()}
_CONTROLS = dict(zip("tnvfrb0", b"\t\n\v\f\r\b\0", strict=True))
_OPENER = re.compile(r"\((?:\?(?:P?<(?P<name>\w+)>|(?P<look><?[=!])|(?P<on>[ims]*)(?:-(?P<off>[ims]+))?:))?")
_QUANTIFIER = re.compile(r"(?:([*+?])|\{([0-9]{1,20})(,([0-9]{0,20}))?\})(\??)")
_REFERENCE = re.compile(r"\\([1-9][0-9]?)|\\k<(\w+)>|\(\?P=(\w+)\)")
_LEADING_FLAGS = re.compile(r"\(\?([ims]+)\)")
_CHARACTER = re.compile(
    r"\\u(?P<high>[dD][89abAB][0-9a-fA-F]{2})\\u(?P<low>[dD][c-fC-F][0-9a-fA-F]{2})"
    r"|\\(?P<hex>x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|u\{0*(?:10|[0-9a-fA-F])?[0-9a-fA-F]{1,4}\})"
    r"|(?P<property>\\[pP]\{[\w=]+\})|\\c(?P<control>[A-Za-z])"
    r"|\\(?P<letter>[dDwWsStnvfrb]|0(?![0-9]))|\\(?P<plain>[^A-Za-z0-9])|(?P<bare>[^\\])"
)


def _look(opener: str, ranges: Ranges) -> Group:
    return Group(opener, ((Characters(ranges),),))


def _word_boundary(after_word: str, after_other: str) -> Group:
    word = _SHORTHANDS["w"]
    sides = (("(?<=", after_word), ("(?<!", after_other))
    return Group("(?=", tuple((_look(behind, word), _look(ahead, word)) for behind, ahead in sides))


_POSITIONS: dict[str, Node] = {
    **dict.fromkeys(("^", r"\A"), Anchor(at_start=True)),
    **dict.fromkeys(("$", r"\Z", r"\z"), Anchor(at_start=False)),
    r"\b": _word_boundary("(?!", "(?="),
    r"\B": _word_boundary("(?=", "(?!"),
}
_POSITION = re.compile("|".join(map(re.escape, _POSITIONS)))
_IN_LINES = {"^": _look("(?<!", _LINE), "$": _look("(?!", _LINE)}


def parse_pattern(pattern: str) -> Group:
    """Raises SchemaError if it is no regular expression."""
    return _Parser(pattern).whole()


class _Parser:
    def __init__(self, pattern: str) -> None:
        self._pattern, self._at = pattern, 0

    def whole(self) -> Group:
        flags = leading[1] if (leading := self._match(_LEADING_FLAGS)) else ""
        group = Group("(?i:" if "i" in flags else "(?:", self._options(set(flags)))
        if self._at < len(self._pattern):
            raise self._error()
        return group

    def _options(self, flags: set[str]) -> tuple[tuple[Node, ...], ...]:
        options: list[list[Node]] = [[]]
        while self._next() not in ("", ")"):
            if self._take("|"):
                options.append([])
            else:
                options[-1].append(self._quantified(self._atom(flags)))
        return tuple(map(tuple, options))

    def _quantified(self, node: Node) -> Node:
        if not (found := self._match(_QUANTIFIER)):
            return node
        sign, lower, comma, upper, lazy = found.groups()
        if sign:
            return Repeat(node, int(sign == "+"), 1 if sign == "?" else None, bool(lazy))
        if upper and int(upper) < int(lower):
            raise self._error()
        return Repeat(node, int(lower), int(upper) if upper else None if comma else int(lower), bool(lazy))

    def _atom(self, flags: set[str]) -> Node:
        if found := self._match(_POSITION):
            return ("m" in flags and _IN_LINES.get(found[0])) or _POSITIONS[found[0]]
        if found := self._match(_REFERENCE):
            return Reference(found[found.lastindex or 0])
        if found := self._match(_OPENER):
            return self._group(found, flags)
        if self._take("."):
            return Characters(EVERYTHING if "s" in flags else _LINE)
        if self._take("["):
            return self._class()
        if self._match(_QUANTIFIER):
            raise self._error()
        part = self._character()
        return Characters(((part, part),)) if isinstance(part, int) else part

    def _group(self, found: re.Match[str], flags: set[str]) -> Group:
        on, off = found["on"] or "", found["off"] or ""
        if found["name"]:
            opener = f"(?P<{found['name']}>"
        elif on or off:
            opener = "(?i:" if "i" in on else "(?-i:" if "i" in off else "(?:"
        else:
            opener = found[0]
        options = self._options(flags.union(on).difference(off))
        if not self._take(")"):
            raise self._error()
        return Group(opener, options)

    def _class(self) -> Characters:
        negated = self._take("^")
        ranges: list[tuple[int, int]] = []
        properties: list[str] = []
        while not self._take("]"):
            parts = [self._character()]
            if not self._pattern.startswith("-]", self._at) and self._take("-"):
                parts += [ord("-"), self._character()]
            if len(parts) > 1 and isinstance(first := parts[0], int) and isinstance(last := parts[2], int):
                if first > last:
                    raise self._error()
                ranges.append((first, last))
                continue
            for part in parts:  # Beside a shorthand, as in [\w-.], a dash is only a dash.
                ranges += [(part, part)] if isinstance(part, int) else part.ranges
                properties += () if isinstance(part, int) else part.properties
        return Characters(united(ranges), tuple(properties), negated)

    def _character(self) -> int | Characters:
        if not (found := self._match(_CHARACTER)):
            raise self._error()
        text = found[found.lastindex or 0]
        match found.lastgroup:
            case "low":
                return ord(bytes.fromhex(found["high"] + text).decode("utf-16-be"))
            case "hex":
                return int(text.strip("xu{}"), 16)
            case "property":
                return Characters((), (text,))
            case "control":
                return ord(text) % 32
            case "letter":
                return Characters(_SHORTHANDS[text]) if text in _SHORTHANDS else _CONTROLS[text]
        return ord(text)

    def _next(self) -> str:
        return self._pattern[self._at : self._at + 1]

    def _take(self, character: str) -> bool:
        taken = self._next() == character
        self._at += taken
        return taken

    def _match(self, expected: re.Pattern[str]) -> re.Match[str] | None:
        if found := expected.match(self._pattern, self._at):
            self._at = found.end()
        return found

    def _error(self) -> SchemaError:
        return SchemaError(
            f"the pattern {self._pattern[:200]!r} is no ECMA-262 regular expression (see position {self._at})"
        )

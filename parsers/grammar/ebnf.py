"""The pieces of a grammar in xgrammar's EBNF, which unlike a structural tag can refer to itself."""

import json
import sys
from collections.abc import Callable, Hashable, Iterable
from itertools import pairwise

from thinkrelay.parsers.grammar.tags import Tag
from thinkrelay.parsers.schema import SchemaError

CONTROLS = "".join(map(chr, range(32)))
NOTHING = '""'
_MOST_RULES = 50_000


class Rules:
    def __init__(self) -> None:
        self._names: dict[Hashable, str] = {}
        self._lines: list[str] = []

    def define(self, key: Hashable, body: Callable[[], str], options: str = "") -> str:
        """The name of the rule for `key`. It is written once, and its body may lead back to it."""
        if key not in self._names:
            if len(self._names) >= _MOST_RULES:
                raise SchemaError("it is too large")
            self._names[key] = name = f"r{len(self._names)}"
            self._lines.append(f"{name}{options} ::= {body()}")
        return self._names[key]

    def name(self, body: str, options: str = "") -> str:
        return self.define((body, options), lambda: body, options)

    def tag(self, root: str) -> Tag:
        return {"type": "grammar", "grammar": "\n".join([f"root ::= {root}", *self._lines])}


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def one_of(options: Iterable[str]) -> str:
    if not (distinct := list(dict.fromkeys(options))):
        raise SchemaError("no value can satisfy it")
    return f"({' | '.join(distinct)})"


def repeated(part: str, least: int, most: int | None) -> str:
    if most is not None and least > most:
        raise SchemaError("no value can satisfy it")
    if most == 0:
        return NOTHING
    return (
        f"({part})*" if (least, most) == (0, None) else f"({part}){{{least},{'' if most is None else most}}}"
    )


def only(characters: str) -> str:
    """A class of these characters."""
    return f"[{''.join(map(_in_class, map(ord, characters)))}]"


def any_but(characters: Iterable[str]) -> str:
    """A class of all other characters, which reads the same here and in a regular expression."""
    codes = sorted(set(map(ord, characters)))
    if codes[-1] < 128:
        return f"[^{''.join(map(_in_class, codes))}]"
    # xgrammar 0.2.7 overlooks whatever is not ASCII in a negated class.
    gaps = [
        (one + 1, other - 1) for one, other in pairwise([-1, *codes, sys.maxunicode + 1]) if other > one + 1
    ]
    return f"[{''.join(f'{_in_class(first)}-{_in_class(last)}' for first, last in gaps)}]"


def _in_class(code: int) -> str:
    character = chr(code)
    return f"\\u{code:04x}" if code < 32 else "\\" + character if character in "\\]^-[" else character

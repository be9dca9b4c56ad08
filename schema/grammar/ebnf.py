"""The pieces of a grammar in xgrammar's EBNF, which unlike a structural tag can refer to itself."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from thinkrelay.schema.grammar.tags import Tag
from thinkrelay.schema.patterns.characters import Ranges, complement, ranges_of
from thinkrelay.schema.reading import SchemaError

CONTROLS = "".join(map(chr, range(32)))
NOTHING = '""'
_MOST_RULES = 50_000
_MOST_REPEATS = 1_000_000  # No answer is longer, and xgrammar counts in 32 bits.


class Rules:
    def __init__(self) -> None:
        self._names: dict[Hashable, str] = {}
        self._written: set[Hashable] = set()
        self._lines: list[str] = []

    def define(self, key: Hashable, body: Callable[[], str], options: str = "") -> str:
        """The name of the rule for `key`. It is written once, and its body may lead back to it."""
        if key not in self._written:
            self._written.add(key)
            self._lines.append(f"{self.mention(key)}{options} ::= {body()}")
        return self._names[key]

    def mention(self, key: Hashable) -> str:
        """The name of a rule that may be defined later."""
        if len(self._names) >= _MOST_RULES:
            raise SchemaError("it is too large")
        return self._names.setdefault(key, f"r{len(self._names)}")

    def name(self, body: str) -> str:
        return self.define(body, lambda: body)

    def within(self, body: str, most: int | None) -> str:
        """`body` in at most so many characters as written. Tokens cost far more in the last hundred or so."""
        if most is None or most > _MOST_REPEATS:
            return body
        return self.define((body, most), lambda: body, f"[max_chars={most}]")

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
    least, most = min(least, _MOST_REPEATS), None if most is None or most > _MOST_REPEATS else most
    return (
        f"({part})*" if (least, most) == (0, None) else f"({part}){{{least},{'' if most is None else most}}}"
    )


def any_of(ranges: Ranges) -> str:
    """A class of these characters."""
    others = complement(ranges)
    # xgrammar 0.2.7 overlooks whatever is not ASCII in a negated class.
    negated = bool(others) and others[-1][1] < 128
    spans = (
        _in_class(first) + f"-{_in_class(last)}" * (last > first) for first, last in (ranges, others)[negated]
    )
    return f"[{'^' * negated}{''.join(spans)}]"


def any_but(characters: Iterable[str]) -> str:
    """A class of all other characters, which reads the same here and in a regular expression."""
    return any_of(complement(ranges_of(characters)))


def hexadecimal(first: int, last: int, digits: int) -> str:
    """The numbers from `first` to `last`, each with so many digits."""
    if (first, last) == (0, 16**digits - 1):
        return " [0-9a-fA-F]" * digits
    unit = 16 ** (digits - 1)
    leading: dict[tuple[int, int], list[str]] = defaultdict(list)
    for digit in range(first // unit, last // unit + 1):
        leading[max(first - digit * unit, 0), min(last - digit * unit, unit - 1)] += f"{digit:x}{digit:X}"
    return one_of(
        f"{any_of(ranges_of(some))} {hexadecimal(*rest, digits - 1)}" for rest, some in leading.items()
    )


def _in_class(code: int) -> str:
    character = chr(code)
    if code < 32 or 0xD800 <= code <= 0xDFFF:
        return f"\\u{code:04x}"
    return "\\" + character if character in "\\]^-[" else character

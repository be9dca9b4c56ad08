"""The grammar of strings and keys in a notation."""

import json
import re
from collections.abc import Iterable, Iterator

from thinkrelay.parsers.grammar.ebnf import CONTROLS, NOTHING, Rules, any_but, literal, one_of, only, repeated
from thinkrelay.parsers.grammar.notation import Container, Notation
from thinkrelay.parsers.schema import SchemaError
from thinkrelay.parsers.spec import Schema

_MOST_COUNTED_ESCAPES = 4
_DATE = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_BYTE = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "uuid": "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    "ipv4": rf"{_BYTE}(\.{_BYTE}){{3}}",
}
_CLASS_OR_ESCAPE = re.compile(r"\[(?:\\.|[^\]\\])*\]|\\.|.", re.DOTALL)
_WILDCARDS = (".", "[^", r"\S", r"\W", r"\D", r"[\s\S")
_ESCAPED_IN_JSON = {'"', r"\"", "\\\\", r"\n", r"\r", r"\t", "\n", "\r", "\t"}


def lengths(schema: Schema) -> tuple[int, int | None]:
    least, most = int(schema.get("minLength", 0)), schema.get("maxLength")
    if most is not None and least > most:
        raise SchemaError("no value can satisfy it")
    return least, None if most is None else int(most)


def raw_starts(schema: Schema, closer: str) -> Iterator[tuple[str, int | None]]:
    """Ways to write the characters that a raw string must have, each with how many more may follow.

    They cannot begin the closer, which would end the value too early. A start reads the same as a regular
    expression and as EBNF, and is empty if no character must come.
    """
    least, most = lengths(schema)
    plain = any_but(closer[0])
    units = {least: plain, 2 * least: f"({plain}|{only(closer[0])}{any_but(closer[:2])})"}
    for longest, unit in units.items():
        if longest == 2 * least if most is None else longest <= most:
            yield f"{unit}{{{least}}}" if least else "", None if most is None else most - longest


class Strings:
    def __init__(self, notation: Notation, rules: Rules) -> None:
        self._notation, self._rules = notation, rules

    def matching(self, schema: Schema) -> str:
        return one_of(
            f"{literal(quote)} {self._inside(schema, quote)} {literal(quote)}"
            for quote in self._notation.quotes
        )

    def spellings(self, value: str) -> list[str]:
        """None if the notation cannot hold the value."""
        found = []
        for quote in self._notation.quotes:
            inside = self._escaped(value, quote) if self._notation.escapes else value
            if not any(end in inside for end in self._ends(quote)):
                found.append(literal(quote + inside + quote))
        return found

    def key(self, container: Container, key: str) -> str:
        if container.bare_keys and key and set(key).isdisjoint(self._not_bare(container)):
            return literal(key)
        if not all(self._notation.quotes) or not (spellings := self.spellings(key)):
            raise SchemaError(f"this model's call syntax cannot spell the parameter {key!r}")
        return one_of(spellings)

    def key_matching(self, container: Container, pattern: str) -> str:
        if container.bare_keys:
            return self._regex(pattern, json_string=True)
        return self.matching({"pattern": pattern})

    def other_key(self, container: Container, declared: Iterable[str]) -> str:
        """A key that is not declared, since a declared one could come again with a value of any kind."""
        if container.bare_keys:
            banned = self._not_bare(container)
            return self._unlike(frozenset(["", *declared]), banned, f"{any_but(banned)}*")
        if not (taken := frozenset(declared)):
            return self.matching({})
        quote = self._notation.quotes[0]
        banned = f"{CONTROLS}\\{quote}{self._notation.closer[:1]}"
        return f"{literal(quote)} {self._unlike(taken, banned, self._inside({}, quote))} {literal(quote)}"

    def _unlike(self, words: frozenset[str], banned: str, rest: str) -> str:
        """Text that ends where none of `words` does, or departs from them all and goes on as `rest`."""

        def body() -> str:
            initials = sorted({word[0] for word in words if word and word[0] not in banned})
            options = [f"{any_but([*banned, *initials])} {rest}"] + [NOTHING] * ("" not in words)
            for initial in initials:
                tails = frozenset(word[1:] for word in words if word[:1] == initial)
                options.append(f"{literal(initial)} {self._unlike(tails, banned, rest)}")
            return one_of(options)

        return self._rules.define((words, banned, rest), body)

    def _not_bare(self, container: Container) -> str:
        notation = self._notation
        markup = [*notation.quotes, notation.closer, '"', container.entry.partition("{key}")[2]]
        # A key must not turn its own opener into the closer, as a slash does in XML.
        markup.append(notation.closer.removeprefix(container.entry.partition("{key}")[0]))
        for each in (container, notation.object, notation.array):
            markup += [each.open, each.separator, each.close]
        return CONTROLS + " " + "".join(text[:1] for text in markup)

    def _ends(self, quote: str) -> list[str]:
        return [end for end in ("" if self._notation.escapes else quote, self._notation.closer) if end]

    def _inside(self, schema: Schema, quote: str) -> str:
        pattern = schema.get("pattern", _FORMATS.get(str(schema.get("format"))))
        if isinstance(pattern, str) and (matched := self._pattern(pattern, quote)):
            return matched
        if not self._notation.escapes:
            ends = self._ends(quote)
            text = f"TagDispatch(loop_after_dispatch=false, excludes=({', '.join(map(literal, ends))}))"
            return one_of(
                f"{start} {self._within(text, more)}" for start, more in raw_starts(schema, ends[0])
            )
        least, most = lengths(schema)
        # xgrammar takes minutes to count anything but a class, so a limit counts escapes as written.
        character = any_but(f"{CONTROLS}\\{quote}")
        if least <= _MOST_COUNTED_ESCAPES:
            character = f"{character} | {self._escape()}"
        rest = self._within(self._escaped_text(quote, ""), None if most is None else most - least)
        return f"{repeated(character, least, least)} {rest}"

    def _within(self, text: str, most: int | None) -> str:
        return self._rules.name(text, "" if most is None else f"[max_chars={most}]")

    def _pattern(self, pattern: str, quote: str) -> str:
        """With `json_string`, xgrammar matches nothing that JSON escapes, so a wildcard stops at a quote."""
        parts = _CLASS_OR_ESCAPE.findall(pattern)
        json_can = _ESCAPED_IN_JSON.isdisjoint(parts)
        if self._notation.escapes:
            return self._regex(pattern, json_string=True) if json_can else ""
        wild = any(part.startswith(_WILDCARDS) for part in parts)
        return self._regex(pattern, json_string=wild and json_can and '"' in quote)

    def _regex(self, pattern: str, json_string: bool) -> str:
        return self._rules.name(f"Regex({literal(pattern)}, json_string={json.dumps(json_string)})")

    def _escaped_text(self, quote: str, begun: str) -> str:
        """Text with escapes and without the closer, of which the text before it ends in `begun`."""
        closer = self._notation.closer

        def body() -> str:
            steps = {}
            for character in sorted(set(closer) - {quote, "\\"}):
                seen = begun + character
                if kept := next((seen[at:] for at in range(len(seen)) if closer.startswith(seen[at:])), ""):
                    steps[character] = kept
            afresh = self._escaped_text(quote, "")
            plain = any_but([*CONTROLS, "\\", quote, *steps])
            onward = (
                f"{literal(character)} {self._escaped_text(quote, kept)}"
                for character, kept in steps.items()
                if kept != closer
            )
            return " | ".join([NOTHING, f"{plain} {afresh}", f"{self._escape()} {afresh}", *onward])

        return self._rules.define(("text", quote, begun), body)

    def _escape(self) -> str:
        letters = only('"\\/bfnrt' + "".join(self._notation.quotes))
        codes = (f'"{letter}"' + " [0-9a-fA-F]" * digits for letter, digits in self._notation.code_escapes)
        return literal("\\") + " " + self._rules.name(" | ".join([letters, *codes]))

    @staticmethod
    def _escaped(value: str, quote: str) -> str:
        inside = json.dumps(value, ensure_ascii=False)[1:-1]
        return inside if quote == '"' else inside.replace('\\"', '"').replace(quote, "\\" + quote)

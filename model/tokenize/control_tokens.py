"""Keeps users' text from spelling a control token.

A sentinel goes into every spelling before the template sees the text. What is still intact after rendering
was written by the template, and the encoder drops the sentinels from everything else.
"""

import re
import secrets
from collections.abc import Collection, Iterable
from itertools import groupby
from typing import Any

from thinkrelay.model.conversation import PromptError


def private_mark() -> str:
    """Digits pass through every template filter unchanged. A single zero means two marks cannot overlap."""
    return "0" + "".join(secrets.choice("123456789") for _ in range(19))


# Each process draws its own and never shows it. A client that spelled it would only lose those digits.
SENTINEL = private_mark()
CUT = SENTINEL * 2  # No token reaches across this.


def any_of(texts: Iterable[str]) -> str:
    """A pattern for the longest of `texts`, nested by prefix so that a thousand cost no more than ten."""
    ordered = sorted(set(texts))
    if len(ordered) < 2:
        return re.escape(ordered[0]) if ordered else "(?!)"
    branches = [
        re.escape(first) + any_of(text[1:] for text in group)
        for first, group in groupby(filter(None, ordered), key=lambda text: text[0])
    ]
    return f"(?:{'|'.join(branches)})" + ("?" if ordered[0] == "" else "")


def append_mark(text: str, mark: str) -> str:
    """Put the mark before any trailing whitespace, so that a template trims the text as it would have."""
    body = text.rstrip()
    return body + mark + text[len(body) :]


def check_unicode(text: str, field: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        code = ord(text[error.start])
        raise PromptError(
            f"{field} holds the lone surrogate U+{code:04X}, which is not text", field
        ) from None


class ControlTokenEscaper:
    def __init__(self, tokens: Collection[str]) -> None:
        self._spelled = re.compile(any_of(tokens))
        self._first_characters = tuple({token[0] for token in tokens})
        self._longest = max(map(len, tokens), default=0)
        # A spelling may also begin at the end of one text and go on in the next, or in the template's own.
        beginnings = {token[:end].rstrip() for token in tokens for end in range(1, len(token))}
        self._begun = re.compile(any_of(text[::-1] for text in beginnings if text and not text.isalpha()))
        # Or the template begins it: some write `<` + key + `>` and `</` + key + `>`.
        rests = {token[cut:] for token in tokens if token[0] in "<[" for cut in (1, 1 + (token[1] == "/"))}
        insides = {rest[:-1] for rest in rests} - {""}
        self._continued = re.compile(rf"({any_of(rests)})|{any_of(insides)}\s*\Z")

    def text(self, text: str, field: str) -> str:
        if not text.isascii():
            check_unicode(text, field)
        for first in self._first_characters:
            if first in text:  # This test is much quicker than any pattern.
                text = self._break_spellings(text)
                break
        if match := self._continued.match(text):
            return _broken(match) + text[match.end() :] if match[1] else append_mark(text, SENTINEL)
        return text

    def value(self, value: Any, field: str) -> Any:
        """A copy of a JSON value with every key and string escaped."""
        if isinstance(value, str):
            return self.text(value, field)
        if isinstance(value, dict):
            return {self.value(key, field): self.value(item, field) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item, field) for item in value]
        if value is None or isinstance(value, int | float):
            return value
        raise PromptError(f"{field} holds a {type(value).__name__}, which is not JSON", field)

    def _break_spellings(self, text: str) -> str:
        found = 1
        while found:  # Spellings that overlap need further passes.
            text, found = self._spelled.subn(_broken, text)
        begun = self._begun.match(text.rstrip()[: -self._longest : -1])
        return append_mark(text, SENTINEL) if begun else text


def _broken(match: re.Match[str]) -> str:
    spelling = match[0].rstrip()
    return spelling[:-1] + SENTINEL + match[0][len(spelling) - 1 :]

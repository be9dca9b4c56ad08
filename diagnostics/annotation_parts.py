"""Finds the parser's events again in the text that it read.

Events carry text and no offsets, which keeps the hot path lean. But reasoning and content are verbatim,
a call's keys and values keep their order, and nothing comes out before it has been read. So each event
lies between the last one and the token that caused it, and what no event accounts for is framing.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from thinkrelay.parsers import Arguments, CallEnd, CallStart, Collected, Content, Event, Reasoning

# "unsent" is a stop string with what follows it, or text that was still held when the request ended.
Part = Literal["reasoning", "content", "name", "arguments", "framing", "unsent"]

_JSON_WORD = re.compile(r'"(?:[^"\\]|\\.)*+"?|[^\s,:\[\]{}"]+|[,:\[\]{}]', re.DOTALL)
_PYTHON_SPELLINGS = {"true": "True", "false": "False", "null": "None"}
_GAP = re.compile(r"""[\s\0"'=]{0,256}""")
_MOST_MARKUP = 256  # At most so many characters lie between one key or value and the next.


class Parts:
    def __init__(self, text: str, markers: Sequence[str]) -> None:
        self._text = text
        longest_first = "|".join(map(re.escape, sorted(markers, key=len, reverse=True))) or "(?!)"
        # A short key such as `name` is also found inside markup, so words are first sought outside it.
        self._unmarked = re.sub(longest_first, lambda marker: "\0" * len(marker[0]), text)
        self._labels: list[Part] = ["framing"] * len(text)
        self._read = self._placed = 0
        self._call_began = 0
        self._run: Part | None = None  # Text of this kind may go straight on at `_placed`.
        self._guess = 0, 0, ""  # The last text was sought from the first place and put at the second.
        self._name: str | None = None  # This names the open call.
        self._arguments: list[str] = []

    def read(self, characters: int, events: Iterable[Event], moved: bool) -> None:
        """The parser has read so much more and answered with `events`. `moved`: its state changed."""
        self._read += characters
        for event in events:
            match event:
                case Reasoning(text):
                    self._place_text(text, "reasoning")
                case Content(text):
                    self._place_text(text, "content")
                case CallStart(name=name):
                    self._place_call()  # An unfinished one has had no end.
                    self._name, self._arguments = name, []
                case Arguments(text=text):
                    self._arguments.append(text)
                case CallEnd():
                    self._place_call()
        if moved:
            self._run = None

    def finish(self, answer: Collected) -> list[Part]:
        """What each character became."""
        self._place_call()
        if answer.stop_string is not None:
            start = max(self._text.find(answer.stop_string, self._placed), self._placed)
            self._mark(start, len(self._text) - start, "unsent")
        elif answer.finish_reason is None:
            self._mark(self._placed, len(self._text) - self._placed, "unsent")
        return self._labels

    def _mark(self, start: int, length: int, part: Part) -> None:
        self._labels[start : start + length] = [part] * length
        self._placed = max(self._placed, start + length)

    def _place_text(self, text: str, part: Part) -> None:
        self._place_call()
        # Words that were held as a possible call come late, and may have been written again since.
        is_next = not text.isspace() and self._unmarked.startswith(text, self._placed, self._read)
        (floor, guessed, last), self._guess = self._guess, (0, 0, "")
        if is_next or (self._run == part and self._text.startswith(text, self._placed, self._read)):
            self._mark(self._placed, len(text), part)
        elif last and self._run == part and (start := self._text.rfind(last + text, floor, self._read)) >= 0:
            self._mark(guessed, len(last), "framing")  # It was found again in text that was still held.
            self._mark(start, len(last + text), part)
        elif (start := self._last_free(text, self._placed, self._read)) >= 0:
            self._guess = self._placed, start, text
            self._mark(start, len(text), part)
        else:
            self._place_scattered(text, part)
        self._run = part

    def _place_scattered(self, text: str, part: Part) -> None:
        """Text from both sides of some framing, or from before or inside the last call."""
        end = self._read
        for words in reversed(re.findall(r"\S+|\s", text)):
            floor = max(self._call_began, end - len(words) - 16 * _MOST_MARKUP)
            pieces = [words] if self._last_free(words, floor, end) >= 0 else words
            for piece in reversed(pieces):
                if (start := self._last_free(piece, floor, end)) >= 0:
                    self._mark(end := start, len(piece), part)

    def _last_free(self, text: str, floor: int, end: int) -> int:
        for source in (self._unmarked, self._text):
            start = source.rfind(text, floor, end)
            while start >= 0 and set(self._labels[start : start + len(text)]) != {"framing"}:
                start = source.rfind(text, floor, start)
            if start >= 0:
                return start
        return -1

    def _place_call(self) -> None:
        if self._name is None:
            return
        name, arguments = self._name, "".join(self._arguments)
        self._name, self._run, self._call_began = None, None, self._placed
        verbatim, length = self._find_whole(arguments)
        for found in re.compile(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])").finditer(
            self._unmarked, self._placed, self._read
        ):
            if verbatim < 0 or not verbatim <= found.start() < verbatim + length:
                self._mark(found.start(), len(name), "name")
                break
        if verbatim >= 0:
            self._mark(verbatim, length, "arguments")
            return
        for spellings in _spellings(arguments):
            self._place_word(spellings)

    def _find_whole(self, arguments: str) -> tuple[int, int]:
        """The start and length of arguments that were written as JSON, or as a JSON string that holds it."""
        in_string = (json.dumps(arguments, ensure_ascii=escaped)[1:-1] for escaped in (False, True))
        for written in (arguments, *in_string):
            if written and (start := self._text.find(written, self._placed, self._read)) >= 0:
                return start, len(written)
        return -1, 0

    def _place_word(self, spellings: Sequence[str]) -> None:
        """The next key or value of a call that the parser has turned into JSON."""
        if len(spellings) == 1:  # This is punctuation, which some syntaxes lack, so it must come next.
            gap = _GAP.match(self._unmarked, self._placed)
            if gap and self._unmarked.startswith(spellings[0], gap.end()):
                self._mark(gap.end(), 1, "arguments")
            return
        found = [(start, -len(word)) for word in filter(None, spellings) if (start := self._next(word)) >= 0]
        if found:
            start, length = min(found)
            self._mark(start, -length, "arguments")

    def _next(self, word: str) -> int:
        """A short word may also be part of a longer one, such as the key that a closing tag repeats."""
        end, first = min(self._placed + len(word) + _MOST_MARKUP, self._read), -1
        for source in (self._unmarked, self._text):
            start = source.find(word, self._placed, end)
            first = start if first < 0 else first
            while start >= 0:
                if not (
                    source[start - 1].isalnum() or source[start + len(word) : start + len(word) + 1].isalnum()
                ):
                    return start
                start = source.find(word, start + 1, end)
        return first


def _spellings(arguments: str) -> Iterator[tuple[str, ...]]:
    """How the model may have written each word of the JSON. The outermost punctuation is the parser's."""
    depth = 0
    for word in _JSON_WORD.findall(arguments):
        depth += word in "[{"
        if word[0] == '"':
            text = _unquoted(word)
            in_python = word[1:-1].replace('\\"', '"').replace("'", "\\'")
            quoted = (word, repr(text), f"'{in_python}'")
            yield (*(each[1:-1] for each in quoted), text, *(quoted if depth > 1 else ()))
        elif word not in ",:[]{}":
            yield word, _PYTHON_SPELLINGS.get(word, "")
        elif depth > 1:
            yield (word,)
        depth -= word in "]}"


def _unquoted(string: str) -> str:
    for closed in (string, string + '"'):  # A cut call ends inside one.
        try:
            return str(json.loads(closed, strict=False))
        except ValueError:
            continue
    return string[1:]

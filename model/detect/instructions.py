"""The syntax of calls that a template's instructions or added tokens point to."""

import json
import re
from collections.abc import Collection, Iterable, Sequence

from thinkrelay.model.detect.lexer import Lexer
from thinkrelay.model.template.markup import closers_of
from thinkrelay.model.template.probes import FIRST, CallWriter
from thinkrelay.parsers import Format
from thinkrelay.parsers.scan.patterns import literals
from thinkrelay.parsers.syntaxes import SYNTAXES
from thinkrelay.parsers.writer import WrittenCall

# Examples hold stand-ins such as <function-name> where JSON would need a value, so they cannot be decoded.
_OBJECT = re.compile(
    r'(?P<list>\[\s*)?\{+\s*"(?P<name>\w*(?:name|tool|function))"\s*:[^{}\n]{1,80}?,'
    r'\s*"(?P<arguments>\w*(?:arg|param|input)\w*)"\s*:(?!\s*\{\s*"(?:type|properties)")'
)
_PYTHON = re.compile(r"(?P<list>\[\s*)?\b\w*(?:func|tool|name)\w*\(\w+\s*=", re.IGNORECASE)
_KEY = re.compile(r'"(\w+)"\s*:')
_WORD_MARKER = re.compile(r"\A\s*(\w+)\[")
_LIST = re.compile(rf"\[\s*(?:\{{|{FIRST.name})")
_FENCE = re.compile(r"```\w*\n\Z")
_LIST_IN_WORDS = re.compile(
    r"[^.\n]{0,30}\bJSON[\w -]{0,12}(?P<list>list|array)|[^.\n]{0,30}\b(list|array) of JSON"
)


def spelled_out(formats: Iterable[Format], instructions: str) -> list[Format]:
    """The formats with the most markup, of those whose call markup is all in the instructions."""
    spelled = {
        format: markup
        for format in formats
        if (calls := format.calls)
        and (markup := _call_markup(format))
        and all(piece in instructions for piece in (*markup, *SYNTAXES[calls.body].fixed_words(calls)))
    }
    most = max(map(len, spelled.values()), default=0)
    return [format for format, markup in spelled.items() if len(markup) == most]


def in_tokens(formats: Iterable[Format], added_tokens: Collection[str]) -> list[Format]:
    """The formats whose call markup is all added tokens, brackets apart."""
    return [
        format
        for format in formats
        if (markup := _call_markup(format))
        and all(
            {piece, piece.removesuffix("["), piece.removeprefix("]")} & {*added_tokens} for piece in markup
        )
    ]


def as_in_example(instructions: str, lexer: Lexer) -> CallWriter | None:
    """Writes calls like the one that the instructions show or describe."""
    for example in (*_OBJECT.finditer(instructions), *_PYTHON.finditer(instructions)):
        lead = instructions[: example.start()]
        markers = list(lexer.marker.finditer(lead, max(0, len(lead) - 100)))
        opener = lead[markers[-1].start() :] if markers and not lead[markers[-1].end() :].strip() else ""
        if not opener and example["list"] and (word := re.search(r"\w{1,60}\Z", lead[-60:])):
            return _writer(example, word[0], "")
        if not opener and example["list"] and (fence := _FENCE.search(lead)):
            return _writer(example, fence[0], "\n```")
        return _writer(example, opener, _closer(opener, instructions[example.end() :]))
    for marker in lexer.marker.finditer(instructions):
        words = _LIST_IN_WORDS.match(instructions, marker.end())
        if words and re.search("(?i)call|follow|then", marker[0] + words[0]):
            return _writer(words, marker[0], _closer(marker[0], instructions))
    return None


def contradicts(told: str, past: str, instructions: str, lexer: Lexer) -> bool:
    """Whether a call as the instructions show it differs from the same call as the history writes it.

    An example often leaves out a marker or quotes itself in a fence, and that is no difference.
    """
    ours, theirs = ({*lexer.marker.findall(text), *_WORD_MARKER.findall(text)} for text in (told, past))
    if any(marker in instructions for marker in theirs - ours):
        return False  # The example was read only in part.
    if (f"{FIRST.name}(" in told) != (f"{FIRST.name}(" in past):
        return True
    new_keys = {*_KEY.findall(told)} - {*_KEY.findall(past)}
    keys_differ = bool(new_keys) and new_keys <= {*_KEY.findall(instructions)}
    lacks_list = bool(_LIST.search(told)) and not _LIST.search(past)
    return bool(ours - theirs) or (ours == theirs and (keys_differ or lacks_list))


def _closer(opener: str, following: str) -> str:
    closer = next((one for one in closers_of(opener.strip()) if opener and one in following), "")
    return closer and opener[len(opener.rstrip()) :] + closer


def _writer(example: re.Match[str], opener: str, closer: str) -> CallWriter:
    keys = {"name": "name", "arguments": "arguments"} | example.groupdict()

    def one(call: WrittenCall) -> str:
        if example.re is _PYTHON:
            return python_call(call)
        return json.dumps({keys["name"]: call.name, keys["arguments"]: call.arguments})

    def write(calls: Sequence[WrittenCall]) -> str:
        if example["list"] or example.re is _LIST_IN_WORDS:
            return f"{opener}[{', '.join(map(one, calls))}]{closer}"
        return "\n".join(opener + one(call) + closer for call in calls)

    return write


def python_call(call: WrittenCall) -> str:
    return f"{call.name}({', '.join(f'{key}={value!r}' for key, value in call.arguments.items())})"


def _call_markup(format: Format) -> set[str]:
    calls, elements = format.calls, format.arguments
    if not calls or format.messages or not format.verified:
        return set()
    texts = [calls.section_open, calls.open[0], *calls.close[:1], calls.section_close, calls.quote]
    texts += [elements.open[0], elements.close] if elements else []
    return {word for text in texts for piece in literals(text) for word in piece.split()}

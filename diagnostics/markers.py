"""The markers of every known format, and those of them that were left over in an answer."""

import re
from collections.abc import Iterable
from functools import lru_cache

from thinkrelay.parsers import FORMATS, Format

_TAG = re.compile(r"<[^<>\s=]+[>=]|\[/?[A-Z_]+\]")
_CONTROL_TOKEN = r"<(?:/?[|｜][^<>\s]{2,64}|[^<>\s]{2,64}[|｜])>"
_ORDINARY_XML = re.compile(r"</?[a-z]+[>=]")
_WORDS_BEFORE = re.compile(r"""(?:[\w,:] |[`"'“‘(])\Z""")
_WORDS_AFTER = re.compile(r""" [a-z]|[`"'”’).,;:]""")


def _tags(texts: Iterable[str]) -> set[str]:
    return set(_TAG.findall(" ".join(texts)))


def _any_of(markers: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join([_CONTROL_TOKEN, *map(re.escape, sorted(markers, reverse=True))]))


_FORMATS = FORMATS.values()
_KNOWN = _tags(marker for format in _FORMATS for marker in format.markers)
_OF_THOUGHTS = _tags(format.thought_opener + format.thought_closer for format in _FORMATS)
_OF_WRAPPERS = _tags(format.wrapper.open + format.wrapper.close for format in _FORMATS if format.wrapper)

# Both also find anything else that is spelled as control tokens are.
ANY_MARKER = _any_of(_KNOWN)
CALL_MARKER = _any_of(_KNOWN - _OF_THOUGHTS - _OF_WRAPPERS)


@lru_cache(maxsize=64)
def _out_of_place(format: Format) -> re.Pattern[str]:
    """A tag such as `<answer>` may be what the user asked for, unless it is the model's own markup."""
    foreign = {tag for tag in _KNOWN if not _ORDINARY_XML.fullmatch(tag)} | _OF_THOUGHTS
    bounds = (format.thought_opener, format.thought_closer, *(format.calls.openers if format.calls else ()))
    unlike_words = {marker for marker in bounds if len(marker) > 3 and re.match(r"[^\w\s`]", marker)}
    return _any_of(foreign | _tags(format.markers) | unlike_words)


def leftover_marker(content: str, format: Format) -> str | None:
    """The first marker that is neither in a code block nor on a line whose sentence speaks of a marker."""
    search, at, fenced = _out_of_place(format).search, 0, False
    while found := search(content, at):
        start, end = found.span()
        fenced ^= content.count("```", at, start) % 2 == 1
        # After a marker that ends in a word, such as `«run`, the next word is a name and no sentence.
        words_after = not found[0][-1].isalnum() and _WORDS_AFTER.match(content, end)
        spoken_of = words_after or _WORDS_BEFORE.search(content, max(start - 2, 0), start)
        if not (fenced or spoken_of):
            return found[0]
        if (at := content.find("\n", end)) < 0:
            break
        fenced ^= content.count("```", end, at) % 2 == 1
    return None

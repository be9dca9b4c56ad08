"""Reads a message's header that is not as the table writes it, by the words that it still holds."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from thinkrelay.parsers.format import Format, Messages
from thinkrelay.parsers.scan.patterns import ANY, MISS, PEEK, Hit, Pattern, Patterns, exact, literals, shape
from thinkrelay.parsers.scan.reader import Program, Reader, Until

_LONGEST_HEADER = 256
_TAG = re.compile(r"<[^<>]+>|\([^()]+\)|\[[^\[\]]+\]")


class _Wording(NamedTuple):
    first_piece: Patterns
    next_piece: Patterns
    tags: re.Pattern[str]
    known: re.Pattern[str]  # This matches as much as headers are made of.
    recipient: re.Pattern[str]
    channel: re.Pattern[str]  # This finds the place before each tag that a header's kind follows.
    answer_words: set[str]  # These are found only in the header of the final answer.
    kinds: dict[str, set[str]]  # Each of these words is found only in the headers of one kind.


def _words(headers: Iterable[str]) -> set[str]:
    return {word for header in headers for part in literals(header) for word in re.findall(r"\w+", part)}


def _either(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


@cache
def _wording(format: Format) -> _Wording:
    run = format.messages
    assert run
    headers = (*run.reasoning, *run.content, *run.call)
    parts = [part for header in (run.start, *headers) for part in literals(header)]
    tags = {tag for part in parts for tag in _TAG.findall(part)}
    last_tags = {tag for tag in tags for header in headers if header.rstrip().endswith(tag)}
    channel_tags = {tag for tag in tags - last_tags for header in run.reasoning if header.startswith(tag)}
    words = {word for part in parts for word in _TAG.sub(" ", part).split()}
    before_names = [header.partition("{name}")[0].split() for header in run.call if "{name}" in header]
    recipient = rf"(?:{_either(before[-1] for before in before_names if before)}) ?([\w./:-]++)"
    reasoning, content = _words(run.reasoning) - _words(run.content), _words(run.content)
    call = _words(run.call) - content - reasoning if format.calls and format.calls.open else set()
    return _Wording(
        Patterns(("piece", [(PEEK, *piece) for piece in sorted(tags | words)]), anchored=True),
        Patterns(
            ("boundary", map(shape, (run.start, *run.ends))),
            ("last_tag", map(exact, sorted(last_tags))),
            ("piece", map(exact, sorted(tags))),
            ("body", map(exact, "{\n")),
            ("piece", [(ANY,)]),
            anchored=True,
        ),
        re.compile(_either(tags)),
        re.compile(rf"(?:.*(?:{_either(tags)})[?!]*)?(?: *(?:{recipient}|{_either(words)})[?!]*)*+ ?"),
        re.compile(recipient),
        re.compile(f"(?={_either(channel_tags)})"),
        _words(run.content[:1]) - _words((*run.reasoning, *run.call)),
        {"call": call, "reasoning": reasoning},
    )


def unmarked_headers(run: Messages, header: str) -> list[Pattern]:
    """How a header that begins with no marker shows inside a message whose end is missing."""
    if header in run.marked_headers:
        return []
    if header.startswith("{name}"):
        return [shape(header.removeprefix("{name}"))]
    return [] if header.startswith("{") else [(blank, *shape(header)) for blank in " \n"]


def read_garbled_header(reader: Reader, format: Format, follows_start: bool) -> Program[str]:
    """The header's text, if one was meant. One that never ends reaches as far as its markers and words do."""
    wording, text = _wording(format), ""
    if not follows_start and (yield Until(wording.first_piece)) is MISS:
        return ""
    while (hit := (yield Until(wording.next_piece))).name == "piece" and len(text) < _LONGEST_HEADER:
        text += hit.text
        if not (follows_start or wording.tags.search(text) or _may_become_header(wording, text)):
            reader.unread(text)
            return ""
    if hit.name == "last_tag":
        return text + hit.text
    known = wording.known.match(text) if wording.tags.search(text) else None
    header = known[0] if known else ""
    reader.unread(text[len(header) :] + hit.text)
    return header


def _may_become_header(wording: _Wording, text: str) -> bool:
    """Without a marker so far, only the last word may be one that headers lack."""
    return bool(wording.known.fullmatch(text.rpartition(" ")[0]))


def has_several_channels(format: Format, header: str) -> bool:
    return len(_wording(format).channel.findall(header)) > 1


def classified(format: Format, header: str, offers: Callable[[str], bool]) -> Hit:
    """An offered tool as its recipient makes it a call, unless the answer's channel follows.

    Otherwise its last channel decides.
    """
    wording = _wording(format)
    parts = wording.channel.split(header)
    *earlier, last = [part for part in parts if re.search(r"\w", wording.tags.sub("", part))] or [""]
    ends_as_answer = any(map(wording.channel.match, earlier)) and wording.answer_words & _words([last])
    if recipients := list(filter(offers, wording.recipient.findall(last if ends_as_answer else header))):
        return Hit("call", header, {"name": recipients[-1]}, "")
    kinds = (kind for kind, words in wording.kinds.items() if any(word in last for word in words))
    return Hit(next(kinds, "content"), header, {}, "")

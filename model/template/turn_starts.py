"""Learns the markup with which a template begins a turn."""

import re
from collections.abc import Collection

from thinkrelay.model.template.chat_template import Template
from thinkrelay.model.template.probes import ASK, QUESTION, REMARK, say
from thinkrelay.model.template.renderer import Json
from thinkrelay.model.tokenize.control_tokens import any_of
from thinkrelay.parsers import Format, TurnStarts


def learn_turn_starts(
    template: Template, variables: Json, format: Format, tokens: Collection[str]
) -> TurnStarts:
    """`tokens` are the control tokens that end no turn. Only markup that begins with one of them counts."""
    text = template.attempt([ASK, say("assistant", REMARK), ASK], None, variables)
    before_question, _, tail = text.partition(REMARK)[2].rpartition(QUESTION)
    for marker in filter(None, (format.thought_opener, format.thought_closer) if format.thought else ()):
        tail = tail.partition(marker)[0]
    headers = (_header(piece, format, tokens) for piece in (tail, before_question))
    own, users = (header.strip() for header in headers)
    first_tokens = (match[0] for one in (own, users) if (match := re.match(any_of(tokens), one)))
    # A token that the format uses too begins a turn only as part of the whole header.
    others = (users, *(token for token in first_tokens if not _in_format(token, format)))
    return TurnStarts(own, tuple(dict.fromkeys(filter(None, others))))


def _header(text: str, format: Format, tokens: Collection[str]) -> str:
    """The end of `text`, without what closes the turn before it."""
    closers = [*(format.messages.ends if format.messages else ())]
    closers += filter(None, (format.wrapper.close, format.wrapper.end)) if format.wrapper else ()
    text = re.split(any_of(closers), text)[-1]
    first = re.search(any_of(tokens), text)
    return text[first.start() :] if first else ""


def _in_format(token: str, format: Format) -> bool:
    return any(token in marker for marker in format.markers)

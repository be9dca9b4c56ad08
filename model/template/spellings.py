"""Plain text that means something to a template, and that a client's text must not stand for.

Control tokens are the escaper's. These are what a template searches texts for, and what parts its results.
"""

import json
import re
from collections.abc import Callable, Collection

from thinkrelay.model.template.chat_template import Template
from thinkrelay.model.template.markup import TAG
from thinkrelay.model.template.probes import RESULT, say
from thinkrelay.model.template.renderer import Json
from thinkrelay.model.tokenize.control_tokens import CUT, SENTINEL, any_of
from thinkrelay.model.tokenize.encoder import Encoder

_COMMAND = re.compile(r"/\w+")
# Beside these a command is part of a path, a tag or a quotation.
_JOINED_BEFORE = r"""(?<=[A-Za-z0-9_/<~`'"*})-])|(?<=\.)(?<![A-Za-z]\.)"""
_JOINED_AFTER = r"""[A-Za-z0-9_/>`'"-]|\.[A-Za-z0-9]"""
_LAST_WORD = re.compile(r"([A-Za-z]{2,})[^A-Za-z]+\Z")


def searched_tags(template: Template, control: Collection[str]) -> list[str]:
    """The tags, other than `control` tokens, at which the template would cut a text or change it."""

    def shown(tag: str) -> str:
        text = f"Before{tag}after"
        turns = [say(role, text) for role in ("user", "assistant", "user")]
        both = (template.attempt(messages) for messages in (turns, [say("system", text), *turns[:2]]))
        # A template that only spaces a tag out is defusing it, and may go on doing so.
        return "".join("".join(both).split()).replace(text, "")

    harmless = shown("probing")
    tags = dict.fromkeys(TAG.findall(" ".join(template.names.texts)))
    return [tag for tag in tags if tag not in control and shown(tag) != harmless]


def command_hider(template: Template) -> Callable[[str], str] | None:
    """Hides each command of the template, such as /think, that does not stand alone in a text."""
    if not (words := [text[1:] for text in template.names.texts if _COMMAND.fullmatch(text)]):
        return None
    word = any_of(words)
    spelled = re.compile(f"/(?={word})")
    joined = re.compile(f"(?:{_JOINED_BEFORE})|/{word}(?:{_JOINED_AFTER})")

    def hide(text: str) -> str:
        return spelled.sub(lambda slash: "/" + SENTINEL * bool(joined.match(text, slash.start())), text)

    return hide


class ResultSeparator:
    """Keeps one result from passing for two, where no control token stands between results."""

    def __init__(self, separator: str, encoder: Encoder) -> None:
        self._has_words = bool(_LAST_WORD.search(separator))
        self._text = text = separator.strip() if self._has_words else separator
        self._cut = ""  # This is the same text, in other tokens.
        if word := _LAST_WORD.search(text):
            cuts = (text[:at] + CUT + text[at:] for at in range(word.start(1) + 1, word.end(1)))
            self._cut = next((cut for cut in cuts if encoder.encode(cut) != encoder.encode(text)), "")

    @classmethod
    def learn(cls, two_results: str, encoder: Encoder) -> "ResultSeparator | None":
        """`two_results` is a rendering of them."""
        separator = "".join(two_results.split(RESULT)[1:-1])
        return (
            cls(separator, encoder)
            if separator.strip() and not encoder.has_control_token(separator)
            else None
        )

    def guard(self, messages: list[Json]) -> None:
        several = False
        for message in messages:
            if message["role"] == "assistant":
                several = len(message.get("tool_calls", ())) > 1
            elif message["role"] == "tool" and self._text in (result := message["content"]):
                if self._cut:
                    message["content"] = result.replace(self._text, self._cut)
                elif self._has_words or (several and not _is_json(result)):
                    # A bare comma cannot be tokenized otherwise, and parts the items of a list.
                    message["content"] = json.dumps(result, ensure_ascii=False)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True

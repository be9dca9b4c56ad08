"""What the APIs share in reading a conversation that comes as parts, items or blocks."""

import base64
import json
import re
from dataclasses import dataclass, field, replace

from typing_extensions import TypedDict

from thinkrelay.model import ImagePart, Message, PastCall, Role
from thinkrelay.router.errors import invalid
from thinkrelay.router.request import joined

_SEAL = "tr1."  # This gives a sealed thought's version.
# Claude Code's differs from request to request, so no prefix that held it would ever be found in a cache.
_ATTRIBUTION = "x-anthropic-billing-header:"
_ATTRIBUTION_LINE = re.compile(rf"^{_ATTRIBUTION}(?:(?: *[\w-]+=[^;\s]*;?)+ *|.*)[\r\n]*", re.MULTILINE)

Piece = str | ImagePart
_encode = json.JSONEncoder(ensure_ascii=False).encode  # `json.dumps` would make an encoder for each call.


class ImageUrl(TypedDict, total=False):
    url: str | None


@dataclass(slots=True)
class AssistantParts:
    thoughts: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    calls: list[PastCall] = field(default_factory=list)


class MessageList:
    """Gathers an assistant's neighbouring thoughts, texts and calls into the one turn that they were."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self.turn = AssistantParts()

    def add(self, message: Message) -> None:
        self.end_turn()
        self._messages.append(message)

    def end_turn(self) -> None:
        turn = self.turn
        if turn.thoughts or turn.texts or turn.calls:
            thought = turn.thoughts[0] if len(turn.thoughts) == 1 else joined(turn.thoughts)
            self._messages.append(Message("assistant", "".join(turn.texts), thought, tuple(turn.calls)))
            self.turn = AssistantParts([], [], [])

    def messages(self) -> list[Message]:
        self.end_turn()
        return self._messages


def message_of(role: Role, pieces: list[Piece], call_id: str = "") -> Message:
    """Neighbouring texts are joined, and each image keeps its place among them."""
    if role not in ("user", "tool") or (len(pieces) == 1 and isinstance(pieces[0], str)):
        return Message(role, only_text(pieces), "", (), call_id)
    texts: list[str] = []
    run: list[str] = []
    images: list[ImagePart] = []
    for piece in pieces:
        if isinstance(piece, str):
            run.append(piece)
        else:
            texts.append(joined(run))
            images.append(replace(piece, at=(images[-1].at if images else 0) + len(texts[-1])))
            run = []
    return Message(role, "".join([*texts, joined(run)]), call_id=call_id, images=tuple(images))


def without_attribution(messages: list[Message]) -> list[Message]:
    """Take Claude Code's line out of system text, and leave out a message that held nothing else."""
    kept = []
    for message in messages:
        if message.role in ("system", "developer") and _ATTRIBUTION in message.content:
            message = replace(message, content=_ATTRIBUTION_LINE.sub("", message.content))
            if not message.content:
                continue
        kept.append(message)
    return kept


def arguments_text(arguments: object) -> str:
    """A past call's arguments as JSON text, whether they came as that or as a value."""
    return arguments if isinstance(arguments, str) else _encode(arguments)


def url_of(given: str | ImageUrl | None) -> str:
    """Clients mix up OpenAI's two spellings. A missing URL is refused only if the image is to be shown."""
    return (given.get("url") if isinstance(given, dict) else given) or ""


def only_text(pieces: list[Piece]) -> str:
    if len(pieces) == 1 and isinstance(pieces[0], str):
        return pieces[0]
    for piece in pieces:
        if isinstance(piece, ImagePart):
            raise invalid(piece.field, "only a user's message or a tool's result can hold an image")
    return joined(map(str, pieces))


def seal(thought: str) -> str:
    """A thought as an opaque value that any router can read back. Encoded, not encrypted."""
    return _SEAL + base64.b64encode(thought.encode()).decode()


def unseal(value: str | None) -> str:
    """Return no text for a value that another provider made."""
    if not value or not value.startswith(_SEAL):
        return ""
    try:
        return base64.b64decode(value.removeprefix(_SEAL), validate=True).decode()
    except ValueError:
        return ""

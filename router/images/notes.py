"""A conversation for a model that cannot see its images."""

from dataclasses import replace

from thinkrelay.model import Conversation, Message
from thinkrelay.router.texts import joined, left_out


def with_notes(conversation: Conversation) -> Conversation:
    return replace(
        conversation, messages=[_noted(one) if one.images else one for one in conversation.messages]
    )


def _noted(message: Message) -> Message:
    first, *rest = message.texts()
    content = joined([first, *(piece for text in rest for piece in (left_out("image"), text))])
    return replace(message, content=content, images=())

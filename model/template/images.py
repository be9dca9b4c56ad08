"""How a template writes an image, learnt by giving it one, and a conversation's images in that form."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, groupby

from tokenizers import Tokenizer

from thinkrelay.model.conversation import Message
from thinkrelay.model.template.chat_template import Template
from thinkrelay.model.template.fitting import FittedTemplate
from thinkrelay.model.template.probes import ASK, QUESTION, RESULT, TOOLS, say, tool_loop
from thinkrelay.model.template.renderer import Json
from thinkrelay.model.template.shape import image_mark
from thinkrelay.model.tokenize.control_tokens import ControlTokenEscaper

MOVED, MOVED_HERE = "[image {} is in the next message]", "Image {}, from a tool's result:"
_PARTS: tuple[Json, ...] = (
    {"type": "image"},
    {"type": "image", "image": ""},
    {"type": "image_url", "image_url": {"url": ""}},
)
_AROUND = re.compile(r"start|begin|end|open|close|/|(?<![a-z])[be]oi(?![a-z])", re.IGNORECASE)
_MOST_TEXT_TOKENS = 12  # A template that writes more than a label is telling the model that it cannot see.


@dataclass(frozen=True)
class ImageTemplate:
    template: Template  # This is reshaped to take images.
    placeholder: int  # The prompt holds this token once for each image, and an engine expands it.
    markup: str  # These are all the added tokens that come with an image.
    in_results: bool  # It shows an image in a tool's result.

    def marked(self, messages: list[Message], escaper: ControlTokenEscaper) -> list[Message]:
        """Each image becomes a numbered mark in a text, so that it goes wherever that text is moved."""
        numbers = count()
        marked: list[Message] = []
        for are_results, run in groupby(messages, key=lambda message: message.role == "tool"):
            moved: list[str] | None = [] if are_results and not self.in_results else None
            for message in run:
                if message.images:
                    message = replace(message, content="".join(_pieces(message, numbers, escaper, moved)))
                marked.append(message)
            if moved:
                marked.append(Message("user", "\n".join(moved)))
        return marked


def _pieces(
    message: Message, numbers: Iterator[int], escaper: ControlTokenEscaper, moved: list[str] | None
) -> Iterator[str]:
    first, *rest = message.texts()
    # Some templates join the texts around an image, so each is escaped as a text of its own.
    yield escaper.text(first, "messages")
    for text, number in zip(rest, numbers, strict=False):
        if moved is None:
            yield image_mark(number)
        else:
            yield MOVED.format(number + 1)
            moved.append(MOVED_HERE.format(number + 1) + image_mark(number))
        yield escaper.text(text, "messages")


def fit_images(
    fitted: FittedTemplate, tokenizer: Tokenizer, image_token_id: int | None
) -> ImageTemplate | None:
    """None means that the template writes no token of the model's own for an image."""
    added = tokenizer.get_added_tokens_decoder()

    def tokens(template: Template, messages: list[Json], tools: list[Json] | None = None) -> Counter[int]:
        text = template.attempt(messages, tools)
        return Counter(tokenizer.encode(text, add_special_tokens=False).ids if QUESTION in text else ())

    without = tokens(fitted.template, [ASK])
    for part in _PARTS:
        template = fitted.template.reshaped(image_part=part)
        one, two = (tokens(template, [say("user", image_mark(0) * n + QUESTION)]) for n in (1, 2))
        own = [id for id in one if id in added and (without[id], one[id], two[id]) == (0, 1, 2)]
        own = [id for id in own if added[id].content.strip(" \n\t▁")]
        if not own or sum(n for id, n in (two - one).items() if id not in added) > _MOST_TEXT_TOKENS:
            continue
        inner = [id for id in own if not _AROUND.search(added[id].content)] or own
        placeholder = image_token_id if image_token_id in own else inner[-1]
        assert placeholder is not None
        *turns, result = tool_loop(as_text=not fitted.traits.object_arguments)
        loop = [*turns, result | {"content": RESULT + image_mark(0)}]
        shown = tokens(template, loop, TOOLS)[placeholder] == 1 and RESULT in template.attempt(loop, TOOLS)
        return ImageTemplate(template, placeholder, "".join(added[id].content for id in own), shown)
    return None

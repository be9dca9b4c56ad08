"""A conversation as every API hands it over."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal

from thinkrelay.parsers.spec import OutputSpec

Role = Literal["system", "developer", "user", "assistant", "tool"]
ALL_THOUGHTS = 2**31  # As `Conversation.kept_thoughts`, this keeps every one.


class ModelError(ValueError):
    """The model cannot be served as it is. The message is one line, and names the remedy."""


class PromptError(ValueError):
    """The conversation cannot become a prompt for this model. `field` names the part at fault."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class PromptTooLong(PromptError):
    """The prompt was refused before it was tokenized whole. `tokens` is a lower bound."""

    def __init__(self, tokens: int, limit: int) -> None:
        super().__init__(f"the prompt has at least {tokens} tokens, and the limit is {limit}", "messages")
        self.tokens = tokens


@dataclass(slots=True)
class PastCall:
    id: str
    name: str
    arguments: str  # This is JSON text as the client sent it, and may be broken.


@dataclass(frozen=True, slots=True)
class ImagePart:
    source: str | bytes  # This is a URL or the file itself. Rendering never reads it.
    field: str  # Errors name the part by this.
    at: int = 0  # It stands before this character of its message's content.


@dataclass(slots=True)
class Message:
    role: Role
    content: str = ""  # The text parts are joined into this.
    reasoning: str = ""
    calls: tuple[PastCall, ...] = ()
    call_id: str = ""  # A tool message names the call that it answers.
    name: str = ""
    images: tuple[ImagePart, ...] = ()  # Only a user's message and a tool's result may have any.

    def texts(self) -> list[str]:
        """The content before, between and after the images."""
        cuts = [0, *(image.at for image in self.images), len(self.content)]
        return [self.content[start:end] for start, end in pairwise(cuts)]


@dataclass(slots=True)
class Conversation:
    messages: list[Message]
    output: OutputSpec = field(default_factory=OutputSpec)
    template_kwargs: dict[str, Any] = field(default_factory=dict)
    reasoning_effort: str | None = None
    thinking: bool | None = None  # An API's own switch sets whichever one the template reads.
    continue_final_message: bool = False
    # Past thoughts are shown for so many of the last questions. With None, the template decides.
    kept_thoughts: int | None = None

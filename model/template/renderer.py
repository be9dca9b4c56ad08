"""A renderer is whatever turns a conversation into text: a Jinja template, or a vendor's encoder.

Nothing else knows which it is. Formats, thinking switches and history rules are found by rendering probes.
"""

from dataclasses import dataclass, field
from typing import Any, Protocol

Json = dict[str, Any]


class Verbatim(str):
    """A text that the filter `tojson` prints as it is."""


@dataclass(frozen=True)
class SourceNames:
    """The names and texts in a renderer's source, which suggest what is worth trying on it."""

    variables: list[str]
    texts: list[str]
    fields: list[str]  # It may read these from a message.
    compared: dict[str, list[str]] = field(default_factory=dict)  # Each variable is compared with these.


class Renderer(Protocol):
    source: str
    names: SourceNames
    reserved: frozenset[str]  # A request may not set these variables.

    def render(self, variables: Json) -> str:
        """Return the text for `messages`, `tools`, `add_generation_prompt` and any further variables.

        It changes none of them, and refuses a conversation by raising any exception.
        """

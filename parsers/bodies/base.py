"""What every call body is given, and what it must do."""

from abc import ABC, abstractmethod
from typing import Protocol

from thinkrelay.parsers.format import Calls, Format
from thinkrelay.parsers.output import Output
from thinkrelay.parsers.patterns import Hit, Pattern, Patterns, exact, literals, shape
from thinkrelay.parsers.reader import Lane, Program
from thinkrelay.parsers.spec import Tool


class CallReader(Protocol):
    """The reader that runs a body and takes its results."""

    out: Output
    position: int
    cut: bool
    free: bool  # no grammar holds the model, so closers may be missing
    tentative: bool  # the markup stands in a thought, and any flaw shows that it is no call
    recipient: str
    exhausted: bool  # the output has ended and all of it is read

    def unread(self, text: str) -> None: ...
    def text(self, text: str) -> None: ...
    def offers(self, name: str) -> bool: ...
    def begin_call(self, name: str, id: str = "") -> Tool | None: ...
    def arguments(self, text: str) -> None: ...
    def arguments_lane(self) -> Lane | None: ...
    def end_call(self, *, complete: bool = True, closer_owed: bool = False) -> None: ...
    def abandon_call(self) -> None: ...


class NativeGrammarState(ABC):
    """The bookkeeping of one choice's calls in its family's own syntax."""

    def __init__(self, format: Format, calls: Calls, reader: CallReader) -> None:
        self.format, self.calls, self.reader = format, calls, reader

    @classmethod
    def heads(cls, format: Format, calls: Calls) -> list[Pattern]:
        """The markup with which one call begins."""
        return [shape(head) for head in calls.open]

    @classmethod
    def unclosed_heads(cls, calls: Calls) -> list[Pattern]:
        """What is left of a call without arguments and closer. It counts only for an offered tool."""
        return []

    def proof_of_call(self) -> Patterns | None:
        """What must follow a head outside any section for it to begin a call; None if nothing can."""
        return None

    @abstractmethod
    def read(self, head: Hit) -> Program[None]:
        """Read one call, from just after its head."""

    def name_in(self, head: Hit) -> str:
        if "name" in head.holes:
            return head.holes["name"].strip()
        name, _, index = head.holes["id"].rpartition(":")
        return name if index.isdigit() else head.holes["id"]

    def recovered(self, closer: str) -> None:
        self.reader.out.decide("closer_recovered", detail=closer.strip())


def outer_markup(calls: Calls) -> list[Pattern]:
    """What shows that a call is over: its closer, its section's, or the next call."""
    closers = [shape(closer) for closer in (*calls.close, calls.section_close) if closer]
    openers = [*calls.openers, *(parts[0] for parts in map(literals, calls.open) if parts)]
    return closers + [exact(opener) for opener in openers]

"""Whether the model starts inside a thought, read once from the end of the rendered prompt."""

import re
from dataclasses import dataclass, replace
from enum import StrEnum

from thinkrelay.parsers.format import Format, Messages, Thought, Wrapper
from thinkrelay.parsers.scan.patterns import HOLE


class Thinking(StrEnum):
    OPEN = "open"
    CLOSED = "closed"
    UNDECIDED = "undecided"


@dataclass(frozen=True, slots=True)
class ReasoningPrefill:
    tail: Thinking
    expects_reasoning: bool
    marker: str = ""  # This marker decided.
    offset: int = -1  # It stands here in the tail.
    rule: str = ""  # This rule applied.
    newlines: int = 0  # So many of the format's own newlines after the marker are still to come.

    @property
    def starts_in_reasoning(self) -> bool:
        return self.tail == Thinking.OPEN


def reasoning_prefill(
    format: Format, tail: str, *, thinks: bool, continued: bool = False
) -> ReasoningPrefill:
    """`tail` is what the template wrote after the last user or tool text, or the `continued` turn.

    `thinks` is what the request's switch and the template's default say; it counts only where the
    tail decides nothing.
    """
    decided = None
    if format.messages:
        decided = _from_header(format.messages, tail)
    elif format.thought:
        variants = (format.under(opener).thought for opener in format.thought.variants if opener in tail)
        found = (_from_markers(format, one, tail, continued) for one in (format.thought, *variants) if one)
        decided = max(filter(None, found), key=lambda one: one.offset, default=None)
    if format.wrapper and not format.wrapper.end and not (decided and decided.starts_in_reasoning):
        decided = _from_wrapper(format.wrapper, tail, continued, decided)
    if decided:
        return decided
    if continued:
        return ReasoningPrefill(Thinking.CLOSED, False, rule="continued_text")
    expects = thinks and bool(format.thought_closer)
    return ReasoningPrefill(Thinking.UNDECIDED, expects, rule="may_think" if expects else "does_not_think")


# A turn's own opener follows nothing, or a role header and its newlines.
_ROLE_HEADER = re.compile(r"(?:\A\s*|[>\]][a-z]*\n*)\Z")


def _from_markers(format: Format, thought: Thought, tail: str, continued: bool) -> ReasoningPrefill | None:
    closers = [*thought.closers, *([format.wrapper.open] if format.wrapper and format.wrapper.end else [])]
    closed_at, closer = max((tail.rfind(closer), closer) for closer in closers)
    opened_at = _leading_opener(tail, thought, closers) if continued else tail.rfind(thought.open)
    if opened_at > closed_at:
        newlines = _still_to_come(thought.padding, tail[opened_at + len(thought.open) :])
        return ReasoningPrefill(Thinking.OPEN, True, thought.open, opened_at, "ends_in_thought", newlines)
    if closed_at >= 0:
        newlines = _still_to_come(thought.after, tail[closed_at + len(closer) :])
        return ReasoningPrefill(Thinking.CLOSED, False, closer, closed_at, "ends_after_thought", newlines)
    return None


def _from_wrapper(
    wrapper: Wrapper, tail: str, continued: bool, decided: ReasoningPrefill | None
) -> ReasoningPrefill | None:
    """The parser needs to know whether the answer's opener has come, and whether its text has begun."""
    opener = wrapper.open.strip()
    if opener and (at := tail.rfind(opener)) >= 0:
        newlines = _still_to_come(wrapper.open.partition(opener)[2], tail[at + len(opener) :])
        decided = ReasoningPrefill(Thinking.CLOSED, False, opener, at, "ends_in_answer", newlines)
    return replace(decided, rule="continued_text") if decided and continued else decided


def _leading_opener(tail: str, thought: Thought, closers: list[str]) -> int:
    """Where a continued message opens its own thought. Its template may have put an empty one before it."""
    markers = [thought.open, *closers]
    first = min((tail.find(marker) for marker in markers if marker in tail), default=0)
    if not _ROLE_HEADER.search(tail[:first][-200:]):
        return -1
    opener, closer = re.escape(thought.open), "|".join(map(re.escape, closers))
    leading = re.compile(rf"(?:(?:{opener})?(?:\s*(?:{closer})){{1,2}}\s*)?({opener})").match(tail, first)
    return leading.start(1) if leading else -1


def _still_to_come(layout: str, written: str) -> int:
    return len(layout) - len(written) if layout.startswith(written) else 0


def _from_header(run: Messages, tail: str) -> ReasoningPrefill | None:
    """Only a prompt that ends inside a message's body has decided anything."""
    last = max(tail.rfind(marker) + len(marker) if marker in tail else 0 for marker in (run.start, *run.ends))
    for headers, state, rule in (
        (run.reasoning, Thinking.OPEN, "ends_in_thought"),
        (run.content, Thinking.CLOSED, "ends_in_answer"),
    ):
        for header in headers:
            if not HOLE.search(header) and tail[last:].lstrip().startswith(header.strip()):
                offset = tail.index(header.strip(), last)
                return ReasoningPrefill(state, state is Thinking.OPEN, header.strip(), offset, rule)
    return None

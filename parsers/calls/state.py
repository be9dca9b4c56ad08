"""Where the call finder stands in an answer, as a pure function of what it has seen."""

from dataclasses import dataclass, replace
from enum import StrEnum, auto
from functools import cache, cached_property


class Place(StrEnum):
    """What came last. Outside `TEXT`, whitespace and openers wait, since beside a call they are framing."""

    START = auto()
    TEXT = auto()
    MARKUP_AFTER_TEXT = auto()
    CALL = auto()  # A call has begun, and no text has come since.


class Section(StrEnum):
    """Where the text stands in the markers that some formats put around their calls."""

    OUTSIDE = auto()
    OPENING = auto()  # Its opener waits, and is text unless a call follows.
    OPEN = auto()  # Calls may come, but its closer would be text.
    HAS_CALLS = auto()


class Seen(StrEnum):
    TEXT = auto()
    GAP = auto()  # This is what the format writes before a call, or between two.
    SECTION_OPENER = auto()
    SECTION_CLOSER = auto()
    NAMELESS_CALL = auto()
    CALL_START = auto()
    ARGUMENTS_END = auto()  # The call's own closer has yet to come.
    CALL_CLOSER = auto()
    CALL_WAS_TEXT = auto()  # The last call proved to be quoted or ruled out, so no later markup closes it.


@dataclass(frozen=True)
class State:
    place: Place
    section: Section
    between_sections: Section  # In a run of messages, the header has done the work of a section's opener.
    section_per_call: bool
    closer_owed: bool = False

    @cached_property
    def in_text(self) -> bool:
        return self.place is Place.TEXT

    @cached_property
    def follows_call(self) -> bool:
        return self.place is Place.CALL


@cache
def at_start(calls_possible: bool, in_message: bool, section_per_call: bool) -> State:
    """Return the state in which an answer or a message begins."""
    section = Section.OPEN if in_message else Section.OUTSIDE
    return State(Place.START if calls_possible else Place.TEXT, section, section, section_per_call)


@cache
def after(state: State, seen: Seen) -> State:
    """Return the state that follows `state`."""
    match seen:
        case Seen.TEXT if state.section is Section.OPENING:
            # A section that holds several calls stays open, so that a remark in it loses none of them.
            section = state.between_sections if state.section_per_call else Section.OPEN
            return replace(state, place=Place.TEXT, section=section)
        case Seen.TEXT:
            return replace(state, place=Place.TEXT)
        case Seen.GAP:
            return replace(state, place=Place.MARKUP_AFTER_TEXT) if state.in_text else state
        case Seen.SECTION_OPENER:
            return replace(after(state, Seen.GAP), section=Section.OPENING)
        case Seen.SECTION_CLOSER:
            return replace(state, section=state.between_sections)
        case Seen.NAMELESS_CALL:
            return replace(state, section=Section.OPEN)
        case Seen.CALL_START:
            return replace(state, place=Place.CALL, section=Section.HAS_CALLS, closer_owed=False)
        case Seen.ARGUMENTS_END:
            return replace(state, closer_owed=True)
        case Seen.CALL_CLOSER:
            return replace(state, closer_owed=False)
        case Seen.CALL_WAS_TEXT:
            return replace(state, section=state.between_sections, closer_owed=False)


def closes_nothing(state: State, marker: str) -> bool:
    """Tell whether the markup named `marker` is a closer with nothing open for it to close."""
    if marker == "close":
        return not state.closer_owed
    if marker == "think":
        return state.follows_call
    return marker == "section_close" and state.section is not Section.HAS_CALLS

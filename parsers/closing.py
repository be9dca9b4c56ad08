"""A thought that was closed for the model: why, and by which of the choice's tokens."""

from dataclasses import dataclass
from enum import StrEnum

HELD_TOKENS = 256  # The model may think on after such a closer, so this many tokens are held.


class ClosingCause(StrEnum):
    """The values are the rules of the decisions that record them."""

    BUDGET = "closer_forced"
    TURN_ENDED = "closer_supplied"
    LOOP = "closer_after_loop"


@dataclass(frozen=True, slots=True)
class Closing:
    """The model did not write the tokens from `start` up to `end`. They hold the closer, and are framing."""

    cause: ClosingCause
    start: int
    end: int

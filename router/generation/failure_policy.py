"""What follows an attempt, as a pure function of its outcome and history. See docs/production.md."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from thinkrelay.router.errors import ApiError, unavailable

FRUITLESS_ATTEMPTS = 5  # The request fails once this many attempts in a row have added no token.
CRASHES_IN_A_ROW = 2  # These count by role, since a node may take both workers of a pair down together.
CRASHES = 4  # A request that has seen this many workers die is taken to be the cause.


class Outcome(StrEnum):
    """How an attempt ended. The values appear in metrics, spans and captures."""

    STOP = auto()  # The model ended its turn.
    LENGTH = auto()  # The engine reached the token limit.
    STOP_STRING = auto()  # The parser met one of the request's stop strings, or the start of a new turn.
    BUDGET = auto()  # The router closed the thought, whose budget was spent.
    LOOP = auto()  # The router closed the thought, which only repeated itself.
    SCORED = auto()  # The attempt was made for the prompt's logprobs, and brought them.
    REJECTED = auto()  # The engine found fault with the request.
    MISMATCH = auto()  # Decode cannot use what this prefill worker made.
    REFUSED = auto()  # The worker was full or down, or gave the job up to shut down.
    FAILED = auto()  # The engine reported an error.
    CRASHED = auto()  # The engine, the shim process beside it, or the connection to that died.
    LEASE = auto()  # Decode had not begun when prefill was due to free the computed prompt.
    ABORTED = auto()  # Someone else, such as a trainer, told the engine to end the request.
    OUTDATED = auto()  # A trainer's pause or update came between the two legs.
    STALL = auto()  # No token came in time.
    UNSPECIFIED = auto()  # The shim gave no reason.
    SLOW_READER = auto()  # The client stopped reading, which ends the request with no decision.
    CANCELLED = auto()  # The request ended first, so there is nothing to decide.


ANSWERED = {Outcome.STOP, Outcome.LENGTH, Outcome.STOP_STRING}
UNFINISHED = {Outcome.BUDGET, Outcome.LOOP, Outcome.SCORED}  # Nothing failed, and more is to come.
BY_TRAINER = {Outcome.ABORTED, Outcome.OUTDATED}
# Any other outcome counts against the worker that the attempt names as its culprit.
BLAMELESS = {*ANSWERED, *UNFINISHED, *BY_TRAINER, Outcome.REJECTED, Outcome.MISMATCH, Outcome.REFUSED}


class Step(Enum):
    FINISH = auto()
    CONTINUE = auto()  # Nothing failed, but the answer needs another attempt.
    RETRY = auto()  # A worker failed or was full, and the next attempt avoids it.


@dataclass(frozen=True, slots=True)
class Crash:
    role: int  # The worker was a prefill, a decode or a plain one, as a `wire.Role`.
    after_progress: bool  # The request had got far enough on this worker not to have killed it outright.
    survived: bool = False  # The worker has since proved to be well, so only its link had broken.


@dataclass(slots=True)
class AttemptHistory:
    # The answer's length at the start of each attempt that was not refused, and then its length now.
    token_counts: tuple[int, ...]
    has_last_token: bool = False
    end_overruled: bool = False  # The turn ended inside its thought, which the router has now closed.
    ends_on_abort: bool = False  # The client can tell an aborted answer from a whole one, and wants it.
    message: str = ""  # The worker said this about the last attempt.
    crashes: tuple[Crash, ...] = ()  # These workers went down under any choice of the request.
    out_of_retries: bool = False  # A retry would be charged to the fleet's budget, which is spent.
    out_of_patience: bool = False  # Workers have refused the choice for as long as it may queue.
    all_mismatched: bool = False  # Every pair that the fleet can make has shown a mismatch.
    no_workers: ApiError | None = None  # This says why, if the fleet can serve no one now.


def decide(outcome: Outcome, history: AttemptHistory) -> Step | ApiError:
    """Return the choice's next step, or the error that ends the request."""
    if history.end_overruled:
        return Step.CONTINUE
    if outcome in ANSWERED or history.has_last_token:
        return Step.FINISH
    if outcome is Outcome.ABORTED and history.ends_on_abort:
        return Step.FINISH
    if outcome in UNFINISHED:
        return Step.CONTINUE
    if outcome is Outcome.REJECTED:
        return ApiError(400, "rejected_by_engine", history.message)
    if outcome is Outcome.REFUSED:
        message = "The workers refused this request for the whole of the router's --queue-timeout."
        return unavailable("overloaded", message) if history.out_of_patience else Step.RETRY
    # Tokens that are rewound are no progress, which shows only when the next attempt has begun.
    fruitless = _fruitless(history.token_counts) or _fruitless(history.token_counts[:-1])
    if outcome is Outcome.MISMATCH:
        mismatch = ApiError(500, "worker_mismatch", f"The workers do not match: {history.message}.")
        return mismatch if fruitless or history.all_mismatched else Step.RETRY
    if outcome is Outcome.CRASHED and _kills_workers(history.crashes):
        message = "Several workers went down with this request, so it is not offered to more."
        return history.no_workers or ApiError(502, "request_crashes_workers", message)
    if fruitless:
        return _give_up(outcome, f"{FRUITLESS_ATTEMPTS} attempts in a row failed")
    if history.out_of_retries and outcome not in BY_TRAINER:
        return _give_up(outcome, "the router's retry budget is spent")
    return Step.RETRY


def _kills_workers(crashes: tuple[Crash, ...]) -> bool:
    latest_progress = max((at for at, crash in enumerate(crashes) if crash.after_progress), default=0)
    in_a_row = [crash for crash in crashes[latest_progress:] if crash.role == crashes[-1].role]
    return _deaths(in_a_row) >= CRASHES_IN_A_ROW or _deaths(crashes) >= CRASHES


def _deaths(crashes: Iterable[Crash]) -> int:
    return sum(not crash.survived for crash in crashes)


def _fruitless(counts: tuple[int, ...]) -> bool:
    return len(counts) > FRUITLESS_ATTEMPTS and counts[-1] <= counts[-1 - FRUITLESS_ATTEMPTS]


def _give_up(outcome: Outcome, why: str) -> ApiError:
    # An engine's own words may hold addresses, so they go to the log alone.
    status = 504 if outcome in (Outcome.LEASE, Outcome.STALL) else 502
    message = f"A worker failed ({outcome}), and {why}."
    if outcome is Outcome.STALL:
        message += " No token came within the router's --first-token-timeout or --token-timeout."
    return ApiError(status, "worker_failed", message)

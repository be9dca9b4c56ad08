"""One request's failures. Its choices share the log, so that what befalls them all counts once."""

import logging
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from thinkrelay.router.fleet.fleet import Fleet
from thinkrelay.router.fleet.worker import Outage, Worker
from thinkrelay.router.generation.attempt import AttemptRecord
from thinkrelay.router.generation.failure_policy import ANSWERED, BLAMELESS, AttemptHistory, Crash, Outcome

log = logging.getLogger(__name__)

PROGRESS_TOKENS = 32
# An absolute path that begins a word. The route of an engine's API, which has its version in it, is none.
_PATH = re.compile(r"(?<![^\s'\"`(=])(?!(?:/\w+)?/v\d+/)(?:/[\w.@+-]*[\w@+-]){2,}/?")


class FailureLog:
    def __init__(self, fleet: Fleet, served_name: str, queue_timeout: float) -> None:
        self._fleet, self._served_name, self._queue_timeout = fleet, served_name, queue_timeout
        self._blamed: set[tuple[Worker, int]] = set()  # The number is the attempt's.
        self._crashes: dict[Outage, Crash] = {}

    def note(
        self, choice: int, attempts: Sequence[AttemptRecord], tokens: int, has_last: bool
    ) -> AttemptHistory:
        """Credit or blame the last attempt's workers, and return what the failure policy needs to know."""
        last, fleet = attempts[-1], self._fleet
        taken = (attempt for attempt in attempts if attempt.outcome is not Outcome.REFUSED)
        token_counts = (*(attempt.first_position for attempt in taken), tokens)
        if last.outcome in ANSWERED:
            for worker in last.pair.workers:
                worker.succeeded()
        if last.culprit is None or has_last:
            return AttemptHistory(token_counts, has_last)
        if last.outcome is not Outcome.REJECTED:  # That is the client's fault, and the client is told.
            _log_failure(choice, last, last.culprit.address, tokens)
        if last.outcome is Outcome.MISMATCH:
            fleet.bar(last.pair, last.message)
        if last.outcome is Outcome.FAILED and last.hand_off is not None and not last.first_token:
            last.pair_in_doubt = fleet.hand_off_failed(last.pair)
        if last.outcome not in BLAMELESS and not last.pair_in_doubt:
            self._blame(last.culprit, last.outcome, len(attempts), tokens - last.first_position)
        return AttemptHistory(
            token_counts,
            message=_for_client(last, self._served_name),
            crashes=tuple(replace(crash, survived=at.survived) for at, crash in self._crashes.items()),
            out_of_retries=last.costs_a_retry and fleet.retry_budget.spent,
            out_of_patience=self.queue_seconds_left(attempts) <= 0,
            all_mismatched=fleet.all_barred,
            no_workers=None if fleet.ready else fleet.refusal(),
        )

    def queue_seconds_left(self, attempts: Sequence[AttemptRecord]) -> float:
        """Return how long the choice may still queue. Being turned away again and again is one long wait."""
        refused = list(
            takewhile(lambda a: a.outcome is Outcome.REFUSED and not a.first_token, attempts[::-1])
        )
        return self._queue_timeout - (time.time() - refused[-1].ended if refused else 0)

    def _blame(self, worker: Worker, outcome: Outcome, attempt: int, tokens_gained: int) -> None:
        if worker.usable and (worker, attempt) not in self._blamed:
            self._blamed.add((worker, attempt))
            worker.failed()
        if outcome is Outcome.CRASHED and not worker.retired:
            crash = Crash(worker.role, after_progress=tokens_gained >= PROGRESS_TOKENS)
            self._crashes.setdefault(worker.outage, crash)


def _for_client(attempt: AttemptRecord, served_name: str) -> str:
    """Return a worker's message, with the served name for its model's folder, and no other path."""
    models = {worker.capabilities.model.rstrip("/") for worker in attempt.pair.workers}
    folders = sorted((model for model in models if "/" in model), key=len, reverse=True)
    pieces = re.split("|".join(map(re.escape, folders)), attempt.message) if folders else [attempt.message]
    return served_name.join(_PATH.sub("(path)", piece) for piece in pieces)


def _log_failure(choice: int, record: AttemptRecord, worker: str, tokens: int) -> None:
    fields = {"choice": choice, "cause": record.outcome, "worker": worker, "tokens": tokens}
    if record.outcome is Outcome.FAILED:  # An engine's words about one request may quote it.
        log.warning("an attempt failed", extra={"fields": fields, "quote": record.message})
    else:
        log.warning("an attempt failed: %s", record.message, extra={"fields": fields})

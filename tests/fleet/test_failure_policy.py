"""What follows an attempt depends on its outcome and history alone, as docs/production.md says."""

from pathlib import Path

import pytest

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.handoff import outcome_name
from thinkrelay.router.errors import unavailable
from thinkrelay.router.generation.failure_policy import AttemptHistory, Crash, Outcome, Step, decide

PREFILL, DECODE = Crash(wire.ROLE_PREFILL, False), Crash(wire.ROLE_DECODE, False)
LATE = Crash(wire.ROLE_DECODE, after_progress=True)
RESET = Crash(wire.ROLE_DECODE, after_progress=False, survived=True)
FIRST, FIVE_FRUITLESS = (0, 0), (7,) * 6


@pytest.mark.parametrize(
    ("outcome", "history", "expected"),
    [
        ("stop", AttemptHistory(FIVE_FRUITLESS), Step.FINISH),
        ("crashed", AttemptHistory(FIRST, has_last_token=True), Step.FINISH),
        ("budget", AttemptHistory(FIRST), Step.CONTINUE),
        ("rejected", AttemptHistory(FIRST), (400, "rejected_by_engine")),
        ("stop", AttemptHistory(FIRST, has_last_token=True, end_overruled=True), Step.CONTINUE),
        ("loop", AttemptHistory(FIRST), Step.CONTINUE),
        ("mismatch", AttemptHistory(FIRST, out_of_retries=True), Step.RETRY),
        ("mismatch", AttemptHistory(FIRST, all_mismatched=True), (500, "worker_mismatch")),
        ("mismatch", AttemptHistory(FIVE_FRUITLESS), (500, "worker_mismatch")),
        ("failed", AttemptHistory((7,) * 5), Step.RETRY),
        ("failed", AttemptHistory((7, 7, 7, 7, 7, 8)), Step.RETRY),
        ("failed", AttemptHistory(FIVE_FRUITLESS), (502, "worker_failed")),
        ("failed", AttemptHistory((*FIVE_FRUITLESS, 20)), (502, "worker_failed")),
        ("stall", AttemptHistory(FIVE_FRUITLESS), (504, "worker_failed")),
        ("failed", AttemptHistory(FIRST, out_of_retries=True), (502, "worker_failed")),
        ("refused", AttemptHistory(FIVE_FRUITLESS, out_of_retries=True), Step.RETRY),
        ("refused", AttemptHistory(FIRST, out_of_patience=True), (503, "overloaded")),
        ("crashed", AttemptHistory(FIRST, crashes=(*(RESET,) * 9, DECODE)), Step.RETRY),
        ("crashed", AttemptHistory(FIRST, crashes=(DECODE, RESET, DECODE)), (502, "request_crashes_workers")),
        ("crashed", AttemptHistory(FIVE_FRUITLESS, crashes=(*(RESET,) * 4, DECODE)), (502, "worker_failed")),
        ("crashed", AttemptHistory(FIRST), Step.RETRY),
        ("crashed", AttemptHistory(FIRST, crashes=(PREFILL, DECODE)), Step.RETRY),
        ("crashed", AttemptHistory(FIRST, crashes=(DECODE, LATE, LATE)), Step.RETRY),
        ("crashed", AttemptHistory(FIRST, crashes=(LATE, DECODE)), (502, "request_crashes_workers")),
        ("crashed", AttemptHistory(FIRST, crashes=(LATE,) * 4), (502, "request_crashes_workers")),
        (
            "crashed",
            AttemptHistory(
                FIRST, crashes=(DECODE, DECODE), no_workers=unavailable("no_worker", "None is ready.")
            ),
            (503, "no_worker"),
        ),
    ],
)
def test_the_step_after_an_outcome(outcome, history, expected):
    step = decide(Outcome(outcome), history)
    assert (step if isinstance(step, Step) else (step.status, step.code)) == expected


def test_every_outcome_of_the_link_is_known_and_every_outcome_is_in_the_docs():
    assert set(map(outcome_name, wire.Outcome.values())) <= set(Outcome)
    page = (Path(__file__).parents[2] / "docs/production.md").read_text()
    table = page.partition("| Outcome |")[2].partition("\n\n")[0]
    assert [outcome for outcome in Outcome if f"`{outcome}`" not in table] == []

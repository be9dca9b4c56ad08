"""Closes a thought for the model: at its budget, when it loops, and when the turn ends inside it."""

import sys
from array import array

from thinkrelay.parsers import ClosingCause, Thinking
from thinkrelay.parsers.demands import breaches
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.generation.transcript import Transcript
from thinkrelay.schema.allowance import Allowance

NEVER = sys.maxsize
# Without this, a model may finish the sentence that was cut in its answer.
CLOSING_SENTENCE = "I must answer now."
_ROOM_FOR_SENTENCE = 64  # Fewer tokens than this are better spent on the answer.
# A thought loops if this many of its last tokens, and at least three copies, repeat one passage.
LOOP_TOKENS, _LEAST_COPIES, _LONGEST_PASSAGE = 1000, 3, 2000
_LOOP_CHECK_INTERVAL = 250
_SAMPLE_TOKENS = 600  # The shortest loop is longer than this by more than its passage.
_LONGEST_CHARACTER = 4


class ThoughtCloser:
    """It keeps all of its state in the transcript, so a failure or a rewind needs no care here."""

    def __init__(self, plan: Plan, transcript: Transcript) -> None:
        self._plan, self._transcript = plan, transcript
        can_think = bool(plan.format.thought_closer)  # A raw prompt's format cannot.
        self._budget = plan.request.thinking_budget if can_think else None
        self._unasked = can_think and not plan.request.sampling.ignore_eos  # It may close without a budget.

    def next_check(self) -> int:
        """Return how many tokens the choice can reach before a thought may need closing."""
        state, check = self._transcript.state, NEVER
        if self._unasked:
            check = max(LOOP_TOKENS, (state.tokens // _LOOP_CHECK_INTERVAL + 1) * _LOOP_CHECK_INTERVAL)
        if self._budget is not None and state.thinking is not Thinking.CLOSED:
            check = min(check, state.tokens + max(self._budget - state.reasoning_tokens, 1))
        return check

    def parse_to(self, count: int) -> ClosingCause | None:
        """Parse up to `count`. If the thought is closed on the way, drop the later tokens and say why."""
        transcript = self._transcript
        while transcript.state.tokens < count and not transcript.state.finished:
            transcript.parse_to(min(self.next_check(), count))
            if cause := self.close_if_due():
                return cause
        return None

    def close_if_due(self) -> ClosingCause | None:
        """Close the thought where the parser stands, if its budget is spent or it loops."""
        state, ids = self._transcript.state, self._transcript.log.ids
        if not state.in_thought or state.in_calls:
            return None
        if state.tokens and ids[state.tokens - 1] in self._plan.stop_ids:
            return None
        limited = self._budget is not None and state.thinking is Thinking.OPEN
        excess = state.reasoning_tokens - (self._budget or 0)
        if limited and excess >= (_LONGEST_CHARACTER if state.in_character else 0):
            cause = ClosingCause.BUDGET
        elif self._unasked and state.tokens % _LOOP_CHECK_INTERVAL == 0 and _loops(ids, state.tokens):
            cause = ClosingCause.LOOP
        else:
            return None
        return cause if self._close(cause) else None

    def close_if_turn_ended(self) -> bool:
        """Overrule an end token that came inside a thought with no call, but only once."""
        plan, transcript = self._plan, self._transcript
        log = transcript.log
        if not (self._unasked and transcript.state.in_thought and log.ids):
            return False
        if log.ids[-1] not in plan.model.end_ids or log.overruled_end is not None:
            return False
        # A thought that ends on calls has made them, unless they are not what the grammar demands.
        answer = transcript.as_finished()
        if answer.calls and not any(
            one.constrained for one in breaches(answer, plan.prompt.spec, Allowance())
        ):
            return False
        return self._close(ClosingCause.TURN_ENDED)

    def _close(self, cause: ClosingCause) -> bool:
        """Write the closing, unless that would leave no room for an answer."""
        plan, transcript = self._plan, self._transcript
        ids = plan.model.encode(self._closing_text(cause), special=False)
        if transcript.state.tokens + len(ids) >= transcript.max_tokens:
            return False
        transcript.write_closing(cause, ids)
        return True

    def _closing_text(self, cause: ClosingCause) -> str:
        """Return what the router writes: any sentence, then the closer in the template's whitespace."""
        plan, transcript = self._plan, self._transcript
        ended = cause is ClosingCause.TURN_ENDED
        end = transcript.state.tokens - ended
        last = plan.vocabulary.token_bytes(transcript.log.ids[end - 1]) if end else b""
        sentence, has_room = "", transcript.max_tokens - end >= _ROOM_FOR_SENTENCE
        if has_room and not ended and transcript.delivery.thought():
            sentence = ("\n\n" if last.strip(b" ") and not last.endswith(b"\n") else "") + CLOSING_SENTENCE
        if not (thought := plan.format.thought):
            return sentence + plan.format.thought_closer
        padded = not sentence and last.endswith(thought.padding.encode())
        after = "" if plan.prompt.spec.demands_text else thought.after  # That answer's grammar writes it.
        return sentence + ("" if padded else thought.padding) + thought.close + after


def _loops(ids: "array[int]", end: int) -> bool:
    """Whether the tokens before `end` have only repeated one passage for long."""
    if end < LOOP_TOKENS:
        return False
    latest_first = ids[max(end - _SAMPLE_TOKENS - _LONGEST_PASSAGE, 0) : end]
    latest_first.reverse()
    data = latest_first.tobytes()
    passage = data.find(data[: _SAMPLE_TOKENS * ids.itemsize], ids.itemsize) // ids.itemsize
    start = end - max(LOOP_TOKENS, _LEAST_COPIES * passage)
    return passage > 0 and start >= 0 and ids[start : end - passage] == ids[start + passage : end]

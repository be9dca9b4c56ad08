"""For engines that cannot enforce a thinking budget, the router closes the thought itself."""

from thinkrelay.parsers import Thinking
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.generation.transcript import Transcript


class ThinkingBudget:
    def __init__(self, tokens: int | None, plan: Plan, transcript: Transcript) -> None:
        self.tokens = tokens  # This is None once there is nothing left to enforce.
        self._closer, self._max_tokens = plan.model.thought_closer_ids, plan.max_tokens
        self._transcript = transcript

    def parse_to(self, count: int) -> bool:
        """Return True if the budget ran out on the way, and the closer took the place of later tokens."""
        transcript, state = self._transcript, self._transcript.state
        while (budget := self.tokens) is not None:
            # With no room for the closer, `max_tokens` ends the thought instead.
            if state.thinking is Thinking.CLOSED or state.tokens + len(self._closer) > self._max_tokens:
                self.tokens = None
            elif state.thinking is Thinking.OPEN and state.reasoning_tokens >= budget:
                self.tokens = None
                transcript.force_closer()
                return True
            elif state.tokens == count or state.finished:
                return False
            else:
                transcript.parse_to(min(state.tokens + max(budget - state.reasoning_tokens, 1), count))
        transcript.parse_to(count)
        return False

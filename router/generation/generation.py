"""A whole request on the fleet: its choices run side by side, and end together if one fails."""

import asyncio
import dataclasses
import logging

from thinkrelay.parsers import RULES
from thinkrelay.relay import handoff
from thinkrelay.router.errors import ApiError, internal
from thinkrelay.router.event_stream import Collector, Sink, Usage
from thinkrelay.router.fleet.fleet import Placement
from thinkrelay.router.generation.choice import Choice
from thinkrelay.router.generation.failure_log import FailureLog
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.limits import Limits
from thinkrelay.router.turns.request_turns import Answer, RequestTurns
from thinkrelay.router.turns.turn import Turn

log = logging.getLogger(__name__)


class Generation:
    def __init__(
        self, plans: list[Plan], placement: Placement, limits: Limits, memory: RequestTurns | None = None
    ) -> None:
        """Take a plan for each prompt of the request. They differ only in their prompts."""
        self.plan, self.request = plans[0], plans[0].request
        self.plans = [plan for plan in plans for _ in range(self.request.n)]  # Each choice has one.
        self.choices: list[Choice] = []
        self.error: ApiError | None = None
        self.running = self.client_left = False
        self._placement, self._limits = placement, limits
        self._memory = memory
        self._tasks: list[asyncio.Task[None]] = []

    async def run(self, sink: Sink) -> None:
        """Run each choice to its one `Finish`, or raise `ApiError`. Cancelling frees the workers."""
        fleet = self.plan.served.fleet
        fleet.retry_budget.earn()
        failures = FailureLog(fleet, self.plan.served.name, self._limits.queue_timeout)
        shared = (sink, self._placement, failures, self._limits)
        self.choices = [Choice(index, plan, *shared) for index, plan in enumerate(self.plans)]
        self._tasks = [asyncio.create_task(self._run_choice(choice)) for choice in self.choices]
        self.running = True
        try:
            await asyncio.gather(*self._tasks, return_exceptions=True)
        except asyncio.CancelledError:
            self.client_left = self.error is None
            raise
        finally:
            self._tasks, self.running = [], False
            turns = self._remember()
            for choice in self.choices:
                choice.transcript.delivery.close()
        if self.error:
            raise self.error
        if self._memory:  # The client's next request may come at once, and to another router.
            await self._memory.publish(turns)

    def _remember(self) -> list[Turn]:
        """Give the turn memory each choice that has come to its end, also if the client has left since."""
        finished = [choice for choice in self.choices if choice.transcript.finish_reason]
        if self.error or not self._memory:
            return []
        return self._memory.remember([_answer_of(choice) for choice in finished])

    async def collect(self) -> Collector:
        collector = Collector(len(self.plans))
        await self.run(collector)
        return collector

    def fail(self, error: ApiError) -> None:
        self.error = self.error or error
        for task in self._tasks:
            task.cancel()

    async def _run_choice(self, choice: Choice) -> None:
        try:
            await choice.run()
        except ApiError as error:
            self.fail(error)
        except (Exception, asyncio.CancelledError):
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            # A cancellation that was not meant for this task is a fault too, or the choice would end unseen.
            log.exception("request %s failed in the router", self.request.caller.id)
            self.fail(internal())

    def prompt_tokens(self, choice: int) -> int:
        """Count a choice's prompt tokens, with its images once an engine has expanded them."""
        first = choice - choice % self.request.n
        counts = (one.transcript.prompt_tokens for one in self.choices[first : first + self.request.n])
        return max(counts, default=len(self.plans[choice].prompt.ids))

    def cached_tokens(self, choice: int) -> int | None:
        """Count the tokens of a choice's prompt that were cached, or give None until an engine has said."""
        attempts = self.choices[choice - choice % self.request.n].attempts if self.choices else ()
        cached = next((record.cached_tokens for record in attempts if record.first_token), None)
        return cached and min(cached, self.prompt_tokens(choice))

    @property
    def usage(self) -> Usage:
        """The usage so far. A prompt counts once, however many choices and attempts computed it."""
        prompts = range(0, len(self.plans), self.request.n)
        states = [choice.transcript.state for choice in self.choices]
        return Usage(
            prompt_tokens=sum(map(self.prompt_tokens, prompts)),
            cached_tokens=sum(filter(None, map(self.cached_tokens, prompts))),
            completion_tokens=sum(state.tokens for state in states),
            reasoning_tokens=sum(state.reasoning_tokens for state in states),
        )

    def explanation(self) -> dict[str, object]:
        """Say in JSON why the answer was parsed as it was. Clients see this, so it names no worker."""
        prompt = self.plan.prompt
        return {
            "format": self.plan.format.name,
            "prompt_tail": prompt.tail,
            "reasoning_prefill": {
                **dataclasses.asdict(prompt.prefill),
                "starts_in_reasoning": prompt.prefill.starts_in_reasoning,
            },
            "choices": [_explain_choice(choice) for choice in self.choices],
        }


def _answer_of(choice: Choice) -> Answer:
    transcript = choice.transcript
    sent = transcript.delivery.answer()
    sent.reasoning, sent.content = transcript.delivery.thought(), transcript.delivery.content()
    return Answer(*transcript.log.as_turn(transcript.state.tokens), sent, transcript.state.decisions)


def _explain_choice(choice: Choice) -> dict[str, object]:
    return {
        "index": choice.index,
        "attempts": [
            {
                "position": record.first_position,
                "outcome": record.outcome.value,
                "hand_off": None if record.hand_off is None else handoff.describe(record.hand_off),
            }
            for record in choice.attempts
        ],
        "weight_versions": [dataclasses.asdict(span) for span in choice.weight_versions],
        "decisions": [
            {**dataclasses.asdict(decision), "why": RULES[decision.rule]}
            for decision in choice.transcript.state.decisions
        ],
    }

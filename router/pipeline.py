"""The way of every request: admit, validate, render, check its grammar, and hand it to the fleet."""

import asyncio
import contextlib
import logging
import time
from array import array
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from thinkrelay.model import Model, Prompt, PromptError, PromptTooLong
from thinkrelay.parsers import PLAIN, OutputSpec, reasoning_prefill
from thinkrelay.router.errors import ApiError, ContextOverflow, invalid, unavailable
from thinkrelay.router.fleet.fleet import Fleet
from thinkrelay.router.fleet.routing import Affinity, stable_hash
from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.generation.retries import RetryBudget
from thinkrelay.router.grammar_check.checker import GrammarChecker
from thinkrelay.router.limits import Limits
from thinkrelay.router.observe.metrics import Metrics
from thinkrelay.router.observe.monitor import Monitor
from thinkrelay.router.request import RawPrompt, Request
from thinkrelay.router.validation import validate
from thinkrelay.telemetry.tracing import Tracer

log = logging.getLogger(__name__)

INLINE_BYTES = 16 * 1024  # a smaller request renders in less time than a token may wait
LARGE_BYTES = 512 * 1024


class Pipeline:
    def __init__(self, model: Model, served_name: str, fleet: Fleet, limits: Limits, tracer: Tracer) -> None:
        self.model, self.served_name, self.fleet, self.limits = model, served_name, fleet, limits
        self.checker = GrammarChecker(limits.compile_timeout)
        self.open_requests = 0
        self.draining = False
        metrics = Metrics(model.format.name, fleet, lambda: self.open_requests)
        self.monitor = Monitor(served_name, metrics, tracer)
        # Each is called once for every generation that ran, however it ended.
        self.observers: list[Callable[[Generation], None]] = [self.monitor.generation_ended]
        self._running: set[Generation] = set()
        self._budget = RetryBudget()
        # Large requests queue apart, so that they hold up neither streams nor ordinary prompts.
        self._renderers = ThreadPoolExecutor(2, "render")
        self._large_renderer = ThreadPoolExecutor(1, "render-large")

    @property
    def ready(self) -> bool:
        return not self.draining and self.fleet.ready

    @property
    def context_length(self) -> int:
        return self.fleet.context_length or self.model.context_length

    @contextlib.contextmanager
    def admit(self) -> Iterator[None]:
        """Front ends hold this from a request's first byte to its answer's last."""
        if self.open_requests >= self.limits.open_requests:
            message = f"The router has {self.open_requests} open requests, which is its limit."
            raise ApiError(429, "too_many_requests", message, retry_after=1)
        self.open_requests += 1
        try:
            yield
        finally:
            self.open_requests -= 1

    def require_model(self, name: str) -> None:
        if name and name != self.served_name:
            message = f"The model {name[:256]!r} does not exist. This router serves {self.served_name!r}."
            raise ApiError(404, "model_not_found", message, "model")

    async def render(self, request: Request, most_tokens: int | None = None) -> Prompt:
        """The prompt of a valid request. One that is certain to pass `most_tokens` may be refused unread."""
        self.require_model(request.model)
        alone = self.open_requests <= 1  # then a thread would spare no one, and only add to the wait
        if request.caller.size <= (LARGE_BYTES if alone else INLINE_BYTES):
            return self._render(request, most_tokens)
        pool = self._large_renderer if request.caller.size > LARGE_BYTES else self._renderers
        return await asyncio.get_running_loop().run_in_executor(pool, self._render, request, most_tokens)

    async def plan(self, request: Request) -> Plan:
        context = self.context_length
        prompt = await self.render(request, context)
        if len(prompt.ids) >= context:
            raise ContextOverflow(len(prompt.ids), context)
        if prompt.constraint:
            shaped = prompt.spec.response_schema is not None and prompt.spec.tool_choice != "required"
            with _as_api_error(context):
                await self.checker.check(prompt.constraint, "response_format" if shaped else "tools")
        max_tokens = min(request.sampling.max_tokens or context, context - len(prompt.ids))
        format = PLAIN if isinstance(request.input, RawPrompt) else self.model.format
        return Plan(request, self.model, format, prompt, max_tokens)

    async def prepare(self, request: Request) -> Generation:
        """Every 4xx is raised here, before a worker is asked."""
        with self.monitor.rendering(request):
            plan = await self.plan(request)
        affinity = _affinity(request, plan.prompt)
        request.input = _SPENT  # a long stream has no use for the conversation's text
        self._budget.earn()
        return Generation(plan, affinity, self.fleet, self._budget, self.limits, self._running, self._ended)

    async def drain(self, timeout: float) -> None:
        """Let open requests finish, and end those that outlast `timeout` with an error."""
        self.draining, deadline = True, time.monotonic() + timeout
        while self.open_requests and time.monotonic() < deadline + 1:
            if time.monotonic() >= deadline:
                for generation in self._running:
                    generation.fail(unavailable("shutting_down", "The router is shutting down."))
            await asyncio.sleep(0.05)

    async def close(self) -> None:
        await self.fleet.close()
        await self.checker.close()
        for pool in (self._renderers, self._large_renderer):
            pool.shutdown(wait=False, cancel_futures=True)

    def _render(self, request: Request, most_tokens: int | None) -> Prompt:
        validate(request, self.limits.choices, len(self.model.vocabulary))
        with _as_api_error(most_tokens or 0):
            if not isinstance(raw := request.input, RawPrompt):
                return self.model.render(raw, max_tokens=most_tokens)
            given = raw.prompt
            ids = self.model.encode(given, most_tokens) if isinstance(given, str) else array("I", given)
        prefill = reasoning_prefill(PLAIN, "", thinks=False)
        tail = self.model.decode(ids[-64:])
        return Prompt(ids=ids, tail=tail, prefill=prefill, spec=OutputSpec(stop=raw.stop), constraint=None)

    def _ended(self, generation: Generation) -> None:
        for observer in self.observers:
            try:
                observer(generation)
            except Exception:
                log.exception("an observer failed")


_SPENT = RawPrompt("")


@contextlib.contextmanager
def _as_api_error(context_length: int) -> Iterator[None]:
    try:
        yield
    except PromptTooLong as error:
        raise ContextOverflow(error.tokens, context_length) from None
    except PromptError as error:
        raise invalid(error.field, str(error).removeprefix(f"{error.field}: ")) from None


def _affinity(request: Request, prompt: Prompt) -> Affinity:
    if request.caller.session:
        return Affinity(stable_hash(request.caller.session), None)
    if isinstance(request.input, RawPrompt):
        return Affinity(stable_hash(prompt.ids[:1024].tobytes()), prompt.ids)
    # What comes before the model's first turn is the same in every later one.
    opening: list[str] = []
    for message in request.input.messages:
        if message.role == "assistant":
            return Affinity(stable_hash("\0".join(opening)), None)
        opening.append(message.content[:2048] + message.content[-2048:])
    return Affinity(stable_hash("\0".join(opening)), prompt.ids)

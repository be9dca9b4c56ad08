"""The render step: from a request to its prompt. This is where a request's costly work is done."""

import asyncio
import contextlib
from array import array
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from thinkrelay.model import Model, Prompt, PromptError, PromptTooLong
from thinkrelay.parsers import PLAIN, ConstraintError, build_constraint, reasoning_prefill
from thinkrelay.router.admission import Admission
from thinkrelay.router.errors import ContextOverflow, invalid
from thinkrelay.router.grammar_check.checker import GrammarChecker
from thinkrelay.router.limits import Limits
from thinkrelay.router.request import RawPrompt, Request
from thinkrelay.router.validation import validate

INLINE_BYTES = 16 * 1024  # A smaller request renders in less time than a token may wait.
LARGE_BYTES = 512 * 1024


class PromptRenderer:
    def __init__(self, limits: Limits, admission: Admission) -> None:
        self._limits, self._admission = limits, admission
        self._checker = GrammarChecker(limits.compile_timeout)
        # Large requests queue apart, so that they hold up neither streams nor ordinary prompts.
        self._threads = ThreadPoolExecutor(2, "render")
        self._large_thread = ThreadPoolExecutor(1, "render-large")

    async def render(self, model: Model, request: Request, most_tokens: int | None) -> Prompt:
        """Validate and render. A prompt that is certain to pass `most_tokens` may be refused unread."""
        # With no other request open, a thread would spare no one and only add to the wait.
        if request.caller.size <= (LARGE_BYTES if self._admission.open_requests <= 1 else INLINE_BYTES):
            return self._render(model, request, most_tokens)
        pool = self._large_thread if request.caller.size > LARGE_BYTES else self._threads
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(pool, self._render, model, request, most_tokens)

    async def check_grammar(self, prompt: Prompt) -> None:
        if prompt.constraint:
            spec = prompt.spec
            shaped = (
                spec.response_schema is not None or spec.demands_text
            ) and spec.tool_choice != "required"
            with _as_api_error():
                await self._checker.check(prompt.constraint, "response_format" if shaped else "tools")

    async def close(self) -> None:
        await self._checker.close()
        for pool in (self._threads, self._large_thread):
            pool.shutdown(wait=False, cancel_futures=True)

    def _render(self, model: Model, request: Request, most_tokens: int | None) -> Prompt:
        validate(request, self._limits.choices, len(model.vocabulary))
        with _as_api_error(most_tokens):
            if isinstance(request.input, RawPrompt):
                return _raw_prompt(model, request.input, request.add_special_tokens is not False, most_tokens)
            prompt = model.render(request.input, max_tokens=most_tokens)
        return replace(prompt, ids=model.encode("") + prompt.ids) if request.add_special_tokens else prompt


def _raw_prompt(model: Model, raw: RawPrompt, special: bool, most_tokens: int | None) -> Prompt:
    given = raw.prompt
    ids = model.encode(given, most_tokens, special=special) if isinstance(given, str) else array("I", given)
    prefill = reasoning_prefill(PLAIN, "", thinks=False)
    return Prompt(
        ids, model.decode(ids[-64:]), prefill, raw.output, build_constraint(PLAIN, prefill, raw.output)
    )


@contextlib.contextmanager
def _as_api_error(most_tokens: int | None = None) -> Iterator[None]:
    try:
        yield
    except PromptTooLong as error:
        raise ContextOverflow(error.tokens, most_tokens or 0) from None
    except (PromptError, ConstraintError) as error:
        raise invalid(error.field, str(error).removeprefix(f"{error.field}: ")) from None

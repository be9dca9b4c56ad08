"""The way of every request, on every API, once it has been admitted and its bytes have arrived.

prepare   makes the prompt and its grammar from the bytes, in a helper process: see prepare/prepare.py.
place     says what the request needs of its workers, and which of them are likely to have it cached.
generate  runs each of the request's choices on workers: see generation/choice.py.
record    turns the request's `Progress` into one record for metrics, spans, the log and captures.

The API runs the `Generation` that `place` returns, and the recorder takes over when the API is done.
"""

import copy
import time
import zlib
from array import array
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from thinkrelay.parsers import PLAIN
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.admission.admission import Admission
from thinkrelay.router.errors import ApiError, ContextOverflow, invalid, unhonoured
from thinkrelay.router.fleet.features import IMAGES, needs_of, require_within
from thinkrelay.router.fleet.fleet import Placement
from thinkrelay.router.fleet.ranks import RoutedPrompt
from thinkrelay.router.fleet.routing import stable_hash
from thinkrelay.router.generation.answer_check import AnswerCheck
from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.limits import Limits
from thinkrelay.router.prepare.child import ask_router
from thinkrelay.router.prepare.grammar_check import GrammarChecker
from thinkrelay.router.prepare.image_fetch import Fetcher, ImageOptions
from thinkrelay.router.prepare.images import routing_ids
from thinkrelay.router.prepare.job import (
    Decode,
    Extras,
    FieldsRefused,
    Job,
    Prepared,
    Refused,
    WantsHelper,
    WantsImages,
    WantsStored,
)
from thinkrelay.router.prepare.prepare import prepare
from thinkrelay.router.prepare.scheduler import SHORT_BYTES, Scheduler
from thinkrelay.router.records.progress import Progress
from thinkrelay.router.request import RawPrompt, Sampling
from thinkrelay.router.turns.request_turns import RequestTurns
from thinkrelay.router.turns.turns import Turns

Recall = Callable[[Any], Awaitable[object]]  # It fetches what a `WantsStored` names.
_QUICK_FACTOR = 4  # With a quick tokenizer, a conversation on the event loop may be so much longer.


@dataclass(frozen=True)
class PipelineOptions:
    images: ImageOptions
    strict_fields: bool  # An unknown field is refused, and not ignored.
    keeps_output: bool  # Captures or the inspector will want what the parser returned.
    recorded: bool  # Turns are recorded as rollouts.


class Pipeline:
    def __init__(
        self,
        admission: Admission,
        scheduler: Scheduler,
        turns: Turns,
        limits: Limits,
        options: PipelineOptions,
    ) -> None:
        self._admission, self._scheduler, self._turns = admission, scheduler, turns
        self._limits, self.options = limits, options
        self._fetcher = Fetcher(options.images.hosts, limits)
        self._grammars = GrammarChecker(scheduler, limits.compile_timeout)

    async def prepare(
        self,
        progress: Progress,
        data: bytes,
        decode: Decode[Extras],
        *,
        counts_only: bool = False,
        recall: Recall | None = None,
    ) -> Prepared[Extras]:
        """A bad request is refused here, before any worker is asked."""
        caller, began = progress.caller, time.time()
        turns = self._turns.for_request(caller.owner.name)
        short = SHORT_BYTES * (_QUICK_FACTOR if progress.models.tokenize_quickly else 1)
        job = Job(
            data,
            decode,
            caller,
            progress.models.directory(),
            self._limits,
            strict_fields=self.options.strict_fields,
            notes_unseen_images=self.options.images.notes_unseen,
            counts_only=counts_only,
            # A body with past turns would only be decoded to find that it needs a helper.
            on_loop=len(data) <= short and not (turns and b'"assistant"' in data),
            find_turns=ask_router if turns else None,
            keeps_garbled=self.options.recorded,
        )
        outcome = await self._run(job, progress, recall, turns)
        with progress.time_rendering(outcome.request, began):
            if isinstance(outcome, Refused):
                raise self._refusal(outcome, progress)
            self._admission.assign(progress, caller.model)
            if turns and outcome.recalled:
                outcome.prompts[0], outcome.lineage = await turns.complete(
                    outcome.prompts[0], outcome.recalled
                )
                outcome.turns = turns
            await self._grammars.check_prompt(outcome.prompts[0], caller.tenant)
        self._admission.hold(progress, outcome.kept_bytes + outcome.request.sent_image_bytes)
        return outcome

    def place(self, prepared: Prepared[Any], progress: Progress) -> Generation:
        generation = self._placed(prepared, progress)
        self._admission.rates.charge_prompt(progress, sum([len(prompt.ids) for prompt in prepared.prompts]))
        progress.generation = generation
        return generation

    def plans(self, prepared: Prepared[Any], progress: Progress) -> list[Plan]:
        """All that an engine and a parser need. Only a batch has several plans."""
        request = prepared.request
        served = progress.models.find(request.model)
        format = PLAIN if isinstance(request.input, RawPrompt) else served.model.format
        files = [
            wire.Image(data=data, media_type=facts.media_type, digest=facts.digest)
            for facts, data in zip(request.images, prepared.take_image_files(), strict=True)
        ]
        images = [files[number] for number in prepared.prompts[0].image_order]
        check = AnswerCheck(prepared.prompts[0].spec, self._scheduler, request.caller.tenant)
        context, keeps_output = prepared.context, self.options.keeps_output
        return [
            Plan(
                request,
                served,
                format.under(one.prefill.marker),
                one,
                images,
                context,
                keeps_output,
                check,
                prepared.lineage,
                self.options.recorded,
            )
            for one in prepared.prompts
        ]

    async def count(self, prepared: Prepared[Any], progress: Progress) -> int:
        """The prompt's tokens as `usage` would give them. Only an engine knows how many an image has."""
        request, tokens = prepared.request, len(prepared.prompts[0].ids)
        if not request.images or tokens >= prepared.context:
            return tokens
        one_token = Sampling(max_tokens=1, cache_salt=request.sampling.cache_salt)
        request = replace(request, sampling=one_token, thinking_budget=None)
        generation = self._placed(replace(prepared, request=request, turns=None), progress)
        try:
            await generation.collect()
        except ContextOverflow as overflow:
            return overflow.tokens
        return generation.usage.prompt_tokens

    async def _run(
        self, job: Job[Extras], progress: Progress, recall: Recall | None, turns: RequestTurns | None
    ) -> Prepared[Extras] | Refused[Extras]:
        """Run `prepare` until it lacks nothing."""
        caller, model = progress.caller, self._count_for_likely_model(progress, job.data)
        answerer = turns.find if turns else None
        while True:
            outcome = await self._scheduler.run_for(
                caller, partial(prepare, job), job.on_loop, model, answerer
            )
            match outcome:
                case WantsHelper():
                    job = replace(job, on_loop=False)
                case WantsImages(parts):
                    files = await self._fetcher.fetched(parts, partial(self._count_fetched, progress))
                    job = replace(job, fetched=files)
                case WantsStored(names):
                    assert recall
                    job = replace(job, stored=await recall(names), on_loop=False)
                case _:
                    if outcome.request:
                        outcome.request.caller = caller  # It may have come back with a copy.
                    return outcome

    def _count_for_likely_model(self, progress: Progress, data: bytes) -> str:
        """So that one model's crowd does not fill the router while it waits to be decoded."""
        if model := progress.models.likely_name(data):
            try:
                self._admission.assign(progress, model)
            except ApiError:
                progress.caller.model = model
                raise
        return model

    def _count_fetched(self, progress: Progress, field: str, size: int) -> None:
        caller = progress.caller
        caller.size += size
        if caller.size > self._limits.body_bytes:
            limit = f"{self._limits.body_bytes} bytes (the router's --max-body-bytes)"
            raise invalid(field, f"the body and its fetched images are larger than the limit of {limit}")
        self._admission.hold(progress, caller.size)

    def _refusal(self, refused: Refused[Any], progress: Progress) -> Exception:
        error = copy.copy(refused.error)  # Raising the outcome's own would make a cycle that holds the body.
        if isinstance(error, FieldsRefused):  # `place` would name the rest only in a second refusal.
            lacking = progress.models.find(error.model).fleet.lacking(error.needs)
            return unhonoured(
                error.fields | {error.names.get(name, name): why for name, why in lacking.items()}
            )
        if isinstance(error, ContextOverflow):
            error.extras = refused.extras
        return error

    def _placed(self, prepared: Prepared[Any], progress: Progress) -> Generation:
        request, conversation, plans = prepared.request, prepared.conversation, self.plans(prepared, progress)
        served, needs = plans[0].served, needs_of(request.sampling)
        if request.images:
            needs |= IMAGES
        if needs and (problems := served.fleet.lacking(needs)):
            raise unhonoured(problems)
        require_within(served.fleet.limits, request.sampling, max(len(plan.prompt.ids) for plan in plans))
        if served.adapter:
            needs |= {served.adapter}
            # An adapter has its own caches and workers, so its conversations must not move the base model's.
            conversation ^= stable_hash(served.adapter)
        salt = zlib.crc32(f"{served.adapter}\0{request.sampling.cache_salt}".encode(errors="replace"))
        prompts = [RoutedPrompt(_as_routed(plan), salt) for plan in plans]
        placement = Placement(conversation, prompts, needs, request.sampling.priority, request.caller.tenant)
        return Generation(plans, placement, served.limits, prepared.turns)


def _as_routed(plan: Plan) -> "array[int]":
    """All images have one placeholder, and would look alike and tiny to routing."""
    prompt, placeholder = plan.prompt, plan.model.image_placeholder
    if not plan.request.images or placeholder is None:
        return prompt.ids
    return routing_ids(
        prompt.ids, placeholder, [plan.request.images[number] for number in prompt.image_order]
    )

"""The way of every request, once its API has admitted it and translated it to a `Request`.

resolve   finds the served model that the request names, and fetches and checks its images.
render    makes the prompt's token ids, and the grammar that forces a call or a response format.
place     says which workers are likely to have the prompt cached.
generate  runs each of the request's choices on workers: see generation/choice.py.
record    turns the request's `Progress` into one record for metrics, spans, the log and captures.

The API runs the `Generation` that `prepare` returns, and the recorder takes over when the API is done.
"""

import zlib
from array import array
from dataclasses import replace
from functools import partial

from thinkrelay.parsers import PLAIN, OutputSpec
from thinkrelay.router.admission.admission import Admission
from thinkrelay.router.errors import ContextOverflow, unhonoured
from thinkrelay.router.fleet.features import IMAGES, needs_of
from thinkrelay.router.fleet.fleet import Placement
from thinkrelay.router.fleet.ranks import RoutedPrompt
from thinkrelay.router.fleet.routing import Affinity, stable_hash
from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.generation.plan import Plan, PromptImages
from thinkrelay.router.limits import Limits
from thinkrelay.router.prepare.loader import ImageLoader, why_unseen
from thinkrelay.router.prepare.render import PromptRenderer
from thinkrelay.router.records.progress import Progress
from thinkrelay.router.request import RawPrompt, Request, Sampling
from thinkrelay.router.served_model import ServedModel, ServedModels

_RELEASED_INPUT = RawPrompt("")


class Pipeline:
    def __init__(
        self,
        models: ServedModels,
        images: ImageLoader,
        renderer: PromptRenderer,
        admission: Admission,
        keeps_output: bool,
    ) -> None:
        self._models, self._images, self._renderer, self._admission = models, images, renderer, admission
        self._keeps_output = keeps_output

    async def prepare(self, request: Request, progress: Progress) -> Generation:
        """Resolve, render and place. A bad request is refused here, before any worker is asked."""
        generation = Generation(*await self._placed(request, progress))
        self._admission.rates.charge_prompt(progress, generation.usage.prompt_tokens)
        progress.generation = generation
        return generation

    async def _placed(self, request: Request, progress: Progress) -> tuple[list[Plan], Placement, Limits]:
        if request.caller.has_own_cache:  # No name holds a colon, so no client's salt can spell another's.
            request.sampling.cache_salt = f"{request.caller.tenant}:{request.sampling.cache_salt}"
        needs = needs_of(request.sampling)
        if needs and (problems := self._resolve(request).fleet.lacking(needs)):
            raise unhonoured(problems)
        plans, affinity = await self.plans(request, progress)
        served = plans[0].served
        if request.images and (problems := served.fleet.lacking(needs := needs | IMAGES)):
            raise unhonoured(problems)
        if served.adapter:
            needs |= {served.adapter}
            # An adapter has its own caches and workers, so its conversations must not move the base model's.
            affinity = replace(affinity, conversation=affinity.conversation ^ stable_hash(served.adapter))
        salt = zlib.crc32(f"{served.adapter}\0{request.sampling.cache_salt}".encode(errors="replace"))
        prompts = [
            RoutedPrompt(ids, salt) for ids in (affinity.prompt, *(one.prompt.ids for one in plans[1:]))
        ]
        placement = Placement(affinity, prompts, needs, request.sampling.priority, request.caller.tenant)
        return plans, placement, served.limits

    async def plans(self, request: Request, progress: Progress) -> tuple[list[Plan], Affinity]:
        """Resolve and render, to all that an engine and a parser need. Only a batch has several plans."""
        with progress.time_rendering(request):
            served = self._resolve(request)
            self._admission.assign(progress, served.main_name)
            files = await self._images.load(request, served, partial(self._admission.hold, progress))
            context = served.context_length
            rendered = await self._renderer.render(served, request, context)
        format = PLAIN if isinstance(request.input, RawPrompt) else served.model.format
        # A long stream must not keep the conversation's text in memory.
        request.input, request.more_prompts, request.packed_input = _RELEASED_INPUT, (), b""
        self._admission.hold(
            progress, min(rendered.kept_bytes, request.caller.size) + request.sent_image_bytes
        )
        images = PromptImages([files[number] for number in rendered.prompts[0].image_order])
        plans = [
            Plan(request, served, format.under(one.prefill.marker), one, images, context, self._keeps_output)
            for one in rendered.prompts
        ]
        return plans, rendered.affinity

    async def token_ids(
        self, request: Request, progress: Progress, most_tokens: int | None = None
    ) -> "array[int]":
        """Resolve and render for the routes that only count tokens, whose prompt need not fit the context."""
        served = self._resolve(request)
        self._admission.assign(progress, served.main_name)
        await self._images.load(request, served, partial(self._admission.hold, progress))
        return await self._renderer.token_ids(served, request, most_tokens)

    async def count(self, request: Request, progress: Progress) -> int:
        """The prompt's tokens as `usage` would give them. Only an engine knows how many an image has."""
        if not request.take_images() or why_unseen(self._resolve(request)):
            return len(await self.token_ids(request, progress))
        request.sampling = Sampling(max_tokens=1, cache_salt=request.sampling.cache_salt)
        request.thinking_budget = None
        try:
            [plan], placement, limits = await self._placed(request, progress)
            free = replace(plan, prompt=replace(plan.prompt, spec=OutputSpec(), constraint=None))
            await Generation([free], placement, limits).collect()
        except ContextOverflow as overflow:
            return overflow.tokens
        return free.prompt_tokens

    def _resolve(self, request: Request) -> ServedModel:
        served = self._models.only(request.caller.allowed_models).find(request.model)
        request.caller.model = served.main_name
        return served

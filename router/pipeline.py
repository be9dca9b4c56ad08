"""The way of every request, once its API has admitted it and translated it to a `Request`.

resolve   finds the served model that the request names.
render    makes the prompt's token ids, and the grammar that forces a call or a response format.
place     says which workers are likely to have the prompt cached.
generate  runs each of the request's choices on workers: see generation/choice.py.
record    turns the request's `Progress` into one record for metrics, spans, the log and captures.

The API runs the `Generation` that `prepare` returns, and the recorder takes over when the API is done.
"""

from dataclasses import replace

from thinkrelay.model import Conversation, Prompt
from thinkrelay.parsers import PLAIN
from thinkrelay.router.errors import ContextOverflow, unhonoured
from thinkrelay.router.fleet.features import needs_of
from thinkrelay.router.fleet.fleet import Placement
from thinkrelay.router.fleet.routing import Affinity, stable_hash
from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.limits import Limits
from thinkrelay.router.records.progress import Progress
from thinkrelay.router.render import PromptRenderer
from thinkrelay.router.request import RawPrompt, Request
from thinkrelay.router.served_model import ServedModel, ServedModels
from thinkrelay.router.template_defaults import with_defaults
from thinkrelay.router.validation import check_scoring

_RELEASED_INPUT = RawPrompt("")


class Pipeline:
    def __init__(
        self, models: ServedModels, renderer: PromptRenderer, limits: Limits, keeps_output: bool
    ) -> None:
        self._models, self._renderer, self._limits = models, renderer, limits
        self._keeps_output = keeps_output

    async def prepare(self, request: Request, progress: Progress) -> Generation:
        """Resolve, render and place. A bad request is refused here, before any worker is asked."""
        needs = needs_of(request.sampling)
        if needs and (problems := self._models.find(request.model).fleet.lacking(needs)):
            raise unhonoured(problems)
        plans = await self.plans(request, progress)
        placement = Placement(_affinity(request, plans[0].prompt), needs, request.sampling.priority)
        # A long stream must not keep the conversation's text in memory.
        request.input, request.more_prompts = _RELEASED_INPUT, ()
        progress.generation = Generation(plans, placement, self._limits)
        return progress.generation

    async def plans(self, request: Request, progress: Progress) -> list[Plan]:
        """Resolve and render, to all that an engine and a parser need. Only a batch has several plans."""
        with progress.time_rendering(request):
            served = self._models.find(request.model)
            prompts = [await self._prompt(served, request)]
            prompts += [
                await self._prompt(served, replace(request, input=one)) for one in request.more_prompts
            ]
            check_scoring(request, sum(len(prompt.ids) for prompt in prompts))
            await self._renderer.check_grammar(prompts[0])
        format = PLAIN if isinstance(request.input, RawPrompt) else served.model.format
        context, asked = served.context_length, request.sampling.max_tokens
        most = context if asked is None else asked
        return [
            Plan(request, served, format, prompt, min(most, context - len(prompt.ids)), self._keeps_output)
            for prompt in prompts
        ]

    async def render(self, request: Request, most_tokens: int | None = None) -> Prompt:
        """Resolve and render. For the routes that only count tokens, the prompt need not fit the context."""
        served = self._models.find(request.model)
        if served.template_defaults and isinstance(request.input, Conversation):
            conversation = with_defaults(request.input, served.template_defaults, served.model)
            request = replace(request, input=conversation)
        return await self._renderer.render(served.model, request, most_tokens)

    async def _prompt(self, served: ServedModel, request: Request) -> Prompt:
        context = served.context_length
        prompt = await self.render(request, context)
        if len(prompt.ids) >= context:
            raise ContextOverflow(len(prompt.ids), context)
        return prompt


def _affinity(request: Request, prompt: Prompt) -> Affinity:
    """Name the conversation, so that each of its turns goes to the worker that has cached the last."""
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

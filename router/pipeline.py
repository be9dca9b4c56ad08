"""The way of every request, once its API has admitted it and translated it to a `Request`.

resolve   finds the served model that the request names.
render    makes the prompt's token ids, and the grammar that forces a call or a response format.
place     says which workers are likely to have the prompt cached.
generate  runs each of the request's choices on workers: see generation/choice.py.
record    turns the request's `Progress` into one record for metrics, spans, the log and captures.

The API runs the `Generation` that `prepare` returns, and the recorder takes over when the API is done.
"""

from thinkrelay.model import Prompt
from thinkrelay.parsers import PLAIN
from thinkrelay.router.errors import ContextOverflow
from thinkrelay.router.fleet.fleet import Placement
from thinkrelay.router.fleet.routing import Affinity, stable_hash
from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.limits import Limits
from thinkrelay.router.records.progress import Progress
from thinkrelay.router.render import PromptRenderer
from thinkrelay.router.request import RawPrompt, Request
from thinkrelay.router.served_model import ServedModels

_RELEASED_INPUT = RawPrompt("")


class Pipeline:
    def __init__(
        self, models: ServedModels, renderer: PromptRenderer, limits: Limits, keeps_output: bool
    ) -> None:
        self._models, self._renderer, self._limits = models, renderer, limits
        self._keeps_output = keeps_output

    async def prepare(self, request: Request, progress: Progress) -> Generation:
        """Resolve, render and place. A bad request is refused here, before any worker is asked."""
        plan = await self.plan(request, progress)
        placement = Placement(_affinity(request, plan.prompt))
        request.input = _RELEASED_INPUT  # A long stream must not keep the conversation's text in memory.
        progress.generation = Generation(plan, placement, self._limits)
        return progress.generation

    async def plan(self, request: Request, progress: Progress) -> Plan:
        """Resolve and render, to all that an engine and a parser need."""
        with progress.time_rendering(request):
            served = self._models.find(request.model)
            context = served.context_length
            prompt = await self._renderer.render(served.model, request, context)
            if len(prompt.ids) >= context:
                raise ContextOverflow(len(prompt.ids), context)
            await self._renderer.check_grammar(prompt)
        max_tokens = min(request.sampling.max_tokens or context, context - len(prompt.ids))
        format = PLAIN if isinstance(request.input, RawPrompt) else served.model.format
        return Plan(request, served, format, prompt, max_tokens, self._keeps_output)

    async def render(self, request: Request, most_tokens: int | None = None) -> Prompt:
        """Resolve and render for the routes that only count tokens, whose prompt need not fit the context."""
        return await self._renderer.render(self._models.find(request.model).model, request, most_tokens)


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

"""The render step: from a request to its prompt. This is where most of a request's costly work is done."""

import contextlib
from array import array
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from pydantic_core import to_json

from thinkrelay.model import Conversation, Model, Prompt, PromptError, PromptTooLong
from thinkrelay.parsers import PLAIN, ConstraintError, OutputSpec, build_constraint, reasoning_prefill
from thinkrelay.router.errors import ContextOverflow, invalid
from thinkrelay.router.fleet.routing import Affinity, stable_hash
from thinkrelay.router.limits import UNCOUNTED_BYTES, Limits
from thinkrelay.router.prepare.grammar_check import GrammarChecker
from thinkrelay.router.prepare.images import routing_ids, with_notes
from thinkrelay.router.prepare.scheduler import CostlyWork
from thinkrelay.router.prepare.validation import check_scoring, validate
from thinkrelay.router.request import RawPrompt, Request
from thinkrelay.router.served_model import ServedModel

Render = Callable[[Request], Prompt]
_QUICKLY_READ_BYTES = 8192  # A smaller schema is read only if its tool is called.


@dataclass(slots=True)
class Rendered:
    prompts: list[Prompt]  # Only a batch has several.
    affinity: Affinity
    kept_bytes: int  # The request keeps about this much of its body until it ends.


class PromptRenderer:
    def __init__(self, limits: Limits, work: CostlyWork) -> None:
        self._limits, self._work = limits, work
        self._checker = GrammarChecker(work, limits.compile_timeout)

    async def render(self, served: ServedModel, request: Request, context: int) -> Rendered:
        """Validate and render prompts that must leave room in the context, and check their grammar."""
        job = partial(_render_to_fit, self._render_with(served, context), served.model, request, context)
        rendered = await self._work.run(request.caller, job)
        spec, constraint = rendered.prompts[0].spec, rendered.prompts[0].constraint
        if constraint:
            shaped = spec.response_schema is not None or spec.demands_text
            part = "response_format" if shaped and spec.tool_choice != "required" else "tools"
            with _as_api_error():
                await self._checker.check(constraint, part, request.caller.party)
        return rendered

    async def token_ids(self, served: ServedModel, request: Request, most_tokens: int | None) -> "array[int]":
        """A prompt that is certain to pass `most_tokens` may be refused unread."""
        job = partial(_token_ids, self._render_with(served, most_tokens), request)
        return await self._work.run(request.caller, job)

    def _render_with(self, served: ServedModel, most_tokens: int | None) -> Render:
        return partial(_render, served.model, served.template_defaults, self._limits.choices, most_tokens)


def _render_to_fit(render: Render, model: Model, given: Request, context: int) -> Rendered:
    request, prompts = given.unpacked(), []
    for one in (request, *(replace(request, input=more) for more in request.more_prompts)):
        prompts.append(prompt := render(one))
        if len(prompt.ids) >= context:
            raise ContextOverflow(len(prompt.ids), context)
    work_out_types(model, prompts[0].spec)
    if (constraint := prompts[0].constraint) and constraint.omitted:
        spec = replace(prompts[0].spec, omitted_demands=constraint.omitted)
        prompts = [replace(prompt, spec=spec) for prompt in prompts]
    check_scoring(request, sum(len(prompt.ids) for prompt in prompts))
    kept = _kept_bytes(prompts) if request.caller.size > UNCOUNTED_BYTES else 0
    return Rendered(prompts, _affinity(request, _as_routed(model, request, prompts[0])), kept)


def work_out_types(model: Model, spec: OutputSpec) -> None:
    """Read large schemas in this job, so that the parser need not do so on the event loop."""
    if model.format.calls:
        for tool in spec.tools:
            if len(to_json(tool.parameters)) > _QUICKLY_READ_BYTES:
                _ = tool.types


def _token_ids(render: Render, request: Request) -> "array[int]":
    return render(request.unpacked()).ids


def _render(
    model: Model, defaults: Mapping[str, Any], most_choices: int, most_tokens: int | None, request: Request
) -> Prompt:
    validate(request, most_choices, len(model.vocabulary))
    with _as_api_error(most_tokens):
        if isinstance(given := request.input, RawPrompt):
            return _raw_prompt(model, given, request.add_special_tokens is not False, most_tokens)
        conversation = with_defaults(given, defaults, model) if defaults else given
        conversation = with_notes(conversation) if request.notes_images else conversation
        prompt = model.render(conversation, max_tokens=most_tokens)
    return replace(prompt, ids=model.encode("") + prompt.ids) if request.add_special_tokens else prompt


def _raw_prompt(model: Model, raw: RawPrompt, special: bool, most_tokens: int | None) -> Prompt:
    given = raw.prompt
    ids = model.encode(given, most_tokens, special=special) if isinstance(given, str) else array("I", given)
    prefill = reasoning_prefill(PLAIN, "", thinks=False)
    return Prompt(
        ids, model.decode(ids[-64:]), prefill, raw.output, build_constraint(PLAIN, prefill, raw.output)
    )


def _kept_bytes(prompts: list[Prompt]) -> int:
    """Its schemas, its grammar, and a batch's further prompts. One prompt is bounded by the context."""
    first, *more = prompts
    schemas = [first.spec.response_schema, *(tool.parameters for tool in first.spec.tools)]
    size = len(to_json(schemas)) + (len(first.constraint.whole) if first.constraint else 0)
    return max(size + sum(4 * len(prompt.ids) for prompt in more) - UNCOUNTED_BYTES, 0)


def _as_routed(model: Model, request: Request, prompt: Prompt) -> Prompt:
    """All images have one placeholder, and would look alike and tiny to routing."""
    if not request.images or model.image_placeholder is None:
        return prompt
    shown = [request.images[number] for number in prompt.image_order]
    return replace(prompt, ids=routing_ids(prompt.ids, model.image_placeholder, shown))


def _affinity(request: Request, prompt: Prompt) -> Affinity:
    """Name the conversation, so that each of its turns goes to the worker that has cached the last."""
    if request.caller.session:
        return Affinity(stable_hash(request.caller.session), prompt.ids, opens=False)
    if isinstance(request.input, RawPrompt):
        return Affinity(stable_hash(prompt.ids[:1024].tobytes()), prompt.ids, opens=True)
    # What comes before the model's first turn is the same in every later one.
    opening: list[str] = []
    images = iter(request.images)
    for message in request.input.messages:
        if message.role == "assistant":
            return Affinity(stable_hash("\0".join(opening)), prompt.ids, opens=False)
        opening.append(message.content[:2048] + message.content[-2048:])
        opening += (image.digest.hex() for image in islice(images, len(message.images)))
    return Affinity(stable_hash("\0".join(opening)), prompt.ids, opens=True)


@contextlib.contextmanager
def _as_api_error(most_tokens: int | None = None) -> Iterator[None]:
    try:
        yield
    except PromptTooLong as error:
        raise ContextOverflow(error.tokens, most_tokens or 0) from None
    except (PromptError, ConstraintError) as error:
        raise invalid(error.field, str(error).removeprefix(f"{error.field}: ")) from None


def with_defaults(conversation: Conversation, defaults: Mapping[str, Any], model: Model) -> Conversation:
    """Add the operator's `chat_template_kwargs`, which give way to whatever the request says itself.

    A template variable outranks an API's switch and effort, so the defaults that would are taken out.
    """
    own, thinking = model.switch.as_meant(conversation.template_kwargs), conversation.thinking
    defaults = model.switch.as_meant(dict(defaults))
    effort_name = model.switch.effort or ""
    switches = {name: off for name, off in model.switch.off.items() if name != effort_name}
    effort = own.get(effort_name, conversation.reasoning_effort)
    switch = next((own[name] != off for name, off in switches.items() if name in own), thinking)
    if switch is None and effort is not None and not defaults.keys().isdisjoint(switches):
        thinking = effort != "none"  # To ask for an effort is to ask for a thought.

    def gives_way(name: str, value: object) -> bool:
        if name == effort_name:
            means_off = value in ("none", model.switch.off.get(name))
            return effort is not None or switch is means_off
        return name in switches and (switch is not None or effort is not None)

    kept = {name: value for name, value in defaults.items() if not gives_way(name, value)}
    return replace(conversation, template_kwargs=kept | own, thinking=thinking)

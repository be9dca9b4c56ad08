"""From a valid request to its prompts, and to what routing needs to know of them."""

import contextlib
from array import array
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from pydantic_core import to_json

from thinkrelay.model import Conversation, Model, Prompt, PromptError, PromptTooLong
from thinkrelay.parsers import PLAIN, ConstraintError, OutputSpec, build_constraint, reasoning_prefill
from thinkrelay.router.errors import ContextOverflow, invalid
from thinkrelay.router.fleet.routing import Affinity, stable_hash
from thinkrelay.router.limits import UNCOUNTED_BYTES
from thinkrelay.router.prepare.images import routing_ids
from thinkrelay.router.prepare.tool_types import with_types
from thinkrelay.router.prepare.validation import check_scoring
from thinkrelay.router.request import RawPrompt, Request
from thinkrelay.router.served_model import ModelSettings

MOST_CONTEXTS = 4  # A raw prompt is tokenized whole, which takes far more memory than its text.


def render(request: Request, settings: ModelSettings) -> list[Prompt]:
    """The request's prompts, each of which leaves room in the context. Only a batch has several."""
    prompts, context = [], settings.context_length
    for given in (request.input, *request.more_prompts):
        prompts.append(prompt := _prompt(given, settings, request.add_special_tokens, context))
        if len(prompt.ids) >= context:
            raise ContextOverflow(len(prompt.ids), context)
    check_scoring(request, sum(len(prompt.ids) for prompt in prompts))
    spec, constraint = with_types(prompts[0].spec), prompts[0].constraint
    if constraint and constraint.omitted:
        spec = replace(spec, omitted_demands=constraint.omitted)
    return prompts if spec is prompts[0].spec else [replace(prompt, spec=spec) for prompt in prompts]


def render_to_count(request: Request, settings: ModelSettings) -> Prompt:
    """A prompt that need not fit the context, and that demands nothing of an answer."""
    most = MOST_CONTEXTS * settings.context_length if isinstance(request.input, RawPrompt) else None
    prompt = _prompt(request.input, settings, request.add_special_tokens, most)
    return replace(prompt, spec=OutputSpec(), constraint=None)


def _prompt(
    given: Conversation | RawPrompt, settings: ModelSettings, special: bool | None, most_tokens: int | None
) -> Prompt:
    """A prompt that is certain to pass `most_tokens` may be refused unread."""
    model, defaults = settings.model, settings.template_defaults
    with _as_api_error(most_tokens):
        if isinstance(given, RawPrompt):
            return _raw_prompt(model, given, special is not False, most_tokens)
        conversation = with_defaults(given, defaults, model) if defaults else given
        prompt = model.render(conversation, max_tokens=most_tokens)
    return replace(prompt, ids=model.encode("") + prompt.ids) if special else prompt


def _raw_prompt(model: Model, raw: RawPrompt, special: bool, most_tokens: int | None) -> Prompt:
    given = raw.prompt
    ids = model.encode(given, most_tokens, special=special) if isinstance(given, str) else array("I", given)
    prefill = reasoning_prefill(PLAIN, "", thinks=False)
    return Prompt(
        ids, model.decode(ids[-64:]), prefill, raw.output, build_constraint(PLAIN, prefill, raw.output)
    )


def kept_bytes(prompts: list[Prompt], body_bytes: int) -> int:
    """The size of the schemas, the grammar and a batch's further prompts. The context bounds the first."""
    if body_bytes <= UNCOUNTED_BYTES:
        return 0
    first, *more = prompts
    schemas = [first.spec.response_schema, *(tool.parameters for tool in first.spec.tools)]
    size = len(to_json(schemas)) + (len(first.constraint.whole) if first.constraint else 0)
    size += sum(4 * len(prompt.ids) for prompt in more)
    return min(max(size - UNCOUNTED_BYTES, 0), body_bytes)


def _as_routed(model: Model, request: Request, prompt: Prompt) -> Prompt:
    """All images have one placeholder, and would look alike and tiny to routing."""
    if not request.images or model.image_placeholder is None:
        return prompt
    shown = [request.images[number] for number in prompt.image_order]
    return replace(prompt, ids=routing_ids(prompt.ids, model.image_placeholder, shown))


def affinity_of(request: Request, model: Model, prompt: Prompt) -> Affinity:
    """Name the conversation, so that each of its turns goes to the worker that has cached the last."""
    prompt = _as_routed(model, request, prompt)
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
def _as_api_error(most_tokens: int | None) -> Iterator[None]:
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
        if name in model.keep_switch.keep:
            return conversation.kept_thoughts is not None
        if name == effort_name:
            means_off = value in ("none", model.switch.off.get(name))
            return effort is not None or switch is means_off
        return name in switches and (switch is not None or effort is not None)

    kept = {name: value for name, value in defaults.items() if not gives_way(name, value)}
    return replace(conversation, template_kwargs=kept | own, thinking=thinking)

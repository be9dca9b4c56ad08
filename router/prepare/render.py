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
from thinkrelay.router.fleet.routing import stable_hash
from thinkrelay.router.limits import UNCOUNTED_BYTES
from thinkrelay.router.prepare.toolsets import checked_digest, schema_bytes, with_types
from thinkrelay.router.prepare.validation import check_scoring
from thinkrelay.router.request import RawPrompt, Request
from thinkrelay.router.served_model import ModelSettings
from thinkrelay.router.turns.recall import PastTurns

MOST_CONTEXTS = 4  # A raw prompt is tokenized whole, which takes far more memory than its text.


def render(
    request: Request, tools_digest: bytes, settings: ModelSettings, past: PastTurns | None
) -> list[Prompt]:
    """The request's prompts, each of which leaves room in the context. Only a batch has several."""
    prompts, context = [], settings.context_length
    for given in (request.input, *request.more_prompts):
        prompts.append(prompt := _prompt(given, settings, request.add_special_tokens, context, past))
        if len(prompt.ids) >= context:
            raise ContextOverflow(len(prompt.ids), context)
    check_scoring(request, sum(len(prompt.ids) for prompt in prompts))
    spec, constraint = prompts[0].spec, prompts[0].constraint
    if spec.tools is not request.input.output.tools:  # The model has put their keys into another order.
        tools_digest = checked_digest(spec.tools)
    if spec.tools:
        spec = replace(spec, tools=with_types(spec.tools, tools_digest))
    if constraint and constraint.omitted:
        spec = replace(spec, omitted_demands=constraint.omitted)
    return prompts if spec is prompts[0].spec else [replace(prompt, spec=spec) for prompt in prompts]


def render_to_count(request: Request, settings: ModelSettings, past: PastTurns | None) -> Prompt:
    """A prompt that need not fit the context, and that demands nothing of an answer."""
    most = MOST_CONTEXTS * settings.context_length if isinstance(request.input, RawPrompt) else None
    prompt = _prompt(request.input, settings, request.add_special_tokens, most, past)
    return replace(prompt, spec=OutputSpec(), constraint=None)


def _prompt(
    given: Conversation | RawPrompt,
    settings: ModelSettings,
    special: bool | None,
    most_tokens: int | None,
    past: PastTurns | None,
) -> Prompt:
    """A prompt that is certain to pass `most_tokens` may be refused unread."""
    model, defaults = settings.model, settings.template_defaults
    with _as_api_error(most_tokens):
        if isinstance(given, RawPrompt):
            return _raw_prompt(model, given, special is not False, most_tokens)
        conversation = with_defaults(given, defaults, model) if defaults else given
        if past:
            return past.render(conversation, settings.context_length, most_tokens)
        prompt = model.render(conversation, max_tokens=most_tokens)
    return replace(prompt, ids=model.encode("") + prompt.ids) if special else prompt


def _raw_prompt(model: Model, raw: RawPrompt, special: bool, most_tokens: int | None) -> Prompt:
    given = raw.prompt
    ids = model.encode(given, most_tokens, special=special) if isinstance(given, str) else array("I", given)
    prefill = reasoning_prefill(PLAIN, "", thinks=False)
    if raw.images and (held := ids.count(model.image_placeholder or 0)) != len(raw.images):
        problem = f"needs the token {model.image_placeholder} once for each of {len(raw.images)} images"
        raise invalid("prompt", f"{problem}, not {held} times: the engine expands it")
    constraint = build_constraint(PLAIN, prefill, raw.output)
    return Prompt(
        ids, model.decode(ids[-64:]), prefill, raw.output, constraint, tuple(range(len(raw.images)))
    )


def kept_bytes(prompts: list[Prompt], body_bytes: int) -> int:
    """The size of the schemas, the grammar and a batch's further prompts. The context bounds the first."""
    if body_bytes <= UNCOUNTED_BYTES:
        return 0
    first, *more = prompts
    size = len(to_json(first.spec.response_schema)) + sum(map(schema_bytes, first.spec.tools))
    size += len(first.constraint.whole) if first.constraint else 0
    size += sum(4 * len(prompt.ids) for prompt in more)
    return min(max(size - UNCOUNTED_BYTES, 0), body_bytes)


def conversation_of(request: Request, prompt: Prompt) -> int:
    """Name the conversation, so that each of its turns goes to the worker that has cached the last."""
    if request.caller.session:
        return stable_hash(request.caller.session)
    if isinstance(request.input, RawPrompt):
        return stable_hash(prompt.ids[:1024].tobytes())
    # What comes before the model's first turn is the same in every later one.
    opening: list[str] = []
    images = iter(request.images)
    for message in request.input.messages:
        if message.role == "assistant":
            break
        opening.append(message.content[:2048] + message.content[-2048:])
        opening += (image.digest.hex() for image in islice(images, len(message.images)))
    return stable_hash("\0".join(opening))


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

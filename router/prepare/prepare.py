"""From the bytes of a request, on any API, to all that engines and parsers need. There is no server in it.

`prepare` changes nothing but caches and its job's caller, so it can run in any process, and run again.
"""

from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from thinkrelay.model import ImagePart
from thinkrelay.parsers import OutputSpec
from thinkrelay.router.errors import ApiError
from thinkrelay.router.prepare import images
from thinkrelay.router.prepare.job import (
    Extras,
    Job,
    Prepared,
    Refused,
    Want,
    WantsHelper,
    WantsImages,
    WantsStored,
)
from thinkrelay.router.prepare.render import conversation_of, kept_bytes, render, render_to_count
from thinkrelay.router.prepare.scheduler import SHORT_BYTES
from thinkrelay.router.prepare.toolsets import checked_digest
from thinkrelay.router.prepare.validation import depth_of, validate
from thinkrelay.router.request import RawPrompt, Request
from thinkrelay.router.served_model import ModelSettings
from thinkrelay.router.turns.recall import PastTurns

_FEW_MESSAGES = 32  # Some templates take time that grows with the square of their number.
_FEW_TOOLS, _FEW_SCHEMA_VALUES = 8, 128
_FLAT_DEPTH = 5  # The deepest is a parameter that is an array of listed strings.


def prepare(job: Job[Extras]) -> Prepared[Extras] | Refused[Extras] | Want:
    """Decode, validate, render and tokenize, and work out the grammar and the parameters' types."""
    try:
        decoded = job.decode(job)
    except ApiError as error:
        return Refused(error.detached())
    if isinstance(decoded, WantsStored):
        return decoded
    request, extras = decoded
    try:
        return _prepare_decoded(job, request, extras)
    except ApiError as error:
        return Refused(error.detached(), request.without_input(), extras)


def _prepare_decoded(job: Job[Extras], request: Request, extras: Extras) -> Prepared[Extras] | Want:
    settings = job.models.settings(request.model)
    job.caller.model = settings.main_name
    if job.on_loop and not _costs_only_its_size(request, settings, remembers=bool(job.find_turns)):
        return WantsHelper()
    validate(request, job.limits.choices, len(settings.model.vocabulary), may_be_empty=job.counts_only)
    tools_digest = checked_digest(request.input.output.tools)

    shown = images.shown_parts(request, settings, job.limits, job.notes_unseen_images)
    if missing := [part for part in shown if images.is_remote(part) and part.source not in job.fetched]:
        return WantsImages(missing)
    request, files = _with_images(job, request, shown)

    past = _past_turns(job, request, tools_digest, settings)
    if job.counts_only:
        prompts = [render_to_count(request, settings, past)]
    else:
        prompts = render(request, tools_digest, settings, past)
    return Prepared(
        request=_salted(request.without_input()),
        extras=extras,
        prompts=prompts,
        image_files=files,
        context=settings.context_length,
        conversation=conversation_of(request, prompts[0]),
        kept_bytes=kept_bytes(prompts, job.caller.size),
        recalled=past.recalled if past else None,
    )


def _past_turns(
    job: Job[Any], request: Request, tools_digest: bytes, settings: ModelSettings
) -> PastTurns | None:
    """A turn returns only to its own owner, model and salt."""
    if not job.find_turns or isinstance(request.input, RawPrompt):
        return None
    model = settings.main_name, settings.fingerprint, job.models.resolve(request.model)[1]
    scope = job.caller.owner.name, *model, request.sampling.cache_salt
    return PastTurns(request, tools_digest, settings.model, scope, job.find_turns, job.keeps_garbled)


def _costs_only_its_size(request: Request, settings: ModelSettings, remembers: bool) -> bool:
    """Whether a short body is sure to be cheap, as no grammar, image, vendor's code or past turn is."""
    given, output = request.input, request.input.output
    if output.constrained or settings.model.checkpoint_code or not _has_only_flat_tools(output):
        return False
    if isinstance(given, RawPrompt):
        return not given.images and request.caller.size <= SHORT_BYTES  # No quick tokenizer reads it.
    return (
        len(given.messages) <= _FEW_MESSAGES
        and not any(one.images or (remembers and one.role == "assistant") for one in given.messages)
        and all(isinstance(value, bool | str) for value in given.template_kwargs.values())
    )


def _has_only_flat_tools(output: OutputSpec) -> bool:
    """References, patterns and nesting are what can make a schema cost more than its size."""
    if not (schemas := [tool.parameters for tool in output.tools]):
        return True
    if len(schemas) > _FEW_TOOLS or depth_of(schemas) > 1 + _FLAT_DEPTH:
        return False
    text = to_json(schemas)
    return text.count(b",") < _FEW_SCHEMA_VALUES and b"$ref" not in text and b"patternProperties" not in text


def _with_images(job: Job[Any], request: Request, shown: list[ImagePart]) -> tuple[Request, list[bytes]]:
    """The request with its images' facts, or with notes in their place, and the images' files."""
    if not shown:
        return images.with_notes(request), []
    parts = [
        replace(part, source=job.fetched[part.source]) if images.is_remote(part) else part for part in shown
    ]
    checked = images.check_files(parts, job.limits)
    request = replace(request, images=[facts for facts, _ in checked])
    images.check_sent_bytes(request)
    return request, [data for _, data in checked]


def _salted(request: Request) -> Request:
    if not request.caller.has_own_cache:
        return request
    # No name holds a colon, so no client's salt can spell another's.
    salt = f"{request.caller.tenant}:{request.sampling.cache_salt}"
    return replace(request, sampling=replace(request.sampling, cache_salt=salt))

"""`POST /inference/v1/generate`, as vLLM serves it."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NotRequired

from aiohttp import web
from orjson import dumps
from pydantic import Field, StrictInt
from typing_extensions import TypedDict

from thinkrelay.model import ImagePart
from thinkrelay.parsers import Finish
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.api import sse
from thinkrelay.router.api.bodies import from_json
from thinkrelay.router.api.chunks import (
    LEAST_LOGPROB,
    ChunkStream,
    Extras,
    UsageOptions,
    prompt_logprobs_json,
    running_usage,
    usage_json,
)
from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error
from thinkrelay.router.api.fields import Items, required
from thinkrelay.router.api.generate.body import MISPLACED, TokenBody, TokenSampling, refusals
from thinkrelay.router.api.known_fields import only
from thinkrelay.router.api.long_replies import Sliced
from thinkrelay.router.event_stream import AnswerEvent, Collector, Logprob, Tokens
from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.prepare.job import Job
from thinkrelay.router.request import Caller, Request


class _Sampling(TokenSampling):
    without_effect = frozenset({"detokenize", "output_kind", "flat_logprobs", "skip_reading_prefix_cache"})
    unsupported = refusals(
        "prompt_logprob_token_ids prompt_logprob_start extra_args trace_decode_token_ids watermarking"
    )

    logprobs: int | None = None
    prompt_logprobs: int | None = None
    routed_experts_prompt_start: int | None = Field(default=None, ge=0, lt=2**31)


class _Url(TypedDict):
    url: str


class _Image(TypedDict):
    type: Literal["image_url"]
    url: NotRequired[str]
    image_url: NotRequired[_Url]


class VllmBody(TokenBody):
    # A raw prompt's grammar binds the first token, so no engine's reasoning parser has a say.
    without_effect = frozenset({"token_offsets", "reasoning_parser_kwargs"})
    unsupported = refusals(
        "features ec_transfer_params", MISPLACED | {"features": "send the images in `content_parts`"}
    ) | {"output_mode": only("tokens"), "reasoning_ended": only(True)}
    renamed = {  # noqa: RUF012
        **TokenBody.renamed,
        **dict.fromkeys(["prompt", "messages"], "token_ids"),
        **dict.fromkeys(["echo", "prompt_logprobs"], "sampling_params.prompt_logprobs"),
        "top_logprobs": "sampling_params.logprobs",
        "images": "content_parts",
    }

    token_ids: Items[StrictInt]
    sampling_params: _Sampling = _Sampling()
    content_parts: Items[_Image] | None = None
    return_token_ids: bool | None = None
    stream_options: UsageOptions | None = None

    def request(self, caller: Caller) -> Request:
        asked, images = self.sampling_params, []
        for index, part in enumerate(self.content_parts or ()):
            field = f"content_parts[{index}]"
            url = part["image_url"]["url"] if "image_url" in part else part.get("url")
            images.append(ImagePart(required(url, f"{field}.url"), field))
        sampling = replace(
            asked.sampling(asked.logprobs),
            prompt_logprobs=asked.prompt_logprobs,
            reports_images=bool(images and self.return_token_ids),
            experts_form=wire.EXPERTS_FORM_NPY,
            experts_from=asked.routed_experts_prompt_start or 0,
        )
        return self._request(caller, [self.token_ids], images, sampling)


def _logprob(most: int, entry: Logprob) -> dict[str, object]:
    """vLLM has named a token both by `token` and by `token_id`, and each has its clients."""
    alternatives = entry.alternatives
    ranks = {token: rank for rank, (token, _) in enumerate(alternatives, 1)}

    def described(token: int, logprob: float) -> dict[str, object]:
        names = {"token": f"token_id:{token}", "token_id": token}
        return names | {"logprob": max(logprob, LEAST_LOGPROB), "rank": ranks.get(token)}

    drawn = described(entry.token, entry.logprob)
    others = [described(*other) for other in alternatives if other[0] != entry.token]
    return drawn | {"top_logprobs": [drawn, *others][: max(most, 1)]}


def _choice(
    generation: Generation,
    index: int,
    events: Sequence[AnswerEvent],
    array: Callable[[Iterable[object]], object],
) -> dict[str, object]:
    """What these events add to a choice, which for a whole answer is all of it."""
    ids = [token for event in events if type(event) is Tokens for token in event.ids]
    fields: dict[str, object] = {"index": index, "token_ids": ids, "logprobs": None, "finish_reason": None}
    if (most := generation.request.sampling.top_logprobs) is not None:
        fields["logprobs"] = {"content": array(_logprob(most, one) for one in events if type(one) is Logprob)}
    if isinstance(finish := events[-1], Finish):
        choice = generation.choices[index]
        last = choice.stop_token
        fields |= {
            "finish_reason": choice.finish_reason or finish.reason,
            "stop_reason": finish.stop_string or (None if last in generation.plan.model.end_ids else last),
            "weight_versions": choice.weight_versions or None,
            "routed_experts": choice.routed_experts,
        }
    return fields


def _envelope(generation: Generation) -> dict[str, object]:
    return {"request_id": generation.request.caller.id, "output_mode": "tokens"}


def _prompt(generation: Generation, extras: Extras) -> dict[str, object]:
    transcript = generation.choices[0].transcript
    expanded = transcript.expanded_prompt
    ids = (
        expanded.ids[: transcript.prompt_tokens] if generation.request.images else generation.plan.prompt.ids
    )
    places = zip(expanded.image_offsets, expanded.image_lengths, strict=True)
    images = [{"offset": offset, "length": length} for offset, length in places]
    return {
        "prompt_token_ids": Sliced(ids, 8192) if extras.token_ids else None,
        "mm_placeholders": {"image": images} if images else None,
        "prompt_logprobs": prompt_logprobs_json(generation, 0),
    }


class _Stream(ChunkStream):
    _opened = False

    def events(self, choice: int, events: Sequence[AnswerEvent]) -> bytes:
        generation = self._generation
        chunk = self._envelope | {"choices": [_choice(generation, choice, events, list)]}
        if self._extras.running_usage:
            chunk["usage"] = running_usage(
                generation, choice, generation.choices[choice].transcript.state.tokens
            )
        if not (choice or self._opened):  # By its first event, a choice has the prompt's logprobs.
            self._opened = True
            chunk |= _prompt(generation, self._extras)
        return b"data: %b\n\n" % dumps(chunk, default=lambda array: list(array.items))


def _whole(generation: Generation, answer: Collector, extras: Extras) -> dict[str, object]:
    sliced = partial(Sliced, step=16)
    choices = (_choice(generation, one, answer.events(one), sliced) for one in range(generation.request.n))
    return _envelope(generation) | {
        "model": generation.plan.served.name,
        "created": int(time.time()),
        "choices": Sliced(choices, 1),
        "usage": usage_json(generation.usage),
        **_prompt(generation, extras),
    }


def _translate(body: VllmBody, job: Job[Extras]) -> tuple[Request, Extras]:
    extras = Extras.of(body.stream_options if body.stream else None, bool(body.return_token_ids))
    return body.request(job.caller), extras


async def _generate(exchange: Exchange) -> web.StreamResponse:
    prepared = await exchange.prepare(from_json(VllmBody, _translate))
    generation, extras = exchange.pipeline.place(prepared, exchange.progress), prepared.extras
    if prepared.request.stream:
        return await sse.stream(exchange, generation, _Stream(generation, _envelope(generation), extras))
    return await exchange.reply_in_slices(_whole(generation, await generation.collect(), extras))


ENDPOINTS = [Endpoint("POST", "/inference/v1/generate", "generate", _generate, openai_error)]

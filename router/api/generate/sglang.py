"""`POST /generate`, as SGLang serves it."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from aiohttp import web
from orjson import dumps
from pydantic import AliasChoices, Field, StrictInt

from thinkrelay.model import ImagePart
from thinkrelay.parsers import Content, Finish, OutputSpec
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.api import sse
from thinkrelay.router.api.bodies import from_json
from thinkrelay.router.api.chunks import LEAST_LOGPROB, ChunkStream, Extras
from thinkrelay.router.api.completions import batch_of, limit_batch
from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error
from thinkrelay.router.api.fields import Items, StructuredOutputs, agreed, fields_renamed
from thinkrelay.router.api.generate.body import MISPLACED, TokenBody, TokenSampling, refusals
from thinkrelay.router.api.long_replies import Sliced
from thinkrelay.router.errors import invalid
from thinkrelay.router.event_stream import AnswerEvent, Logprob, Tokens
from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.prepare.job import Job
from thinkrelay.router.request import Caller, Request

_USUAL_MAX_TOKENS = 128
# Each chunk repeats the answer so far. The next waits until that has grown by a share, to bound the cost.
_LEAST_GROWTH = 1 / 32
_URL = re.compile("(data|https?):", re.IGNORECASE)


class _Sampling(TokenSampling):
    unsupported = refusals("beam_width watermark")
    renamed = {"max_tokens": "max_new_tokens", "min_tokens": "min_new_tokens", "seed": "sampling_seed"}  # noqa: RUF012

    max_tokens: int | None = Field(
        default=_USUAL_MAX_TOKENS, validation_alias=AliasChoices("max_new_tokens", "max_tokens")
    )
    min_tokens: int | None = Field(
        default=None, validation_alias=AliasChoices("min_new_tokens", "min_tokens")
    )
    seed: int | None = Field(default=None, validation_alias=AliasChoices("sampling_seed", "seed"))
    include_stop_str_in_output: bool | None = Field(default=None, alias="no_stop_trim")
    skip_special_tokens: bool | None = None
    json_schema: str | None = None
    regex: str | None = None
    ebnf: str | None = None
    structural_tag: str | None = None

    def output(self) -> OutputSpec:
        forms = StructuredOutputs(
            json=self.json_schema, regex=self.regex, grammar=self.ebnf, structural_tag=self.structural_tag
        )
        names = ("structured_outputs", "structured_outputs.json", "structured_outputs.structural_tag")
        with fields_renamed(dict.fromkeys(names, f"sampling_params.{self._form_given()}")):
            return forms.applied_to(super().output())

    def field_names(self) -> dict[str, str]:
        return {"response_format": self._form_given(), **super().field_names()}

    def _form_given(self) -> str:
        given = (name for name in ("structural_tag", "ebnf", "regex") if getattr(self, name) is not None)
        return next(given, "json_schema")


class _Asked(NamedTuple):
    listed: bool  # The answer is a list, even of one.
    scored_from: int
    token_texts: bool
    prompt_ids: bool
    end_text: bool  # The text includes the model's end token.


class SglangBody(TokenBody):
    without_effect = frozenset({"log_metrics", "no_logs", "conversation_id", "modalities"})
    unsupported = refusals(
        """token_ids_logprob token_ids_logprob_rows return_sampling_mask return_flat_raw_top_logprobs
        return_flat_raw_output_top_logprobs return_indexer_topk return_entropy return_bytes require_reasoning
        bootstrap_host bootstrap_port bootstrap_room positional_embed_overrides images_config""",
        MISPLACED,
    )
    renamed = {  # noqa: RUF012
        **TokenBody.renamed,
        **dict.fromkeys(["top_logprobs", "prompt_logprobs"], "top_logprobs_num"),
        "echo": "logprob_start_len",
        "images": "image_data",
    }

    text: str | Items[str] | None = None
    input_ids: Items[StrictInt] | Items[Items[StrictInt]] | None = None
    image_data: str | Items[str] | None = None
    sampling_params: _Sampling = _Sampling()
    return_logprob: bool | None = None
    logprob_start_len: int | None = Field(default=None, ge=-1)
    top_logprobs_num: int | None = None
    return_text_in_logprobs: bool | None = None
    return_prompt_token_ids: bool | None = None
    return_routed_experts: bool | None = None
    routed_experts_start_len: int | None = Field(default=None, ge=0, lt=2**31)
    lora_path: str | None = None
    extra_key: str | None = None
    routing_key: str | None = None

    def field_names(self) -> dict[str, str]:
        given = "text" if self.input_ids is None else "input_ids"
        return {**super().field_names(), "prompt": given, "messages": given}

    def request(self, caller: Caller, most_choices: int) -> tuple[Request, _Asked]:
        given, asked = self.text if self.input_ids is None else self.input_ids, self.sampling_params
        if given is None or not (self.text is None or self.input_ids is None):
            raise invalid("input_ids", "give either `input_ids` or `text`")
        prompts, images = batch_of(given), list(self._images())
        limit_batch(len(prompts), asked.n, most_choices)
        if images and len(prompts) > 1:
            raise invalid("image_data", "a batch cannot have images: send each prompt by itself")
        alternatives = (self.top_logprobs_num or 0) if self.return_logprob else None
        start = -1 if self.logprob_start_len is None else self.logprob_start_len
        sampling = replace(asked.sampling(alternatives), prompt_logprobs=alternatives if start >= 0 else None)
        if self.return_routed_experts:
            sampling.experts_form = wire.EXPERTS_FORM_INT32
            sampling.experts_from = self.routed_experts_start_len or 0
        if images and self.return_prompt_token_ids:
            raise invalid("return_prompt_token_ids", "with images, only `/inference/v1/generate` gives them")
        request = self._request(caller, prompts, images, sampling)
        request.model = self.lora_path or request.model
        sampling.cache_salt = (
            agreed({"cache_salt": sampling.cache_salt or None, "extra_key": self.extra_key}) or ""
        )
        caller.session = caller.session or self.routing_key or ""
        return request, _Asked(
            listed=prompts is given or request.n > 1,
            scored_from=start,
            token_texts=bool(self.return_text_in_logprobs),
            prompt_ids=bool(self.return_prompt_token_ids),
            end_text=bool(asked.include_stop_str_in_output) and asked.skip_special_tokens is False,
        )

    def _images(self) -> Iterator[ImagePart]:
        """An image is a URL, or its file in base64."""
        given = [self.image_data] if isinstance(self.image_data, str) else self.image_data or ()
        for index, one in enumerate(given):
            yield ImagePart(one if _URL.match(one) else f"data:;base64,{one}", f"image_data[{index}]")


class _Answer:
    """One choice so far."""

    def __init__(self, generation: Generation, index: int, asked: _Asked) -> None:
        self._generation, self._index, self._asked = generation, index, asked
        self._plan = generation.plans[index]
        self._text: list[str] = []
        self.logprobs: list[Logprob] = []
        self.finish: Finish | None = None
        self.tokens = 0

    def add(self, events: Sequence[AnswerEvent]) -> "_Answer":
        self._text += (event.text for event in events if type(event) is Content)
        self.logprobs += (event for event in events if type(event) is Logprob)
        self.tokens += sum(len(event.ids) for event in events if type(event) is Tokens)
        self.finish = events[-1] if isinstance(events[-1], Finish) else None
        return self

    def json(self) -> dict[str, object]:
        generation, index, plan = self._generation, self._index, self._plan
        ids = generation.choices[index].transcript.log.ids[: self.tokens].tolist()
        about: dict[str, object] = {
            "id": generation.request.caller.id,
            "finish_reason": None,
            "prompt_tokens": generation.prompt_tokens(index),
            "completion_tokens": self.tokens,
            "cached_tokens": generation.cached_tokens(index) or 0,
        }
        if plan.request.sampling.top_logprobs is not None:
            about |= self._columns("output", self.logprobs.__iter__, ())
        text = "".join(self._text)
        if self.finish:
            about |= self._ending(self.finish)
            if self._asked.end_text and ids and ids[-1] in plan.model.end_ids:
                text += plan.model.decode(ids[-1:])
        fields: dict[str, object] = {"text": text, "output_ids": ids, "meta_info": about}
        return fields | {"prompt_token_ids": plan.prompt.ids.tolist()} if self._asked.prompt_ids else fields

    def _ending(self, finish: Finish) -> dict[str, object]:
        choice, prompt = self._generation.choices[self._index], self._plan.prompt.ids
        reason, spans = choice.finish_reason or finish.reason, choice.weight_versions
        details: dict[str, dict[str, object]] = {
            "stop": {"matched": finish.stop_string or choice.stop_token},
            "length": {"length": self.tokens},
            "abort": {"message": "The engine was told to abort the request."},
        }
        about: dict[str, object] = {"finish_reason": {"type": reason, **details[reason]}}
        if choice.routed_experts:
            about["routed_experts"] = choice.routed_experts
        if spans:
            about |= {"weight_version": spans[-1].version, "weight_versions": spans}
        if self._plan.request.sampling.top_logprobs is not None:
            start, scores = self._asked.scored_from, choice.transcript.prompt_logprobs
            first = prompt[start:][:1]  # It has no logprob, as in SGLang. Without a start it is the last.
            later = slice(start if start >= 0 else len(scores), None)
            about |= self._columns("input", lambda: map(Logprob.of, prompt[1:][later], scores[later]), first)
        return about

    def _columns(
        self, side: str, entries: Callable[[], Iterable[Logprob]], unscored: Sequence[int]
    ) -> dict[str, object]:
        drawn = (self._triple(entry.token, entry.logprob) for entry in entries())
        leading = (self._triple(token, None) for token in unscored)
        columns: dict[str, object] = {f"{side}_token_logprobs": Sliced(chain(leading, drawn), 256)}
        if self._plan.request.sampling.top_logprobs:
            tops = ([self._triple(*other) for other in entry.alternatives] for entry in entries())
            columns[f"{side}_top_logprobs"] = Sliced(chain([None] * len(unscored), tops), 16)
        return columns

    def _triple(self, token: int, logprob: float | None) -> tuple[float | None, int, str | None]:
        text = self._plan.model.decode([token]) if self._asked.token_texts else None
        return logprob and max(logprob, LEAST_LOGPROB), token, text


class _Stream(ChunkStream):
    def __init__(self, generation: Generation, answers: list[_Answer], listed: bool) -> None:
        super().__init__(generation, {}, Extras.of(None, token_ids=False))
        self._answers, self._listed, self._sent = answers, listed, [0] * len(answers)

    def events(self, choice: int, events: Sequence[AnswerEvent]) -> bytes:
        answer = self._answers[choice].add(events)
        if not answer.finish and answer.tokens < self._sent[choice] * (1 + _LEAST_GROWTH):
            return b""
        self._sent[choice] = answer.tokens
        chunk = answer.json() | ({"index": choice} if self._listed else {})
        return b"data: %b\n\n" % dumps(chunk, default=lambda array: list(array.items))


def _translate(body: SglangBody, job: Job[_Asked]) -> tuple[Request, _Asked]:
    return body.request(job.caller, job.limits.choices)


async def _generate(exchange: Exchange) -> web.StreamResponse:
    prepared = await exchange.prepare(from_json(SglangBody, _translate))
    generation, asked = exchange.pipeline.place(prepared, exchange.progress), prepared.extras
    answers = [_Answer(generation, index, asked) for index in range(len(generation.plans))]
    if prepared.request.stream:
        return await sse.stream(exchange, generation, _Stream(generation, answers, asked.listed))
    collected = await generation.collect()
    whole = (answer.add(collected.events(index)).json() for index, answer in enumerate(answers))
    return await exchange.reply_in_slices(Sliced(whole, 1) if asked.listed else next(whole))


ENDPOINTS = [Endpoint("POST", "/generate", "generate", _generate, openai_error)]

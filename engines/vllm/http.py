"""vLLM over its token route, `/inference/v1/generate` (`--enable-scale-out`)."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from thinkrelay.engines import vocabulary
from thinkrelay.engines.protocol import Emit, Ending, EngineError, Task
from thinkrelay.engines.remote import (
    METRICS_SECONDS,
    Target,
    data_url,
    ending,
    engine_load,
    headers_of,
    likeliest,
    logprob_entry,
    measuring,
    probing,
    try_out,
)
from thinkrelay.engines.transport.http import HttpTransport
from thinkrelay.engines.vllm.engine import (
    HOLD_BLOCKS,
    KV_PROTOCOL,
    NAME,
    KvParameters,
    Vllm,
    sampling_parameters,
)
from thinkrelay.proto import relay_pb2 as wire

T = TypeVar("T")

_NO_IMAGE = wire.Image(data=b"probe", media_type="image/png")
_TAKES_NO_IMAGES = re.compile("not a multimodal model|At most 0 ")
_PULLING_CONNECTORS = ("NixlConnector", "NixlPullConnector")
# The page is mostly histograms, so parsing all of it every second would cost the shim far more.
_GAUGE = re.compile(
    rb"\nvllm:(num_requests_running|num_requests_waiting|kv_cache_usage_perc)(?:\{.*\})? (\S+)"
)
# The other requests that vLLM calls waiting are mostly receiving their KV blocks.
_QUEUED = re.compile(rb'\nvllm:num_requests_waiting_by_reason\{.*\breason="capacity".*\} (\S+)')
_CACHE_TOKENS = re.compile(rb'\nvllm:cache_config_info\{.*\bkv_cache_size_tokens="(\d+)"')


class VllmHttp(Vllm):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._http = HttpTransport(NAME, target.url, "start `vllm serve` with --enable-scale-out", target.key)
        self._trainable = False  # Only with VLLM_SERVER_DEV_MODE=1 does it have the routes for that.

    async def describe(self) -> wire.Capabilities:
        """The server does not tell how it was launched, so each ability is tried on a one-token request."""
        version = (await self._http.ask("/version"))["version"]
        model = (await self._http.ask("/v1/models"))["data"][0]
        self._trainable = bool(await self._http.ask_if_served("/weight_info", timeout=None))
        sample = await vocabulary.take_sample(self._target.model_folder)
        await sample.check(self._decode)
        word = sample.words[0]
        async with probing(NAME):
            remedy = f"vLLM {version} ignores reasoning_ended: upgrade, or drop --reasoning-parser"
            await self._require_binding([word], remedy)
            await self._check_connector(word)
            sees, limits = await self._sees(word), await self._limits(word)
        return wire.Capabilities(
            engine=f"vllm {version} (HTTP)",
            kv_protocol=KV_PROTOCOL,
            model=model["id"],
            checkpoint=model.get("root"),
            context_length=model.get("max_model_len"),
            renews_lease=self._renews_lease,
            decodes_alone=True,
            limits=limits,
            features=[
                *(wire.FEATURE_MIN_TOKENS, wire.FEATURE_PRIORITY),
                *(wire.FEATURE_CACHE_SALT, wire.FEATURE_PROMPT_LOGPROBS, wire.FEATURE_BAD_WORDS),
                *([wire.FEATURE_IMAGES, wire.FEATURE_EXPANDED_PROMPT] if sees else ()),
            ],
        )

    async def load(self) -> wire.EngineLoad:
        await self._http.ask("/health", timeout=None)
        load = wire.EngineLoad()
        with contextlib.suppress(EngineError):  # An engine can serve without its metrics.
            load = load_from(await self._http.read("/metrics"))
        if not load.ranks:  # This count needs no statistics.
            load.running_requests = int((await self._http.ask("/load", timeout=None))["server_load"])
        return load

    async def metrics(self) -> bytes:
        return await self._http.read("/metrics", timeout=METRICS_SECONDS)

    async def adapters(self) -> list[str]:
        cards = (await self._http.ask("/v1/models", timeout=None))["data"]
        return [card["id"] for card in cards if card.get("parent")]

    async def paused(self) -> bool:
        return self._trainable and bool((await self._http.ask("/is_paused", timeout=None))["is_paused"])

    async def weight_version(self) -> str:
        if not self._trainable:
            return ""
        return str((await self._http.ask("/weight_info", timeout=None))["weight_version"])

    async def close(self) -> None:
        await self._http.close()

    async def _check_connector(self, word: int) -> None:
        """The probe's block stays held for a whole lease, and vLLM's /pause waits for every held block."""
        if not (self._trainable and await self._connector() in _PULLING_CONNECTORS):
            await super()._check_connector(word)

    async def _connector(self) -> str | None:
        """Only an engine that can be paused has this route."""
        info = await self._http.ask_if_served("/server_info?config_format=json", timeout=None)
        return (info.get("vllm_config", {}).get("kv_transfer_config") or {}).get("kv_connector")

    async def _sees(self, word: int) -> bool:
        """An engine that takes images gets as far as finding this one broken, which costs it no encoding."""
        try:
            await try_out(self, [word], images=[_NO_IMAGE])
        except EngineError as error:
            if error.outcome not in (wire.OUTCOME_REJECTED, wire.OUTCOME_FAILED):
                raise
            return error.outcome == wire.OUTCOME_REJECTED and not _TAKES_NO_IMAGES.search(str(error))
        return False  # An older route ignores images.

    async def _decode(self, ids: list[int]) -> str:
        return str((await self._http.ask("/detokenize", {"tokens": ids}))["prompt"])

    async def _hold(self, task: Task) -> tuple[Ending, KvParameters | None]:
        # Only a whole answer carries the KV parameters.
        answer: Any = await self._submit(task, {"kv_transfer_params": HOLD_BLOCKS}, lambda whole: whole)
        return _ending(task, answer["choices"][0], answer), answer.get("kv_transfer_params")

    async def _run(self, task: Task, blocks: KvParameters | None, emit: Emit) -> Ending:
        alternatives, last = task.sampling.top_logprobs, None

        def take(event: Any) -> Ending | None:
            nonlocal last
            for choice in event["choices"]:
                logprobs = choice.get("logprobs")
                emit(choice["token_ids"] or (), _logprobs(logprobs, alternatives) if logprobs else ())
                last = choice
            return _ending(task, last, event) if last and last["finish_reason"] else None

        if task.prompt_logprobs is not None:  # Only a whole answer carries them.
            return await self._submit(task, {}, take)
        options = {"include_usage": True, "continuous_usage_stats": bool(task.images)}
        fields = {"kv_transfer_params": blocks, "stream": True, "stream_options": options}
        return await self._submit(task, fields, take)

    async def _send_invalid(self, blocks: KvParameters) -> None:
        # The token route does not pass a rejection on to the connector; this one does.
        too_many = {"prompt": [0], "max_tokens": 2**31, "kv_transfer_params": blocks}
        await self._http.ask("/v1/completions", too_many)

    async def _submit(self, task: Task, fields: dict[str, Any], take: Callable[[Any], T | None]) -> T:
        sampling = task.sampling
        parameters = sampling_parameters(sampling) | {"detokenize": False}
        if sampling.HasField("seed"):
            parameters["seed"] = sampling.seed
        if task.stream_interval:
            parameters["stream_interval"] = task.stream_interval
        if sampling.logit_bias:
            parameters["logit_bias"] = {str(token): bias for token, bias in sampling.logit_bias.items()}
        if task.prompt_logprobs is not None:
            parameters["prompt_logprobs"] = task.prompt_logprobs
        if sampling.bad_words:
            parameters["bad_words"] = sampling.bad_words[:]
        if task.experts_from:
            parameters["routed_experts_prompt_start"] = task.experts_from
        if task.grammar:
            parameters["structured_outputs"] = {"structural_tag": task.grammar}
        body = {
            "request_id": task.id,
            "token_ids": list(task.prompt),
            "sampling_params": parameters,
            "reasoning_ended": True,  # the grammar binds the first token, whatever the parser
            "priority": task.priority,
            "cache_salt": task.cache_salt or None,
        }
        if task.adapter:
            body["model"] = task.adapter
        if task.reports_prompt:
            body["return_token_ids"] = True
        if task.images:
            body["content_parts"] = [
                {"type": "image_url", "url": data_url(image), "uuid": image.digest.hex() or None}
                for image in task.images
            ]
        abort = {"request_ids": [f"generate-tokens-{task.id}"]}  # as the route renames it
        return await self._http.stream(
            "/inference/v1/generate",
            body | fields,
            headers_of(task, "X-data-parallel-rank"),
            measuring(task, take, lambda event: (event.get("usage") or {}).get("prompt_tokens"), _expanded),
            lambda: self._http.ask("/inference/v1/abort_requests", abort),
        )


def _ending(task: Task, choice: Any, answer: Any) -> Ending:
    """In a stream, the choice's last chunk and the usage are two events."""
    scores, versions = _prompt_logprobs(task, answer), choice.get("weight_versions")
    experts = choice.get("routed_experts") if task.experts_form == wire.EXPERTS_FORM_NPY else None
    return ending(NAME, choice["finish_reason"], _cached_tokens(answer), scores, versions, experts)


def _expanded(answer: Any) -> wire.ExpandedPrompt | None:
    if not (ids := answer.get("prompt_token_ids")):
        return None
    images = (answer.get("mm_placeholders") or {}).get("image", ())
    offsets, lengths = ([image[name] for image in images] for name in ("offset", "length"))
    return wire.ExpandedPrompt(ids=ids, image_offsets=offsets, image_lengths=lengths)


def _cached_tokens(answer: Any) -> int | None:
    details = (answer.get("usage") or {}).get("prompt_tokens_details")
    return details["cached_tokens"] if details else None


def _logprobs(logprobs: Any, alternatives: int) -> list[wire.TokenLogprob]:
    entries = []
    for position in logprobs["content"]:
        top = ((one["token_id"], one["logprob"]) for one in position["top_logprobs"])
        entries.append(logprob_entry(position["logprob"], likeliest(top, alternatives)))
    return entries


def _prompt_logprobs(task: Task, answer: Any) -> list[wire.TokenLogprob]:
    if task.prompt_logprobs is None:
        return []
    entries = []
    for token, position in zip(task.prompt[1:], (answer.get("prompt_logprobs") or ())[1:], strict=False):
        values = {int(other): about["logprob"] for other, about in position.items()}
        entries.append(logprob_entry(values[token], likeliest(values.items(), task.prompt_logprobs)))
    return entries


def load_from(page: bytes) -> wire.EngineLoad:
    series, page = defaultdict(list), b"\n" + page
    for name, value in _GAUGE.findall(page):
        series[name].append(float(value))
    running, size = series[b"num_requests_running"], _CACHE_TOKENS.search(page)
    waiting = series[b"num_requests_waiting"]
    queued = [float(value) for value in _QUEUED.findall(page)] or waiting
    return engine_load(
        [*running, max(sum(waiting) - sum(queued), 0)],
        queued,
        series[b"kv_cache_usage_perc"],
        ranks=len(running),
        cache_tokens=int(size[1]) if size else 0,
    )

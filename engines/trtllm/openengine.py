"""TensorRT-LLM over OpenEngine: a context-only request, then a generation-only one with its KV session."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from thinkrelay.engines import vocabulary
from thinkrelay.engines.protocol import Emit, Ending, Prefilled, Task
from thinkrelay.engines.remote import (
    Target,
    check_xgrammar,
    common_sampling,
    discard,
    engine_load,
    headers_of,
    logprob_entry,
    measuring,
    one_token,
    pinnable_ranks,
    probe,
    probing,
    try_out,
)
from thinkrelay.engines.transport.errors import PAST_BATCH, cannot_carry, mismatch, rejection, reported
from thinkrelay.engines.transport.grpc import GrpcTransport
from thinkrelay.engines.transport.prompt_ids import with_prompt
from thinkrelay.proto import openengine_pb2 as pb
from thinkrelay.proto import openengine_pb2_grpc as rpc
from thinkrelay.proto import relay_pb2 as wire

log = logging.getLogger(__name__)

_OTHER_PROTOCOL = (
    "this port does not serve OpenEngine, and TensorRT-LLM's default gRPC protocol cannot carry a hand-off: "
    "start trtllm-serve 1.3.0rc27 or later with --grpc --grpc-protocol openengine"
)
_SPELLINGS = 20
NAME = "TensorRT-LLM"
_REJECTIONS = (pb.ERROR_CODE_INVALID_ARGUMENT, pb.ERROR_CODE_UNSUPPORTED_FEATURE)


class TrtllmOpenEngine:
    def __init__(self, target: Target) -> None:
        self._target = target
        service = pb.DESCRIPTOR.services_by_name["Inference"]
        self._grpc = GrpcTransport(NAME, target.url, service, _OTHER_PROTOCOL)
        self._control = rpc.ControlStub(self._grpc.channel)  # type: ignore[no-untyped-call]
        self._model = ""
        self._frees_sessions = False
        self._ranks = 1

    async def describe(self) -> wire.Capabilities:
        server = await self._grpc.ask(self._control.GetServerInfo, pb.GetServerInfoRequest())
        model = await self._grpc.ask(self._control.GetModelInfo, pb.GetModelInfoRequest())
        if self._target.role != wire.ROLE_PLAIN and not server.kv_connector.enabled:
            raise mismatch("a hand-off needs a cache_transceiver_config in the --config of trtllm-serve")
        if pb.GUIDED_DECODING_MODE_STRUCTURAL_TAG not in model.generation.guided_decoding.modes:
            raise mismatch("forced calls need `guided_decoding_backend: xgrammar` in trtllm-serve's --config")
        self._model = model.served_model_name
        self._frees_sessions = server.kv_connector.supports_abort_cleanup
        async with probing(NAME):
            await self._check_vocabulary()
            await check_xgrammar(self, [0])
            self._ranks = await pinnable_ranks(self, server.parallelism.data_parallel_size, 0)
            longest = await self._longest_prompt(server.capacity.max_batched_tokens, model.max_context_length)
        is_decode = self._target.role == wire.ROLE_DECODE  # It is not held to that limit after a hand-off.
        return wire.Capabilities(
            engine=f"{server.engine_name} {server.engine_version} (OpenEngine)",
            kv_protocol=f"trtllm/{server.kv_connector.transfer_backend.lower()}",
            model=model.served_model_name,
            context_length=model.max_context_length,
            max_running=server.capacity.max_running_requests * _batches(server.parallelism),
            decodes_alone=longest is None,
            limits=wire.EngineLimits(logit_biases=0, prompt_tokens=None if is_decode else longest),
            features=[
                wire.FEATURE_MIN_TOKENS,
                wire.FEATURE_CACHE_SALT,
                wire.FEATURE_PROMPT_LOGPROBS,
                *([wire.FEATURE_IMAGES] if model.supports_multimodal else ()),
            ],
        )

    async def load(self) -> wire.EngineLoad:
        health = await self._grpc.ask(self._control.Health, pb.HealthRequest(), None)
        if health.state != pb.HEALTH_STATE_READY:
            raise reported(NAME, wire.OUTCOME_REFUSED, "the engine is not ready")
        load = await self._grpc.ask(self._control.GetLoad, pb.GetLoadRequest(), None)
        usage = [load.used_kv_blocks / load.total_kv_blocks] if load.total_kv_blocks else []
        return engine_load([load.running_requests], [load.queued_requests], usage, self._ranks)

    async def prefill(self, task: Task, ready: Callable[[Prefilled], None]) -> Ending:
        tokens: list[int] = []
        logprobs: list[wire.TokenLogprob] = []

        def keep(ids: Sequence[int], entries: Sequence[wire.TokenLogprob]) -> None:
            tokens.extend(ids)
            logprobs.extend(entries)

        def hand_off(session: bytes) -> None:
            ready(Prefilled(session, tokens, logprobs, self._target.lease_seconds if session else 0))

        request = self._request(task)
        request.extra["request_type"] = "context_only"
        ending = await self._run(task, request, Reader(task, keep, hand_off=hand_off).take)
        return replace(ending, cut=False)

    async def generate(self, task: Task, prefilled: Prefilled | None, emit: Emit) -> Ending:
        request = self._request(task)
        if prefilled:
            stopped = any(token in task.sampling.stop_token_ids for token in prefilled.tokens)
            if stopped or not prefilled.kv_parameters:  # the first token was the whole answer
                emit(prefilled.tokens, prefilled.logprobs)
                return Ending(cut=not stopped and len(prefilled.tokens) >= task.sampling.max_tokens)
            request.kv.session = prefilled.kv_parameters
        # The engine repeats prefill's token once it has the blocks, and that is what ends the lease.
        return await self._run(task, request, Reader(task, emit, prefilled).take)

    async def release(self, prefilled: Prefilled) -> None:
        if self._frees_sessions and self._target.role == wire.ROLE_PREFILL and prefilled.kv_parameters:
            await self._grpc.ask(self._control.Abort, pb.AbortRequest(kv_session=prefilled.kv_parameters))

    async def close(self) -> None:
        await self._grpc.close()

    async def _longest_prompt(self, batch: int, context: int) -> int | None:
        """Without chunked prefill a prompt must fit one batch, and only a longer one shows which holds."""
        if not 0 < batch < context - 2:
            return None
        refusal = await rejection(try_out(self, [0] * (batch + 1)))
        if not (refusal and PAST_BATCH in str(refusal)):
            return None
        log.warning("prompts are limited to %d tokens until the engine has enable_chunked_prefill", batch)
        return batch

    async def _check_vocabulary(self) -> None:
        """The only tokens that the protocol spells out are the alternatives in logprobs."""
        spellings: dict[int, str] = {}

        def take(response: pb.GenerateResponse) -> Ending | None:
            for token in response.token.tokens:
                spellings.update((other.token_id, other.token) for other in token.candidates)
            return reader.take(response)

        sample = await vocabulary.take_sample(self._target.model_folder)
        task = probe(sample.words[:4], one_token(top_logprobs=_SPELLINGS))
        reader = Reader(task, discard)
        await self._run(task, self._request(task), take)
        await vocabulary.check_spellings(self._target.model_folder, spellings)

    def _request(self, task: Task) -> pb.GenerateRequest:
        sampling = task.sampling
        if sampling.logit_bias:
            raise cannot_carry("logit_bias", "TensorRT-LLM's OpenEngine protocol")
        request = pb.GenerateRequest(
            request_id=task.id,
            model=self._model,
            sampling=pb.SamplingParams(
                **common_sampling(sampling),
                top_k=sampling.top_k,
                seed=sampling.seed if sampling.HasField("seed") else None,
            ),
            stopping=pb.StoppingOptions(
                max_tokens=sampling.max_tokens,
                min_tokens=sampling.min_tokens or None,
                conditions=[pb.StopCondition(stop_token_id=token) for token in sampling.stop_token_ids],
                ignore_eos=sampling.ignore_eos,
                include_stop_in_output=True,
            ),
            guided=pb.GuidedDecoding(structural_tag=task.grammar) if task.grammar else None,
        )
        request.extra["detokenize"] = False
        if sampling.HasField("top_logprobs"):
            request.response.return_output_logprobs = True
            request.response.output_candidates.top_n = sampling.top_logprobs
        if task.prompt_logprobs is not None:
            request.response.return_prompt_logprobs = True
            request.response.prompt_candidates.top_n = task.prompt_logprobs
        if task.cache_salt:
            request.kv.cache_salt = task.cache_salt
        for image in task.images:
            request.media.add(
                modality=pb.MODALITY_IMAGE,
                raw_bytes=image.data,
                mime_type=image.media_type,
                uuid=image.digest.hex(),
            )
        return request

    async def _run(
        self, task: Task, request: pb.GenerateRequest, take: Callable[[Any], Ending | None]
    ) -> Ending:
        return await self._grpc.generate(
            with_prompt(request, "token_ids", "ids", task.prompt),
            headers_of(task, "openengine-target-dp-rank"),
            measuring(task, take, lambda response: response.usage.prompt_tokens),
            lambda: self._grpc.ask(self._control.Abort, pb.AbortRequest(request_id=task.id)),
        )


def _batches(parallelism: pb.ParallelismInfo) -> int:
    """The server reports one batch's size, and runs a batch on each rank and in each pipeline stage."""
    # Older servers do not say whether their tensor ranks split attention. Too high a guess only queues work.
    ranks = parallelism.data_parallel_size or parallelism.tensor_parallel_size or 1
    return ranks * (parallelism.pipeline_parallel_size or 1)


class Reader:
    def __init__(
        self,
        task: Task,
        emit: Emit,
        prefilled: Prefilled | None = None,
        hand_off: Callable[[bytes], None] | None = None,
    ) -> None:
        """`hand_off` gets a context request's KV session, or nothing if its first token ended the answer."""
        self._emit, self._prefilled, self._hand_off = emit, prefilled, hand_off
        self._wants_logprobs = task.sampling.HasField("top_logprobs")
        self._last: int | None = None
        self._prompt_logprobs: Sequence[wire.TokenLogprob] = ()

    def take(self, response: pb.GenerateResponse) -> Ending | None:
        event = response.WhichOneof("event")
        if event == "token":
            self._tokens(response.token.tokens)
            return None
        if event == "prompt":
            self._prompt_logprobs = [_logprob(token) for token in response.prompt.tokens[1:]]
        if event == "error":
            outcome = wire.OUTCOME_REJECTED if response.error.code in _REJECTIONS else wire.OUTCOME_FAILED
            raise reported(NAME, outcome, response.error.message)
        if event == "finished":
            self._finish(response.finished)
        elif event != "prefill_ready":
            return None
        if self._hand_off:
            self._hand_off(response.prefill_ready.kv_session)
            self._hand_off = None
        cut = response.finished.reason == pb.FINISH_REASON_LENGTH
        return Ending(cut, response.usage.cached_prompt_tokens, self._prompt_logprobs)

    def _tokens(self, tokens: Sequence[pb.TokenInfo]) -> None:
        if not tokens:
            return
        ids = [token.token_id for token in tokens]
        logprobs = [_logprob(token) for token in tokens] if self._wants_logprobs else []
        if first := self._prefilled:
            self._prefilled = None
            if first.tokens and ids[0] != first.tokens[0]:
                raise reported(NAME, wire.OUTCOME_FAILED, "decode did not begin with prefill's token")
            if logprobs and first.logprobs:  # the session does not always carry it
                logprobs[0] = first.logprobs[0]
        self._last = ids[-1]
        self._emit(ids, logprobs)

    def _finish(self, finished: pb.GenerationFinished) -> None:
        if finished.reason not in (pb.FINISH_REASON_STOP, pb.FINISH_REASON_LENGTH):
            raise reported(NAME, wire.OUTCOME_FAILED, finished.message or "the request was cancelled")
        field = finished.stop_match.WhichOneof("match")
        if field and (end := getattr(finished.stop_match, field)) != self._last:  # named, but not streamed
            self._tokens([pb.TokenInfo(token_id=end)])


def _logprob(token: pb.TokenInfo) -> wire.TokenLogprob:
    return logprob_entry(token.logprob, ((other.token_id, other.logprob) for other in token.candidates))

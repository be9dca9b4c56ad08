"""TensorRT-LLM's OpenEngine server, after `tensorrt_llm/grpc/openengine`."""

import contextlib

import grpc

from support.models import CONTEXT
from support.stand_ins.core import (
    CACHED_TOKENS,
    KV_USAGE,
    Seen,
    logprobs_of,
    prompt_logprobs_of,
    require,
    sampling_of,
)
from support.stand_ins.servers import GrpcStandIn
from thinkrelay.proto import openengine_pb2 as pb
from thinkrelay.proto import openengine_pb2_grpc as rpc

_REASONS = {"stop": pb.FINISH_REASON_STOP, "length": pb.FINISH_REASON_LENGTH}


class TrtllmStandIn(GrpcStandIn, rpc.InferenceServicer, rpc.ControlServicer):
    """The role is each request's own. Prefill samples the first token, and decode repeats it."""

    connector = True
    grammar_backend = "xgrammar"
    frees_sessions = False
    streams_end_token = True
    parallelism = None
    max_num_tokens = 8192
    chunked_prefill = False
    pins_ranks = True  # older commits do not

    def register(self, server):
        rpc.add_InferenceServicer_to_server(self, server)
        rpc.add_ControlServicer_to_server(self, server)

    async def generate(self, request, metadata):
        stopping, response = request.stopping, request.response
        rank = metadata.get("openengine-target-dp-rank")
        require(rank is None or self.pins_ranks, "the metadata key is not supported", 501)
        require(request.request_id and request.model, "request_id and model must be non-empty")
        require(len(stopping.conditions) <= 64, "at most 64 stopping conditions are supported")
        require(request.sampling.top_k >= 0, "require top_k >= 0")
        require(
            not request.HasField("guided") or self.grammar_backend == "xgrammar", "unsupported guide", 501
        )
        seen = Seen(
            request.request_id,
            request.token_ids.ids[:],
            stopping.max_tokens,
            sampling_of(request.sampling),
            [condition.stop_token_id for condition in stopping.conditions],
            seed=request.sampling.seed if request.sampling.HasField("seed") else None,
            top_logprobs=response.output_candidates.top_n if response.return_output_logprobs else None,
            min_tokens=stopping.min_tokens,
            rank=rank and int(rank),
            cache_salt=request.kv.cache_salt,
            images=[item.raw_bytes for item in request.media],
            image_names=[item.uuid for item in request.media],
            grammar=request.guided.structural_tag,
            traceparent=metadata.get("traceparent", ""),
        )
        require(self.sees or not request.media, "multimodal inputs are not supported", 501)
        require(all(item.modality == pb.MODALITY_IMAGE for item in request.media), "unsupported modality")
        self.admit(seen)
        resumed = request.kv.HasField("session")
        fits = resumed or self.chunked_prefill or seen.length <= self.max_num_tokens
        require(fits, f"The prompt length should not exceed max_num_tokens ({self.max_num_tokens})", 500)
        context_only = not resumed and dict(request.extra).get("request_type") == "context_only"
        if resumed:
            held = self.stage.held.pop(request.kv.session, None)
            require(held == (seen.cache, seen.grammar), "kv.session is not this request's")
        if response.return_prompt_logprobs:
            tokens = [{"token_id": seen.prompt[0]}]
            for token in seen.prompt[1:]:
                own, top = prompt_logprobs_of(token, response.prompt_candidates.top_n)
                others = [{"token_id": one, "logprob": value} for one, value in top]
                tokens.append({"token_id": token, "logprob": own, "candidates": others})
            yield pb.GenerateResponse(prompt={"tokens": tokens})
        usage = {"prompt_tokens": seen.length, "cached_prompt_tokens": CACHED_TOKENS}
        async with contextlib.aclosing(self.steps(seen, 1 if context_only else None)) as steps:
            async for token, reason in steps:
                if reason != "stop" or (stopping.include_stop_in_output and self.streams_end_token):
                    yield pb.GenerateResponse(token={"tokens": [self._info(seen, token, resumed)]})
                resumed = False
                if context_only and reason == "length":
                    self.stage.held[seen.id.encode()] = (seen.cache, seen.grammar)
                    yield pb.GenerateResponse(prefill_ready={"kv_session": seen.id.encode()}, usage=usage)
                elif reason:
                    match = {"stop_token_id": token} if reason == "stop" else None
                    yield pb.GenerateResponse(
                        finished={"reason": _REASONS[reason], "stop_match": match}, usage=usage
                    )

    def _info(self, seen, token, from_prefill):
        if seen.top_logprobs is None or from_prefill:
            return {"token_id": token}
        logprob, top = logprobs_of(token, seen.top_logprobs)
        spelled = [
            {"token_id": one, "logprob": value, "token": self.stage.decode([one])} for one, value in top
        ]
        return {"token_id": token, "logprob": logprob, "candidates": spelled}

    async def Abort(self, request, context):
        if request.WhichOneof("target") == "request_id":
            self.aborted.append(request.request_id)
        elif self.frees_sessions:
            del self.stage.held[request.kv_session]
        else:
            await context.abort(grpc.StatusCode.UNIMPLEMENTED, "Abort by kv_session is not supported")
        return pb.AbortResponse()

    async def Health(self, request, context):
        return pb.HealthResponse(state=pb.HEALTH_STATE_READY if self.healthy else pb.HEALTH_STATE_NOT_READY)

    async def GetLoad(self, request, context):
        return pb.LoadInfo(
            running_requests=len(self.running),
            queued_requests=self.waiting,
            used_kv_blocks=int(KV_USAGE * 400),
            total_kv_blocks=400,
        )

    async def GetModelInfo(self, request, context):
        modes = [pb.GUIDED_DECODING_MODE_JSON_SCHEMA] if self.grammar_backend else []
        modes += [pb.GUIDED_DECODING_MODE_STRUCTURAL_TAG] if self.grammar_backend == "xgrammar" else []
        generation = {"guided_decoding": {"modes": modes}}
        return pb.ModelInfo(
            served_model_name="stand-in",
            max_context_length=CONTEXT,
            generation=generation,
            supports_multimodal=self.sees,
        )

    async def GetServerInfo(self, request, context):
        connector = {
            "enabled": True,
            "transfer_backend": "NIXL",
            "supports_abort_cleanup": self.frees_sessions,
        }
        return pb.ServerInfo(
            engine_name="tensorrt_llm",
            engine_version="stand-in",
            kv_connector=connector if self.connector and self.role != "plain" else None,
            parallelism=self.parallelism or {"data_parallel_size": self.ranks},
            capacity={"max_running_requests": 64, "max_batched_tokens": self.max_num_tokens},
        )

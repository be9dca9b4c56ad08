"""vLLM 0.35 with NixlConnector: its token route, and gRPC as smg-grpc-servicer 0.14.1 serves it."""

import base64
import contextlib
import io
import json

import numpy
from aiohttp import web
from smg_grpc_proto.generated import common_pb2
from smg_grpc_proto.generated import vllm_engine_pb2 as pb
from smg_grpc_proto.generated import vllm_engine_pb2_grpc as rpc

from support.models import CONTEXT
from support.stand_ins.core import (
    CACHED_TOKENS,
    KV_TOKENS,
    SAMPLING,
    Refusal,
    Seen,
    experts_of,
    file_in,
    logprobs_of,
    prompt_logprobs_of,
    require,
    sampling_of,
)
from support.stand_ins.servers import HttpStandIn, SmgStandIn, answer

_KV_ROLES = {"prefill": "kv_producer", "decode": "kv_consumer"}


class Core:
    """Without a connector, KV parameters are ignored. Decode samples the first token again."""

    connector = True
    version = "0.35.0"
    speculates = False
    transfers = 0  # requests whose KV blocks are on their way
    held_probes = 0  # Nothing fetches their blocks, so a pause would wait for their lease to end.
    too_long = "The decoder prompt (length {}) is longer than the maximum model length"
    lease_extension = 20  # 0.32 names none
    # Where the reasoning parser sees a thought end, which need not be where the format does.
    parser_ends = "</think>"
    parser_needs_opener = False  # some take a prompt with no marker for one that does not think

    @property
    def last_words(self):
        return "EngineCore encountered an issue." if self.version < "0.35" else "Internal server error"

    @property
    def handshake(self):
        return f"{self.version} {self.kv_layout}"

    def is_killed_by(self, seen):
        return super().is_killed_by(seen) or len(seen.logit_bias) > 1024

    def waits(self, prompt, reasoning_ended):
        if reasoning_ended is None:
            _, opener, rest = self.stage.decode(prompt).rpartition("<think>")
            reasoning_ended = self.parser_ends in rest or (self.parser_needs_opener and not opener)
        return self.reasoning_parser and not reasoning_ended

    def after_thought(self, text):
        return text.partition(self.parser_ends)[2]

    async def run(self, seen, blocks):
        """Each step, with the KV parameters on the last."""
        blocks = blocks if blocks and self.connector and self.role != "plain" else {}
        require(seen.sampling["top_k"] >= -1, "top_k must be 0 (disable), or at least 1")
        require(seen.budget is None or self.reasoning_parser, "reasoning_config is not configured")
        require(not (self.speculates and seen.logit_bias), "logit_bias is not supported with speculation")
        self.admit(seen)
        if blocks.get("do_remote_prefill"):
            while self.paused:  # Until it is resumed, prefill keeps the blocks and its own pause waits.
                await self._trainer_acted.wait()
            require(blocks["remote_engine_id"] == self.handshake, "Internal server error", 500)
            require(self.free(blocks) == seen.cache, "KV load failed", 500)
        holds = blocks.get("do_remote_decode")
        async with contextlib.aclosing(self.steps(seen)) as steps:
            async for token, reason in steps:
                yield token, reason, self._hold(seen) if holds and reason in ("stop", "length") else None

    def free(self, blocks):
        return self.stage.held.pop(blocks["remote_request_id"], None)

    def _hold(self, seen):
        if seen.id.startswith("probe-"):
            self.held_probes += 1
        else:
            self.stage.held[seen.id] = seen.cache
        return {
            "do_remote_prefill": True,
            "do_remote_decode": False,
            "remote_block_ids": [[1, 2]],
            "remote_request_id": seen.id,
            "remote_engine_id": self.handshake,
            "remote_host": "127.0.0.1",
            "remote_lease_extension": self.lease_extension,
            "transfer_mode": "pull",
        }


class VllmGrpcStandIn(Core, SmgStandIn, rpc.VllmEngineServicer):
    reasoning_parser = False
    tells_when_grammars_start = True  # older servicers do not
    mm_processor = "inprocess"
    image_limit = 999

    def register(self, server):
        rpc.add_VllmEngineServicer_to_server(self, server)

    def scored(self, token, alternatives):
        """The token itself takes the place of one alternative."""
        own, top = prompt_logprobs_of(token, alternatives)
        return own, [(token, own), *top][:alternatives]

    async def generate(self, request, metadata):
        parameters, prompt = request.sampling_params, request.tokenized.input_ids[:]
        blocks = json.loads(request.kv_transfer_params_json or "{}")
        seen = Seen(
            request.request_id,
            prompt,
            parameters.max_tokens,
            sampling_of(parameters),
            parameters.stop_token_ids[:],
            seed=parameters.seed if parameters.HasField("seed") else None,
            logit_bias=dict(parameters.logit_bias),
            top_logprobs=parameters.logprobs if parameters.HasField("logprobs") else None,
            min_tokens=parameters.min_tokens,
            prompt_logprobs=parameters.prompt_logprobs if parameters.HasField("prompt_logprobs") else None,
            grammar=parameters.structural_tag,
            waits=self.waits(prompt, None),
            images=[file_in(item.url) for item in request.media_refs.items],
            rank=request.data_parallel_rank if request.HasField("data_parallel_rank") else None,
            traceparent=metadata.get("traceparent", ""),
        )
        try:
            if request.HasField("media_refs"):
                require(self.sees and self.mm_processor, "media_refs sent but --mm-processor is off")
                kinds = {item.modality for item in request.media_refs.items}
                require(kinds == {common_pb2.IMAGE}, "unsupported modality")
            async with contextlib.aclosing(self.run(seen, blocks)) as steps:
                async for token, reason, held in steps:
                    yield pb.GenerateResponse(chunk=self.chunk(seen, token))
                    if reason:  # it repeats the last delta
                        complete = pb.GenerateComplete(
                            output_ids=[token],
                            finish_reason=reason,
                            cached_tokens=CACHED_TOKENS,
                            kv_transfer_params_json=held and json.dumps(held),
                        )
                        yield pb.GenerateResponse(complete=complete)
        except Refusal:
            if blocks.get("do_remote_prefill"):
                self.free(blocks)
            raise

    async def Abort(self, request, context):
        self.aborted += request.request_ids
        return pb.AbortResponse()

    async def HealthCheck(self, request, context):
        return pb.HealthCheckResponse(healthy=self.healthy)

    async def GetLoads(self, request, context):
        return pb.GetLoadsResponse(version=self.version, loads=self.loads())

    async def GetModelInfo(self, request, context):
        size = self.stage.tokenizer.get_vocab_size()
        return pb.GetModelInfoResponse(
            served_model_name="stand-in",
            model_path=str(self.stage.folder),
            vocab_size=size,
            max_context_length=CONTEXT,
            supports_vision=self.sees,
        )

    async def GetServerInfo(self, request, context):
        info = pb.GetServerInfoResponse(max_num_seqs=64, data_parallel_size=self.ranks)
        if self.connector and self.role != "plain":
            info.kv_connector, info.kv_role = "NixlConnector", _KV_ROLES[self.role]
        if self.sees:
            info.mm_processor, info.mm_item_limits = self.mm_processor, f"image={self.image_limit},video=1"
        if self.tells_when_grammars_start:
            info.constrained_decoding_start = "after_reasoning" if self.reasoning_parser else "first_token"
        return info


class VllmHttpStandIn(Core, HttpStandIn):
    scale_out = True
    dev_mode = False
    image_limit = 999
    knows_content_parts = True

    def routes(self):
        token_routes = [
            web.post("/inference/v1/generate", self._generate),
            web.post("/inference/v1/abort_requests", answer(self._abort)),
        ]
        trainers_routes = [
            web.get("/is_paused", answer(lambda _: {"is_paused": self.paused})),
            web.get("/weight_info", answer(lambda _: {"weight_version": self.weight_version})),
            web.get("/server_info", answer(self._server_info)),
        ]
        return [
            *(trainers_routes if self.dev_mode else ()),
            web.get("/version", answer(lambda _: {"version": self.version})),
            web.get("/v1/models", answer(self.model_cards)),
            web.get("/load", answer(lambda _: {"server_load": len(self.running)})),
            web.get("/metrics", self._metrics),
            web.post("/detokenize", answer(lambda body: {"prompt": self.stage.decode(body["tokens"])})),
            web.post("/v1/completions", answer(self._complete)),
            *(token_routes if self.scale_out else [web.post("/inference/{route:.*}", answer(self._off))]),
        ]

    def guards(self, path):
        return path.startswith(("/v1", "/inference"))

    def _server_info(self, _):
        connects = self.connector and self.role != "plain"
        return {
            "vllm_config": {"kv_transfer_config": {"kv_connector": "NixlConnector"} if connects else None}
        }

    def _off(self, _):
        raise Refusal(403, "Scale-out endpoints are disabled. Restart vllm serve with --enable-scale-out.")

    async def _metrics(self, request):
        lines = ["# TYPE process_cpu_seconds_total counter", "process_cpu_seconds_total 1.0"]
        lines += ["# HELP vllm:num_requests_running Running.", "# TYPE vllm:num_requests_running gauge"]
        for rank in self.loads():
            queued = rank["num_waiting_reqs"]
            labels = f'engine="{rank["dp_rank"]}",model_name="stand-in"'
            lines += [
                f"vllm:num_requests_running{{{labels}}} {rank['num_running_reqs']:.1f}",
                f"vllm:num_requests_waiting{{{labels}}} {rank['num_waiting_reqs'] + self.transfers:.1f}",
                f'vllm:num_requests_waiting_by_reason{{{labels},reason="capacity"}} {queued}',
                f'vllm:num_requests_waiting_by_reason{{{labels},reason="deferred"}} {self.transfers}',
                f"vllm:kv_cache_usage_perc{{{labels}}} {rank['token_usage']}",
                f'vllm:cache_config_info{{{labels},kv_cache_size_tokens="{KV_TOKENS}"}} 1.0',
            ]
        return web.Response(text="\n".join(lines))

    def _abort(self, body):
        prefix = "generate-tokens-"
        self.aborted += [name.removeprefix(prefix) for name in body["request_ids"] if name.startswith(prefix)]

    def _complete(self, body):
        assert body["max_tokens"] > CONTEXT
        self.free(body["kv_transfer_params"])
        raise Refusal(400, "max_tokens cannot be greater than max_model_len")

    async def _generate(self, request):
        body = await request.json()
        parameters, rank = body["sampling_params"], request.headers.get("X-data-parallel-rank")
        model = body.get("model")
        require(model in (None, "stand-in", *self.adapters), f"The model `{model}` does not exist.", 404)
        parts = [part for part in body.get("content_parts", ()) if part["type"] == "image_url"]
        if parts := parts if self.knows_content_parts else []:
            require(self.sees, "stand-in is not a multimodal model")
            require(len(parts) <= self.image_limit, f"At most {self.image_limit} image(s) may be provided")
        seen = Seen(
            body["request_id"],
            body["token_ids"],
            parameters["max_tokens"],
            {name: parameters[name] for name in SAMPLING},
            parameters["stop_token_ids"],
            seed=parameters.get("seed"),
            logit_bias={int(token): bias for token, bias in parameters.get("logit_bias", {}).items()},
            top_logprobs=parameters.get("logprobs"),
            min_tokens=parameters.get("min_tokens", 0),
            priority=body.get("priority"),
            rank=rank and int(rank),
            cache_salt=body.get("cache_salt"),
            prompt_logprobs=parameters.get("prompt_logprobs"),
            grammar=parameters.get("structured_outputs", {}).get("structural_tag", ""),
            waits=self.waits(body["token_ids"], body.get("reasoning_ended")),
            images=[file_in(part["url"]) for part in parts],
            image_names=[part.get("uuid") for part in parts],
            adapter=model if model in self.adapters else None,
            budget=parameters.get("thinking_token_budget"),
            experts_from=parameters.get("routed_experts_prompt_start", 0),
            traceparent=request.headers.get("traceparent", ""),
        )
        steps = self.run(seen, body.get("kv_transfer_params"))
        usage = {"prompt_tokens": seen.length, "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS}}
        if body.get("stream"):  # a stream never carries KV parameters
            options = body.get("stream_options", {})
            last = usage if options.get("include_usage") else None
            each = {"prompt_tokens": seen.length} if last and options.get("continuous_usage_stats") else None
            return await self.events(request, self._chunks(seen, steps, each, last))
        ids, reasons, held = zip(*[step async for step in steps], strict=True)
        choice = self._choice(seen, ids, reasons[-1], ids)
        whole = {"choices": [choice], "usage": usage, "kv_transfer_params": held[-1]}
        if seen.prompt_logprobs is not None:
            whole["prompt_logprobs"] = [None]
            for token in seen.prompt[1:]:
                own, top = prompt_logprobs_of(token, seen.prompt_logprobs)
                whole["prompt_logprobs"].append({one: {"logprob": v} for one, v in [(token, own), *top]})
        return web.json_response(whole)

    def _choice(self, seen, new, reason, written):
        ids = [token for token in new if token is not None]
        choice = {"token_ids": ids, "finish_reason": reason, "logprobs": self._logprobs(seen, ids)}
        if reason and self.returns_experts:
            tokens = [token for token in (*seen.prompt, *written) if token is not None]
            numpy.save(file := io.BytesIO(), experts_of(tokens)[seen.experts_from :].astype("uint8"))
            choice["routed_experts"] = base64.b64encode(file.getvalue()).decode()
        return choice | {"weight_versions": seen.spans if reason else None}

    def _logprobs(self, seen, ids):
        if seen.top_logprobs is None:
            return None
        content = [
            {"logprob": own, "top_logprobs": [{"token_id": one, "logprob": value} for one, value in top]}
            for own, top in (logprobs_of(token, max(seen.top_logprobs, 1)) for token in ids)
        ]
        return {"content": content}

    async def _chunks(self, seen, steps, running_usage, usage):
        written = []
        async with contextlib.aclosing(steps):
            async for token, reason, _ in steps:
                written.append(token)
                yield {"choices": [self._choice(seen, [token], reason, written)], "usage": running_usage}
        if usage:
            yield {"choices": [], "usage": usage}

"""SGLang: 0.5's scheduler protocol as smg-grpc-servicer 0.14.1 serves it, and 1.0.1's HTTP server."""

import asyncio
import base64
import contextlib
import time

from aiohttp import web
from smg_grpc_proto.generated import sglang_scheduler_pb2 as pb
from smg_grpc_proto.generated import sglang_scheduler_pb2_grpc as rpc

from support.models import CONTEXT
from support.stand_ins.core import (
    CACHED_TOKENS,
    KV_TOKENS,
    KV_USAGE,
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

BOOTSTRAP_PORT = 9123
_KNOWN_PARAMETERS = {
    *SAMPLING,
    *("max_new_tokens", "stop_token_ids", "n", "structural_tag", "ignore_eos", "no_stop_trim"),
    *("logit_bias", "sampling_seed", "custom_params", "min_new_tokens", "stream_interval"),
}


class Scheduler:
    """Neither leg moves until the other is in the room, and decode streams prefill's token too."""

    splits_attention = False
    too_long = "Input length ({} tokens) exceeds the maximum allowed length"
    grammar_backend = "xgrammar"
    transfer_backend = "mooncake"
    reserved = unreserved = 0  # Requests that are still in prefill, with KV memory here or waiting for it.
    hung_since = None

    def loads(self):
        """Decode counts those requests as waiting, and their memory as used."""
        ranks = super().loads()
        ranks[0]["num_waiting_reqs"] += self.reserved + self.unreserved
        ranks[0]["disaggregation"] = {
            "decode_prealloc_queue_reqs": self.unreserved,
            "decode_transfer_queue_reqs": self.reserved,
        }
        return ranks

    async def health_request(self):
        """With nothing running, a health check is a request that waits behind the others."""
        while self.hung_since or (self.unreserved and not self.running):
            await asyncio.sleep(0.01)

    def arguments(self):
        return {
            "served_model_name": "stand-in",
            "model_path": str(self.stage.folder),
            "disaggregation_mode": "null" if self.role == "plain" else self.role,
            "disaggregation_bootstrap_port": BOOTSTRAP_PORT,
            "disaggregation_transfer_backend": self.transfer_backend,
            "grammar_backend": self.grammar_backend,
            "reasoning_parser": "qwen3" if self.reasoning_parser else None,
            "max_running_requests": 64,
            "enable_return_routed_experts": self.returns_experts,
            **self.parallelism(),
        }

    async def schedule(self, seen, host, port, room):
        require(seen.sampling["top_k"] == -1 or seen.sampling["top_k"] >= 1, "top_k must be -1 or at least 1")
        seen.waits = seen.waits and self.reasoning_parser
        seen.room = room
        if self.role == "prefill" and room is not None:
            require(seen.rank in (None, room % self.ranks), "follow_bootstrap_room conflict", 500)
            seen.rank = room % self.ranks
        self.admit(seen)
        if self.role != "plain":
            require(room is not None, "Disaggregated request received without bootstrap room id")
            require((host, port) == ("127.0.0.1", BOOTSTRAP_PORT), "no bootstrap server there", 500)
            await self._meet(seen, room)
        async with contextlib.aclosing(self.steps(seen, 1 if self.role == "prefill" else None)) as steps:
            async for step in steps:
                yield step

    async def _meet(self, seen, room):
        rooms = self.stage.rooms
        rooms[self.role, room].seen = seen
        rooms[self.role, room].kv_layout = self.kv_layout
        rooms[self.role, room].set()
        other = rooms["decode" if self.role == "prefill" else "prefill", room]
        self.waiting += 1
        try:
            await asyncio.wait_for(other.wait(), 30)
        finally:
            self.waiting -= 1
        require(other.kv_layout == self.kv_layout, "KV transfer failed", 500)
        # Prefill samples the first token, and decode feeds it to a grammar of its own.
        same = all(getattr(seen, name) == getattr(other.seen, name) for name in ("cache", "grammar", "waits"))
        require(same, "the two legs are different requests", 500)


class SglangSchedulerStandIn(Scheduler, SmgStandIn, rpc.SglangSchedulerServicer):
    version = "0.5.21"

    def register(self, server):
        rpc.add_SglangSchedulerServicer_to_server(self, server)

    def parallelism(self):
        return {"dp_size": self.ranks, "enable_dp_attention": self.splits_attention}

    async def generate(self, request, metadata):
        require(request.HasField("tokenized"), "Tokenized input must be provided")
        parameters, room = request.sampling_params, request.disaggregated_params
        seen = Seen(
            request.request_id,
            request.tokenized.input_ids[:],
            parameters.max_new_tokens,
            sampling_of(parameters),
            parameters.stop_token_ids[:],
            logit_bias={int(token): bias for token, bias in parameters.logit_bias.items()},
            top_logprobs=request.top_logprobs_num if request.return_logprob else None,
            min_tokens=parameters.min_new_tokens,
            prompt_logprobs=request.top_logprobs_num if request.logprob_start_len == 0 else None,
            grammar=parameters.structural_tag,
            waits=request.require_reasoning,
            traceparent=metadata.get("traceparent", ""),
        )
        number = room.bootstrap_room if request.HasField("disaggregated_params") else None
        async with contextlib.aclosing(
            self.schedule(seen, room.bootstrap_host, room.bootstrap_port, number)
        ) as steps:
            async for token, reason in steps:
                yield pb.GenerateResponse(chunk=self.chunk(seen, token))
                if reason:  # it repeats the last delta
                    complete = {
                        "output_ids": [token],
                        "finish_reason": reason,
                        "cached_tokens": CACHED_TOKENS,
                    }
                    yield pb.GenerateResponse(complete=complete)

    async def Abort(self, request, context):
        self.aborted.append(request.request_id)
        return pb.AbortResponse(success=True)

    async def HealthCheck(self, request, context):
        await self.health_request()
        return pb.HealthCheckResponse(healthy=self.healthy)

    async def GetLoads(self, request, context):
        return pb.GetLoadsResponse(loads=self.loads())

    async def GetModelInfo(self, request, context):
        size = self.stage.tokenizer.get_vocab_size()
        return pb.GetModelInfoResponse(
            vocab_size=size, max_context_length=CONTEXT, max_req_input_len=CONTEXT - 6
        )

    async def GetServerInfo(self, request, context):
        return pb.GetServerInfoResponse(sglang_version=self.version, server_args=self.arguments())


class SglangHttpStandIn(Scheduler, HttpStandIn):
    incremental = False
    language_model_only = False
    version = "1.0.1"
    serves_first = None  # "high" or "low", if it schedules by priority

    def parallelism(self):
        replicas, attention = (1, self.ranks) if self.splits_attention else (self.ranks, 1)
        return {"dp_size": replicas, "attn_dp_size": attention, "enable_dp_attention": False}

    def routes(self):
        about = {
            "version": self.version,
            "max_req_input_len": CONTEXT - 6,
            "language_model_only": self.language_model_only,
            "incremental_streaming_output": self.incremental,
            "enable_priority_scheduling": bool(self.serves_first),
            "schedule_low_priority_values_first": self.serves_first == "low",
        }
        return [
            web.get("/server_info", answer(lambda _: self.arguments() | about)),
            web.get("/model_info", answer(self._model_info)),
            web.get("/ready", self._ready),
            web.get("/ping", self._health),
            web.get("/v1/models", answer(self.model_cards)),
            web.get("/v1/loads", answer(lambda _: {"loads": self._snapshots()})),
            web.get("/metrics", self._metrics),
            web.post("/detokenize", answer(self._detokenize)),
            web.post("/abort_request", answer(lambda body: self.aborted.append(body["rid"]))),
            web.post("/generate", self._generate),
        ]

    def _model_info(self, _):
        return {"has_image_understanding": self.sees, "weight_version": self.weight_version}

    async def _ready(self, request):
        return web.Response(status=200 if self.healthy and not self.paused else 503)

    async def _health(self, request):
        """It is a request like any other, which a pause holds up."""
        while self.paused and request.path == "/health":
            await asyncio.sleep(0.02)
        if request.path == "/health":
            await self.health_request()
        return await super()._health(request)

    def guards(self, path):
        return not path.startswith(("/health", "/metrics"))

    def _snapshots(self):
        used = KV_USAGE * KV_TOKENS
        active = used * len(self.running) / (len(self.running) + self.reserved) if self.reserved else used
        more = {"num_used_tokens": used, "num_active_tokens": active}
        return [rank | more | {"timestamp": self.hung_since or time.time()} for rank in self.loads()]

    async def _metrics(self, request):
        return web.Response(
            text='# TYPE sglang:num_running_reqs gauge\nsglang:num_running_reqs{tp_rank="0"} 0\n'
        )

    def _detokenize(self, body):
        require(max(body["tokens"]) < self.stage.tokenizer.get_vocab_size(), "token id is out of vocabulary")
        return {"text": self.stage.tokenizer.decode(body["tokens"], body.get("skip_special_tokens", True))}

    async def _generate(self, request):
        body = await request.json()
        parameters = body["sampling_params"]
        if unknown := parameters.keys() - _KNOWN_PARAMETERS:
            return web.json_response({"error": f"unknown fields {unknown}"}, status=400)
        require("max_thinking_tokens" not in body, "max_thinking_tokens requires --enable-strict-thinking")
        seen = Seen(
            body["rid"],
            body["input_ids"],
            parameters.get("max_new_tokens", 128),
            {name: parameters[name] for name in SAMPLING},
            parameters["stop_token_ids"],
            seed=parameters.get("sampling_seed"),
            logit_bias={int(token): bias for token, bias in parameters.get("logit_bias", {}).items()},
            top_logprobs=body["top_logprobs_num"] if body.get("return_logprob") else None,
            min_tokens=parameters.get("min_new_tokens", 0),
            priority=body.get("priority"),
            rank=body.get("routed_dp_rank"),
            cache_salt=body.get("cache_salt"),
            prompt_logprobs=body["top_logprobs_num"] if body.get("logprob_start_len") == 0 else None,
            grammar=parameters.get("structural_tag", ""),
            # Without a processor for them, it drops a request's images and answers all the same.
            images=[file_in(url) for url in body.get("image_data", ()) if self.sees],
            adapter=body.get("lora_path"),
            waits=body.get("require_reasoning", False),
            traceparent=request.headers.get("traceparent", ""),
        )
        require(seen.adapter in (None, *self.adapters), "Got LoRA adapter that has never been loaded")
        if seen.max_tokens is None:
            seen.max_tokens = CONTEXT
        else:
            require(seen.length + seen.max_tokens <= CONTEXT, "Requested token count exceeds the context")
        return await self.events(request, self._outputs(seen, body))

    async def _outputs(self, seen, body):
        tokens = list(seen.prompt)
        ids, room = [], (body.get(f"bootstrap_{part}") for part in ("host", "port", "room"))
        try:
            async with contextlib.aclosing(self.schedule(seen, *room)) as steps:
                async for token, reason in steps:
                    if token is not None:  # An abort repeats what was sent last.
                        ids = [token] if self.incremental else [*ids, token]
                        tokens.append(token)
                    about = self._about(seen, ids, reason and {"type": reason})
                    if reason and self.returns_experts and body.get("return_routed_experts"):
                        rows = experts_of(tokens)[body["routed_experts_start_len"] :].astype("int32")
                        about["routed_experts"] = base64.b64encode(rows.tobytes()).decode()
                    yield {"output_ids": ids, "meta_info": about}
        except Refusal as refusal:  # the scheduler's errors are finish reasons
            finish = {"type": "abort", "message": str(refusal), "status_code": refusal.status}
            yield {"output_ids": [], "meta_info": {"finish_reason": finish}}

    def _about(self, seen, ids, finish):
        about = {"finish_reason": finish, "prompt_tokens": seen.length, "cached_tokens": CACHED_TOKENS}
        about |= {
            "completion_tokens": len(seen.versions),
            **({"weight_versions": seen.spans} if finish else {}),
        }
        if seen.top_logprobs is not None:
            entries = {token: logprobs_of(token, seen.top_logprobs) for token in ids}
            about["output_token_logprobs"] = [[entries[token][0], token, None] for token in ids]
            if seen.top_logprobs:
                tops = ([[value, other, None] for other, value in entries[token][1]] for token in ids)
                about["output_top_logprobs"] = list(tops)
        if seen.prompt_logprobs is not None:
            about["input_token_logprobs"], about["input_top_logprobs"] = (
                [[None, seen.prompt[0], None]],
                [None],
            )
            for token in seen.prompt[1:]:
                own, top = prompt_logprobs_of(token, seen.prompt_logprobs)
                about["input_token_logprobs"].append([own, token, None])
                about["input_top_logprobs"].append([[value, other, None] for other, value in top])
        return about

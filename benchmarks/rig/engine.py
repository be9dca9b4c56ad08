"""A scripted engine on SGLang's gRPC scheduler protocol, which both gateways speak.

A prefill and a decode request meet in their bootstrap room, and decode then writes every token.
As SGLang does, it sends them at the request's `stream_interval`, or only at the end if asked not to stream.
"""

import asyncio
import collections
import json
import time
from dataclasses import dataclass, replace

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from smg_grpc_proto.generated import sglang_scheduler_pb2 as pb
from smg_grpc_proto.generated import sglang_scheduler_pb2_grpc as rpc
from tokenizers import Tokenizer

from support.models import CONTEXT


@dataclass
class Script:
    ids: list[int]
    step: float = 0.0  # seconds a token; zero sends them all at once
    tokens_a_step: int = 1


class Stage:
    """What the engines of one deployment share."""

    def __init__(self, folder, family):
        self.family, self.config = family, json.loads((folder / "config.json").read_text())
        self.folder, self.tokenizer = folder, Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.script = None
        self.script_for_long_prompts = None  # from 50,000 tokens
        self.script_for_short_limits = None  # up to a max_tokens of 1,000, which cuts it
        self.prompt_tokens = 0  # of the latest request
        self.rooms = collections.defaultdict(lambda: asyncio.Barrier(2))

    def encode(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False).ids


def _add_logprobs(chunk, alternatives):
    for token in chunk.token_ids:
        others = range(first := max(token - alternatives, 0), first + alternatives)
        chunk.output_logprobs.token_ids.append(token)
        chunk.output_logprobs.token_logprobs.append(-0.3)
        chunk.output_logprobs.top_logprobs.add(values=[-2.7] * alternatives, token_ids=others)


class Engine(rpc.SglangSchedulerServicer):
    def __init__(self, stage, role):
        self.stage, self.role, self.running = stage, role, 0

    async def start(self):
        self.server = grpc.aio.server(options=[("grpc.max_receive_message_length", -1)])
        rpc.add_SglangSchedulerServicer_to_server(self, self.server)
        status = health.aio.HealthServicer()
        await status.set("sglang.grpc.scheduler.SglangScheduler", health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(status, self.server)
        self.port = self.server.add_insecure_port("127.0.0.1:0")
        await self.server.start()
        return self

    async def Generate(self, request, context):
        stage, room = self.stage, request.disaggregated_params.bootstrap_room
        stage.prompt_tokens = length = len(request.tokenized.input_ids)
        script = (length >= 50_000 and stage.script_for_long_prompts) or stage.script
        if stage.script_for_short_limits and (limit := request.sampling_params.max_new_tokens) <= 1000:
            script = replace(stage.script_for_short_limits, ids=stage.script_for_short_limits.ids[:limit])
        await stage.rooms[room].wait()
        stage.rooms.pop(room, None)
        ids = script.ids if self.role == "decode" else script.ids[:1]
        size = script.tokens_a_step if script.step else len(ids)
        interval = request.sampling_params.stream_interval or 1
        self.running += 1
        try:
            sent = 0
            for end in range(size, len(ids) + size, size):
                if request.stream and (not sent or end - sent >= interval or end >= len(ids)):
                    chunk = pb.GenerateStreamChunk(
                        token_ids=ids[sent:end], completion_tokens=end, prompt_tokens=length
                    )
                    if request.return_logprob:
                        _add_logprobs(chunk, request.top_logprobs_num)
                    yield pb.GenerateResponse(request_id=request.request_id, chunk=chunk)
                    sent = end
                if script.step:  # all streams move in the same step, as in a batching engine
                    await asyncio.sleep(script.step - time.monotonic() % script.step)
            ending = {"finish_reason": "stop", "matched_token_id": ids[-1]}
            done = pb.GenerateComplete(
                output_ids=ids,
                completion_tokens=len(ids),
                prompt_tokens=length,
                **(ending if self.role == "decode" else {"finish_reason": "length"}),
            )
            yield pb.GenerateResponse(request_id=request.request_id, complete=done)
        finally:
            self.running -= 1

    async def Abort(self, request, context):
        return pb.AbortResponse(success=True)

    async def HealthCheck(self, request, context):
        return pb.HealthCheckResponse(healthy=True)

    async def GetLoads(self, request, context):
        load = pb.SchedulerLoad(num_running_reqs=self.running, max_running_requests=4096)
        return pb.GetLoadsResponse(dp_rank_count=1, loads=[load])

    async def GetModelInfo(self, request, context):
        return pb.GetModelInfoResponse(
            model_path=str(self.stage.folder),
            tokenizer_path=str(self.stage.folder),
            served_model_name=self.stage.family.served_as,
            model_type=self.stage.config["model_type"],
            is_generation=True,
            max_context_length=CONTEXT,
            max_req_input_len=CONTEXT - 1,
            vocab_size=self.stage.tokenizer.get_vocab_size(),
            eos_token_ids=self.stage.config["eos_token_id"],
        )

    async def GetServerInfo(self, request, context):
        info = pb.GetServerInfoResponse(sglang_version="0.5.21", server_type="grpc")
        info.server_args.update(
            {
                "model_path": str(self.stage.folder),
                "served_model_name": self.stage.family.served_as,
                "host": "127.0.0.1",
                "disaggregation_mode": self.role,
                "disaggregation_bootstrap_port": 8998,
                "dp_size": 1,
                "tp_size": 1,
                "max_running_requests": 4096,
                "grammar_backend": "xgrammar",
                "engine_reasoning_parser": self.stage.family.parsers[0],
                "constrained_decoding_start": "after_reasoning",
            }
        )
        return info

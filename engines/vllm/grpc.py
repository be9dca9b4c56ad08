"""vLLM over gRPC (`vllm serve --grpc`), which has no field to make a grammar bind at once."""

import json
import logging
from typing import Any

from smg_grpc_proto.generated import common_pb2
from smg_grpc_proto.generated import vllm_engine_pb2 as pb
from smg_grpc_proto.generated import vllm_engine_pb2_grpc as rpc

from thinkrelay.engines import smg, vocabulary
from thinkrelay.engines.protocol import Emit, Ending, Task
from thinkrelay.engines.remote import (
    Target,
    data_url,
    discard,
    engine_load,
    headers_of,
    measuring,
    one_token,
    pinnable_ranks,
    probe,
    probing,
)
from thinkrelay.engines.transport.errors import mismatch, reported
from thinkrelay.engines.transport.grpc import GrpcTransport
from thinkrelay.engines.transport.prompt_ids import with_prompt
from thinkrelay.engines.vllm.engine import (
    HOLD_BLOCKS,
    KV_PROTOCOL,
    KV_ROLES,
    NAME,
    KvParameters,
    Vllm,
    sampling_parameters,
)
from thinkrelay.proto import relay_pb2 as wire

log = logging.getLogger(__name__)

_MOST_LOGPROBS = 20  # the default of --max-logprobs
_USE_HTTP = "start it with --enable-scale-out and give --engine-url http://HOST:PORT"
_OTHER_PROTOCOL = (
    "this port does not serve the protocol of `vllm serve --grpc`, and that of vLLM's Rust front end "
    f"(--grpc-port) is not supported: start vLLM with --grpc, or {_USE_HTTP}"
)
_ALWAYS_DEFERS = (
    "over gRPC, a vLLM with a reasoning parser holds a grammar back until that parser sees a thought end, "
    "and cannot be told otherwise: drop --reasoning-parser, or add "
    f"""--structured-outputs-config '{{"enable_in_reasoning": true}}', or {_USE_HTTP}"""
)


class VllmGrpc(Vllm):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        service = pb.DESCRIPTOR.services_by_name["VllmEngine"]
        self._grpc = GrpcTransport(NAME, target.url, service, _OTHER_PROTOCOL)
        self._stub = rpc.VllmEngineStub(self._grpc.channel)
        self._word, self._ranks = 0, 1
        # The openers after which a grammar was seen to bind at once; None if the server vouches for all.
        self._proved: set[tuple[int, ...]] | None = None

    async def describe(self) -> wire.Capabilities:
        server = await self._grpc.ask(self._stub.GetServerInfo, pb.GetServerInfoRequest())
        model = await self._grpc.ask(self._stub.GetModelInfo, pb.GetModelInfoRequest())
        loads = await self._grpc.ask(self._stub.GetLoads, pb.GetLoadsRequest())
        if self._target.role in KV_ROLES and server.kv_role not in (KV_ROLES[self._target.role], "kv_both"):
            raise self._needs_connector()
        if server.constrained_decoding_start == "after_reasoning":
            raise mismatch(_ALWAYS_DEFERS)
        await smg.check_vocabulary(self._stub, self._target.model_folder, model.vocab_size)
        self._proved = None if server.constrained_decoding_start == "first_token" else {()}
        self._word = word = (await vocabulary.take_sample(self._target.model_folder)).words[0]
        async with probing(NAME):
            await self._require_binding([word], _ALWAYS_DEFERS)  # older servers do not say
            await self._check_connector(word)
            limits = await self._limits(word)
            self._ranks = await pinnable_ranks(self, server.data_parallel_size, word)
        return wire.Capabilities(
            engine=f"vllm {loads.version} (gRPC)",
            kv_protocol=KV_PROTOCOL,
            model=model.served_model_name,
            checkpoint=model.model_path,
            context_length=model.max_context_length,
            max_running=server.max_num_seqs * _ranks(server, loads),
            renews_lease=self._renews_lease,
            decodes_alone=True,
            limits=limits,
            features=[
                wire.FEATURE_MIN_TOKENS,
                wire.FEATURE_PROMPT_LOGPROBS,
                *([wire.FEATURE_IMAGES] if _sees(server, model) else ()),
            ],
        )

    async def load(self) -> wire.EngineLoad:
        health = await self._grpc.ask(self._stub.HealthCheck, pb.HealthCheckRequest(), None)
        if not health.healthy:
            raise reported(NAME, wire.OUTCOME_CRASHED, health.message)
        loads = (await self._grpc.ask(self._stub.GetLoads, pb.GetLoadsRequest(), None)).loads
        return engine_load(
            (rank.num_running_reqs for rank in loads),
            (rank.num_waiting_reqs for rank in loads),
            [rank.token_usage for rank in loads],
            self._ranks,
            loads[0].max_total_num_tokens if loads else 0,
        )

    async def close(self) -> None:
        await self._grpc.close()

    async def _hold(self, task: Task) -> tuple[Ending, KvParameters | None]:
        complete = await self._submit(task, HOLD_BLOCKS, discard)
        blocks = json.loads(complete.kv_transfer_params_json or "null")
        return smg.ending_of(NAME, task, complete), blocks

    async def _run(self, task: Task, blocks: KvParameters | None, emit: Emit) -> Ending:
        if task.grammar:
            await self._check_binding(tuple(task.thought_opener))
        complete = await self._submit(task, blocks, emit)
        return smg.ending_of(NAME, task, complete)

    async def _check_binding(self, opener: tuple[int, ...]) -> None:
        """Some parsers hold a grammar back only after an opener, which the shim first learns from a job."""
        if (proved := self._proved) is not None and opener not in proved:
            async with probing(NAME):
                await self._require_binding([*opener, self._word], _ALWAYS_DEFERS)
            proved.add(opener)

    async def _send_invalid(self, blocks: KvParameters) -> None:
        await self._submit(probe([0], one_token(temperature=-1)), blocks, discard)

    async def _submit(self, task: Task, blocks: KvParameters | None, emit: Emit) -> Any:
        sampling, scored = task.sampling, task.prompt_logprobs
        request = pb.GenerateRequest(
            request_id=task.id,
            sampling_params=pb.SamplingParams(
                **sampling_parameters(sampling),
                # The field has 32 bits. A folded seed repeats as well as a whole one.
                seed=sampling.seed % 2**31 if sampling.HasField("seed") else None,
                logit_bias=dict(sampling.logit_bias),
                structural_tag=task.grammar or None,
                # The server counts a prompt's own token among its alternatives, so it is asked for one more.
                prompt_logprobs=scored and min(scored + 1, _MOST_LOGPROBS),
            ),
            kv_transfer_params_json=json.dumps(blocks) if blocks else None,
            stream=True,
            data_parallel_rank=task.rank,
        )
        for image in task.images:
            request.media_refs.items.add(modality=common_pb2.IMAGE, url=data_url(image))
        return await self._grpc.generate(
            with_prompt(request, "tokenized", "input_ids", task.prompt),
            headers_of(task),
            measuring(
                task,
                smg.reader(task, emit),
                lambda one: one.chunk.prompt_tokens or one.complete.prompt_tokens,
            ),
            lambda: self._grpc.ask(self._stub.Abort, pb.AbortRequest(request_ids=[task.id])),
        )


def _sees(server: Any, model: Any) -> bool:
    if model.supports_vision and not server.mm_processor:
        log.warning("this worker takes no images until vLLM is started with --mm-processor inprocess")
    return bool(
        model.supports_vision and server.mm_processor
    ) and "image=0" not in server.mm_item_limits.split(",")


def _ranks(server: Any, loads: Any) -> int:
    """The loads list the ranks behind this port, which may be only some. With statistics off, only one."""
    return len(loads.loads) if any(rank.dp_rank for rank in loads.loads) else server.data_parallel_size or 1

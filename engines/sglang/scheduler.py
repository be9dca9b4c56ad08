"""SGLang 0.5 over its gRPC scheduler protocol (`--grpc-mode`)."""

from typing import Any

import grpc
from google.protobuf.json_format import MessageToDict
from smg_grpc_proto.generated import sglang_scheduler_pb2 as pb
from smg_grpc_proto.generated import sglang_scheduler_pb2_grpc as rpc

from thinkrelay.engines import smg
from thinkrelay.engines.protocol import Emit, Ending, Task
from thinkrelay.engines.remote import Target, headers_of
from thinkrelay.engines.sglang import loads
from thinkrelay.engines.sglang.engine import NAME, Sglang, request_fields, sampling_parameters
from thinkrelay.engines.transport.errors import cannot_carry, reported
from thinkrelay.engines.transport.grpc import GrpcTransport
from thinkrelay.engines.transport.prompt_ids import with_prompt
from thinkrelay.proto import relay_pb2 as wire

_OTHER_PROTOCOL = (
    "this port does not serve SGLang 0.5's scheduler protocol (--grpc-mode), and SGLang 1.0's own gRPC "
    "(--grpc-port) is not supported: give --engine-url http://HOST:PORT with the engine's --port"
)
_GRAMMAR_FAILED = grpc.StatusCode.FAILED_PRECONDITION  # `Generate` gives it for nothing else


class SglangScheduler(Sglang):
    _ROOMS = 2**31

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        service = pb.DESCRIPTOR.services_by_name["SglangScheduler"]
        self._grpc = GrpcTransport(NAME, target.url, service, _OTHER_PROTOCOL, [_GRAMMAR_FAILED])
        self._stub = rpc.SglangSchedulerStub(self._grpc.channel)

    async def describe(self) -> wire.Capabilities:
        server = await self._grpc.ask(self._stub.GetServerInfo, pb.GetServerInfoRequest())
        model = await self._grpc.ask(self._stub.GetModelInfo, pb.GetModelInfoRequest())
        capabilities = self._adopt(MessageToDict(server.server_args))
        await smg.check_vocabulary(self._stub, self._target.model_folder, model.vocab_size)
        await self._check_xgrammar(server.sglang_version)
        capabilities.engine = f"sglang {server.sglang_version} (gRPC scheduler)"
        capabilities.context_length = model.max_req_input_len
        return capabilities

    async def load(self) -> wire.EngineLoad:
        snapshots = await loads.once_alive(self._snapshots, self._check_health)
        self._ranks = len(snapshots) or 1
        # The servicer drops a request's rank, so only a room can name one.
        return loads.load_from(snapshots, self._ranks if self._room_picks_rank else 1)

    async def close(self) -> None:
        await self._grpc.close()

    async def _snapshots(self) -> list[loads.Snapshot]:
        answer = await self._grpc.ask(self._stub.GetLoads, pb.GetLoadsRequest(include=loads.SECTIONS), None)
        fields = MessageToDict(
            answer, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
        )
        return list(fields["loads"])

    async def _check_health(self) -> None:
        health = await self._grpc.ask(self._stub.HealthCheck, pb.HealthCheckRequest(), None)
        if not health.healthy:
            raise reported(NAME, wire.OUTCOME_REFUSED, health.message)

    def _request(self, task: Task, room: dict[str, Any] | None) -> Any:
        if task.sampling.HasField("seed") and task.sampling.temperature > 0:
            raise cannot_carry("seed", "SGLang's gRPC scheduler protocol")
        return pb.GenerateRequest(
            request_id=task.id,
            sampling_params=sampling_parameters(task),
            disaggregated_params=room,
            **request_fields(task),
        )

    async def _run(self, task: Task, request: Any, emit: Emit) -> Ending:
        complete = await self._grpc.generate(
            with_prompt(request, "tokenized", "input_ids", task.prompt),
            headers_of(task),
            smg.reader(task, emit),
            lambda: self._grpc.ask(self._stub.Abort, pb.AbortRequest(request_id=task.id)),
        )
        return smg.ending_of(NAME, task, complete)

"""SGLang 0.5 over its gRPC scheduler protocol (`--grpc-mode`)."""

import asyncio
import contextlib
import json
import secrets
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

import grpc
from google.protobuf.json_format import MessageToDict
from smg_grpc_proto.generated import sglang_scheduler_pb2 as pb
from smg_grpc_proto.generated import sglang_scheduler_pb2_grpc as rpc

from thinkrelay.engines.protocol import Emit, Ending, EngineError, Prefilled, Task
from thinkrelay.proto import relay_pb2 as wire

_MODES = {wire.ROLE_PREFILL: "prefill", wire.ROLE_DECODE: "decode", wire.ROLE_PLAIN: "null"}
_OUTCOMES = {
    grpc.StatusCode.INVALID_ARGUMENT: wire.OUTCOME_REJECTED,
    grpc.StatusCode.RESOURCE_EXHAUSTED: wire.OUTCOME_REFUSED,
    grpc.StatusCode.UNAVAILABLE: wire.OUTCOME_CRASHED,
    grpc.StatusCode.CANCELLED: wire.OUTCOME_CRASHED,
}
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 800),
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
]


class SglangScheduler:
    def __init__(self, url: str, role: wire.Role, advertise_host: str) -> None:
        self._role, self._advertise_host = role, advertise_host
        self._channel = grpc.aio.insecure_channel(urlsplit(url).netloc, _CHANNEL_OPTIONS)
        self._stub = rpc.SglangSchedulerStub(self._channel)
        self._bootstrap_port = 0
        self._aborts: set[asyncio.Task[None]] = set()

    async def describe(self) -> wire.Capabilities:
        with _translated_errors():
            server = await self._stub.GetServerInfo(pb.GetServerInfoRequest(), timeout=5)
            model = await self._stub.GetModelInfo(pb.GetModelInfoRequest(), timeout=5)
        arguments = MessageToDict(server.server_args)
        mode, wanted = arguments.get("disaggregation_mode") or "null", _MODES[self._role]
        if mode != wanted:
            remedy = f"this shim needs SGLang started with --disaggregation-mode {wanted}, not {mode}"
            raise EngineError(wire.OUTCOME_MISMATCH, remedy)
        self._bootstrap_port = int(arguments.get("disaggregation_bootstrap_port") or 8998)
        return wire.Capabilities(
            engine=f"sglang {server.sglang_version} (gRPC scheduler)",
            kv_protocol="sglang",
            model=model.served_model_name,
            context_length=model.max_req_input_len,
            max_running=int(arguments.get("max_running_requests") or 0),
            defers_grammar=bool(
                arguments.get("engine_reasoning_parser") or arguments.get("reasoning_parser")
            ),
        )

    async def load(self) -> int:
        with _translated_errors():
            answer = await self._stub.GetLoads(pb.GetLoadsRequest(include=["core"]))
        return sum(rank.num_running_reqs + rank.num_waiting_reqs for rank in answer.loads)

    async def prefill(self, task: Task, ready: Callable[[Prefilled], None]) -> Ending:
        room = {
            "bootstrap_host": self._advertise_host,
            "bootstrap_port": self._bootstrap_port,
            "bootstrap_room": secrets.randbits(31),
        }
        request = _request(task, room)
        # The engine waits for decode to join the room, so the record has to leave first.
        ready(Prefilled(json.dumps(room).encode()))
        return await self._run(request, lambda ids, logprobs: None)

    async def generate(self, task: Task, prefilled: Prefilled | None, emit: Emit) -> Ending:
        return await self._run(_request(task, prefilled and json.loads(prefilled.kv_parameters)), emit)

    async def release(self, prefilled: Prefilled) -> None:
        """Aborting the prefill leg has already freed the room."""

    async def close(self) -> None:
        await asyncio.gather(*self._aborts)
        await self._channel.close()

    async def _run(self, request: Any, emit: Emit) -> Ending:
        call = self._stub.Generate(request)
        try:
            with _translated_errors():
                while (response := await call.read()) is not grpc.aio.EOF:
                    if response.HasField("complete"):  # it repeats tokens, so only its metadata counts
                        return _ending(response.complete)
                    chunk = response.chunk
                    emit(
                        chunk.token_ids[:], _logprobs(chunk.output_logprobs) if request.return_logprob else ()
                    )
            raise EngineError(wire.OUTCOME_FAILED, "SGLang ended the stream without a finish reason")
        except asyncio.CancelledError:
            call.cancel()
            abort = asyncio.create_task(self._abort(request.request_id))
            self._aborts.add(abort)
            abort.add_done_callback(self._aborts.discard)
            raise

    async def _abort(self, request_id: str) -> None:
        with contextlib.suppress(grpc.aio.AioRpcError):
            await self._stub.Abort(pb.AbortRequest(request_id=request_id), timeout=2)


@contextlib.contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        yield
    except grpc.aio.AioRpcError as error:
        outcome = _OUTCOMES.get(error.code(), wire.OUTCOME_FAILED)
        raise EngineError(outcome, f"SGLang: {error.details()}") from None


def _request(task: Task, room: dict[str, Any] | None) -> Any:
    sampling = task.sampling
    if sampling.HasField("seed") and sampling.temperature > 0:
        raise EngineError(wire.OUTCOME_REJECTED, "seed: SGLang's gRPC scheduler protocol cannot carry one")
    parameters = pb.SamplingParams(
        temperature=sampling.temperature,
        top_p=sampling.top_p,
        top_k=sampling.top_k or -1,
        min_p=sampling.min_p,
        frequency_penalty=sampling.frequency_penalty,
        presence_penalty=sampling.presence_penalty,
        repetition_penalty=sampling.repetition_penalty,
        max_new_tokens=sampling.max_tokens,
        stop_token_ids=sampling.stop_token_ids,
        ignore_eos=sampling.ignore_eos,
        no_stop_trim=True,
        n=1,
        logit_bias={str(token): bias for token, bias in sampling.logit_bias.items()},
        structural_tag=task.grammar or None,
    )
    if task.thinking_budget is not None:
        parameters.custom_params["thinking_budget"] = task.thinking_budget
    return pb.GenerateRequest(
        request_id=task.id,
        tokenized=pb.TokenizedInput(input_ids=task.prompt),
        sampling_params=parameters,
        disaggregated_params=room,
        require_reasoning=task.require_reasoning,
        return_logprob=sampling.HasField("top_logprobs"),
        top_logprobs_num=sampling.top_logprobs,
        logprob_start_len=-1,
        stream=True,
    )


def _logprobs(output: Any) -> list[wire.TokenLogprob]:
    entries = [wire.TokenLogprob(logprob=logprob) for logprob in output.token_logprobs]
    for entry, top in zip(entries, output.top_logprobs, strict=False):
        entry.top_tokens.extend(top.token_ids)
        entry.top_logprobs.extend(top.values)
    return entries


def _ending(complete: Any) -> Ending:
    if complete.finish_reason not in ("stop", "length"):
        raise EngineError(wire.OUTCOME_FAILED, f"SGLang ended the request: {complete.finish_reason}")
    return Ending(cut=complete.finish_reason == "length", cached_tokens=complete.cached_tokens)

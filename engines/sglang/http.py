"""SGLang 1.0 over its native HTTP route, `/generate`."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from thinkrelay.engines import vocabulary
from thinkrelay.engines.protocol import Emit, Ending, EngineError, Prefilled, Task
from thinkrelay.engines.remote import (
    METRICS_SECONDS,
    Target,
    data_url,
    ending,
    headers_of,
    logprob_entry,
    measuring,
)
from thinkrelay.engines.sglang import loads
from thinkrelay.engines.sglang.engine import NAME, Sglang, request_fields, sampling_parameters
from thinkrelay.engines.sglang.spelled_tokens import defuse
from thinkrelay.engines.transport.errors import outcome_of_status, reported
from thinkrelay.engines.transport.http import HttpTransport
from thinkrelay.proto import relay_pb2 as wire

log = logging.getLogger(__name__)

_WRONG_PORT = "point --engine-url at the --port of `sglang serve`"


class _Cut(Exception):
    """The answer has reached a token limit that the engine was not told."""


class SglangHttp(Sglang):
    _ROOMS = 2**63

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._http = HttpTransport(NAME, target.url, _WRONG_PORT, target.key)
        self._cumulative, self._paused = True, False
        self._priority_sign = 0  # zero: the engine does not schedule by priority

    async def describe(self) -> wire.Capabilities:
        server = await self._http.ask("/server_info", timeout=30)  # it waits for the scheduler's next step
        capabilities = self._adopt(server)
        sample = await vocabulary.take_sample(self._target.model_folder)
        await sample.check(self._decode)
        self._cumulative = not server.get("incremental_streaming_output")
        if self._cumulative:
            log.warning("SGLang resends the whole answer at each step: add --incremental-streaming-output")
        await self._check_xgrammar(str(server.get("version")))
        capabilities.engine = f"sglang {server.get('version')} (HTTP)"
        capabilities.context_length = server.get("max_req_input_len") or 0
        capabilities.features.append(wire.FEATURE_CACHE_SALT)
        model = await self._http.ask_if_served("/model_info")
        if model.get("has_image_understanding") and not server.get("language_model_only"):
            capabilities.features.append(wire.FEATURE_IMAGES)
        # Decode never learns where prefill's tokens went.
        if server.get("enable_return_routed_experts") and self._target.role == wire.ROLE_PLAIN:
            capabilities.features.append(wire.FEATURE_ROUTED_EXPERTS)
        self._priority_sign = 0
        if server.get("enable_priority_scheduling"):
            self._priority_sign = 1 if server.get("schedule_low_priority_values_first") else -1
            capabilities.features.append(wire.FEATURE_PRIORITY)
        return capabilities

    async def load(self) -> wire.EngineLoad:
        snapshots = await loads.once_alive(self._snapshots, lambda: self._http.ask("/health", timeout=None))
        self._ranks = len(snapshots) or 1
        return loads.load_from(snapshots, self._ranks)

    async def metrics(self) -> bytes:
        return await self._http.read("/metrics", timeout=METRICS_SECONDS)

    async def prefill(self, task: Task, ready: Callable[[Prefilled], None]) -> Ending:
        return await super().prefill(await self._defused(task), ready)

    async def generate(self, task: Task, prefilled: Prefilled | None, emit: Emit) -> Ending:
        return await super().generate(await self._defused(task), prefilled, emit)

    async def adapters(self) -> list[str]:
        cards = (await self._http.ask_if_served("/v1/models", timeout=None)).get("data", ())
        return [card["id"] for card in cards if card.get("parent")]

    async def paused(self) -> bool:
        """It is paused if it is healthy but not ready."""
        if not await self._declines("/ready"):
            self._paused = False
        elif not await self._declines("/ping"):
            self._paused = True
        elif self._paused:  # A health check that the pause held up has marked it unhealthy, until one passes.
            self._paused = await self._declines("/health")
        return self._paused

    async def weight_version(self) -> str:
        return str((await self._http.ask_if_served("/model_info", timeout=None)).get("weight_version") or "")

    async def close(self) -> None:
        await self._http.close()

    async def _declines(self, path: str) -> bool:
        """Whether the route answers 503, or the server is down. A route that it lacks declines nothing."""
        try:
            await self._http.read(path)
        except EngineError as error:
            return error.outcome == wire.OUTCOME_REFUSED
        return False

    async def _snapshots(self) -> list[loads.Snapshot]:
        """These are read from shared memory, so they come even if a scheduler hangs."""
        sections = ",".join(loads.SECTIONS)
        return list((await self._http.ask(f"/v1/loads?include={sections}", timeout=None))["loads"])

    async def _defused(self, task: Task) -> Task:
        if not task.images:
            return task
        return replace(task, prompt=await asyncio.to_thread(defuse, self._target.model_folder, task.prompt))

    async def _decode(self, ids: list[int]) -> str:
        return str(
            (await self._http.ask("/detokenize", {"tokens": ids, "skip_special_tokens": False}))["text"]
        )

    def _request(self, task: Task, room: dict[str, Any] | None) -> Any:
        parameters = {name: value for name, value in sampling_parameters(task).items() if value is not None}
        if task.sampling.HasField("seed"):
            parameters["sampling_seed"] = task.sampling.seed
        body: dict[str, Any] = {"rid": task.id, "input_ids": list(task.prompt), "sampling_params": parameters}
        # Zero is sent too, since a request without a priority would come last of all.
        if self._priority_sign:
            body["priority"] = self._priority_sign * task.priority
        if task.rank is not None:
            body["routed_dp_rank"] = task.rank
        if task.cache_salt:
            body["cache_salt"] = task.cache_salt
        if task.adapter:
            body["lora_path"] = task.adapter
        if task.experts_form == wire.EXPERTS_FORM_INT32:
            body |= {"return_routed_experts": True, "routed_experts_start_len": task.experts_from}
        if task.images:
            body["image_data"] = [data_url(image) for image in task.images]
            # SGLang rejects a limit for which the images leave no room, and only it knows their length.
            parameters["max_new_tokens"] = None
        return body | request_fields(task) | (room or {})

    async def _run(self, task: Task, request: Any, emit: Emit) -> Ending:
        cumulative, wants_logprobs, seen = self._cumulative, request["return_logprob"], 0
        room = task.sampling.max_tokens

        def take(event: Any) -> Ending | None:
            nonlocal seen, room
            about = event["meta_info"]
            finish = about["finish_reason"]
            if finish and finish["type"] == "abort":
                if status := finish.get("status_code"):  # The scheduler's errors are aborts too.
                    raise reported(NAME, outcome_of_status(status), finish.get("message"))
                if about.get("completion_tokens", 0) <= task.sampling.max_tokens - room:
                    # It has no new token, and may repeat the last one.
                    return _ending(about, ())
            ids = event["output_ids"][seen:]
            logprobs = _logprobs(about, "output", seen) if wants_logprobs else []
            if task.images and (len(ids) > room or (len(ids) == room and not finish)):
                emit(ids[:room], logprobs[:room])
                raise _Cut(about.get("cached_tokens"))
            emit(ids, logprobs)
            room -= len(ids)
            if cumulative:
                seen += len(ids)
            if not finish:
                return None
            return _ending(about, () if task.prompt_logprobs is None else _logprobs(about, "input", 1))

        try:
            return await self._http.stream(
                "/generate",
                request,
                headers_of(task),
                measuring(task, take, lambda event: event["meta_info"].get("prompt_tokens")),
                lambda: self._http.ask("/abort_request", {"rid": task.id}),
            )
        except _Cut as cut:
            return ending(NAME, "length", cut.args[0])


def _ending(about: Any, scores: Sequence[wire.TokenLogprob]) -> Ending:
    reason, cached = about["finish_reason"]["type"], about.get("cached_tokens")
    return ending(NAME, reason, cached, scores, about.get("weight_versions"), about.get("routed_experts"))


def _logprobs(about: Any, side: str, start: int) -> list[wire.TokenLogprob]:
    """SGLang gives each as a triple of logprob, id and text."""
    sampled, tops = about[f"{side}_token_logprobs"][start:], (about.get(f"{side}_top_logprobs") or ())[start:]
    return [
        logprob_entry(logprob, ((token, value) for value, token, _ in (tops and tops[index]) or ()))
        for index, (logprob, _, _) in enumerate(sampled)
    ]

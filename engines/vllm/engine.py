"""vLLM's hand-off, whatever the transport: prefill holds its blocks, and decode pulls them over NIXL.

vLLM is never asked to defer a grammar. Its reasoning parser would decide where the
thought ends, and no probe can show that it agrees with the format on every output.
"""

import json
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from thinkrelay.engines.protocol import Emit, Ending, Engine, EngineError, Prefilled, Task
from thinkrelay.engines.remote import (
    Target,
    check_xgrammar,
    common_sampling,
    one_token,
    probe,
    probing,
    try_out,
)
from thinkrelay.engines.transport.errors import mismatch, rejection
from thinkrelay.proto import relay_pb2 as wire

NAME = "vLLM"
KV_PROTOCOL = "vllm/nixl"
KV_ROLES = {wire.ROLE_PREFILL: "kv_producer", wire.ROLE_DECODE: "kv_consumer"}
HOLD_BLOCKS = {"do_remote_decode": True, "do_remote_prefill": False}
_XGRAMMAR_BACKEND = ", a tokenizer, and the structured outputs backend left at auto or set to xgrammar"
_BRACKET_TAG = json.dumps({"type": "structural_tag", "format": {"type": "const_string", "value": "["}})
_LOGIT_BIASES = 1024  # One more kills the engine, whose front end does not check.

KvParameters = dict[str, Any]


class Vllm(Engine):
    def __init__(self, target: Target) -> None:
        self._target = target
        self._renews_lease = False

    async def prefill(self, task: Task, ready: Callable[[Prefilled], None]) -> Ending:
        # Decode samples the first token again, so this one is thrown away and needs no grammar.
        bare = replace(task, sampling=one_token(), grammar="")
        ending, blocks = await self._hold(bare)
        if not blocks:
            raise EngineError(wire.OUTCOME_FAILED, "vLLM ended a prefill without KV parameters")
        version = ending.weight_versions[-1].version if ending.weight_versions else ""
        lease = self._target.lease_seconds
        ready(Prefilled(json.dumps(blocks).encode(), lease_seconds=lease, weight_version=version))
        return replace(ending, cut=False)

    async def generate(self, task: Task, prefilled: Prefilled | None, emit: Emit) -> Ending:
        return await self._run(task, json.loads(prefilled.kv_parameters) if prefilled else None, emit)

    async def release(self, prefilled: Prefilled) -> None:
        """vLLM has no call for this, but a decode engine frees the blocks of a request that it rejects."""
        if self._target.role == wire.ROLE_DECODE:
            async with probing(NAME):
                await rejection(self._send_invalid(json.loads(prefilled.kv_parameters)))

    @abstractmethod
    async def _hold(self, task: Task) -> tuple[Ending, KvParameters | None]: ...

    @abstractmethod
    async def _run(self, task: Task, blocks: KvParameters | None, emit: Emit) -> Ending: ...

    @abstractmethod
    async def _send_invalid(self, blocks: KvParameters) -> None: ...

    async def _require_binding(self, prompt: Sequence[int], remedy: str) -> None:
        """Two grammars that begin differently lead to the same token only if neither binds."""
        under_brace = await check_xgrammar(self, prompt, _XGRAMMAR_BACKEND)
        if under_brace == await try_out(self, prompt, grammar=_BRACKET_TAG):
            raise mismatch(remedy)

    async def _limits(self, word: int) -> wire.EngineLimits:
        """Some versions take no bias under speculative decoding. Prefill is never given one."""
        if self._target.role == wire.ROLE_PREFILL:
            return wire.EngineLimits()
        refusal = await rejection(try_out(self, [word], one_token(logit_bias={word: 1})))
        return wire.EngineLimits(logit_biases=0 if refusal else _LOGIT_BIASES)

    async def _check_connector(self, word: int) -> None:
        """Without one, decode would ignore every hand-off and compute the prompt again."""
        if self._target.role not in KV_ROLES:
            return
        _, blocks = await self._hold(probe([word, word], one_token()))
        if not blocks or "remote_block_ids" not in blocks or blocks.get("transfer_mode", "pull") != "pull":
            raise self._needs_connector()
        # A connector that names the size of a renewal, as from 0.35 on, also declines to read expired blocks.
        self._renews_lease = bool(blocks.get("remote_lease_extension"))

    def _needs_connector(self) -> EngineError:
        config = json.dumps({"kv_connector": "NixlConnector", "kv_role": KV_ROLES[self._target.role]})
        return mismatch(f"this shim needs vLLM started with --kv-transfer-config '{config}'")


def sampling_parameters(sampling: wire.Sampling) -> dict[str, Any]:
    return common_sampling(sampling) | {
        "top_k": sampling.top_k,
        "max_tokens": sampling.max_tokens,
        "min_tokens": sampling.min_tokens,
        "stop_token_ids": sampling.stop_token_ids[:],
        "ignore_eos": sampling.ignore_eos,
        "logprobs": sampling.top_logprobs if sampling.HasField("top_logprobs") else None,
        "n": 1,
    }

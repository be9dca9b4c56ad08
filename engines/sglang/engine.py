"""SGLang's hand-off, whatever the transport: both legs run at once and meet in a bootstrap room."""

import json
import re
import secrets
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from thinkrelay.engines.protocol import Emit, Ending, Engine, Prefilled, Task
from thinkrelay.engines.remote import (
    NEEDS_XGRAMMAR,
    Target,
    check_xgrammar,
    common_sampling,
    discard,
    probing,
)
from thinkrelay.engines.transport.errors import mismatch
from thinkrelay.proto import relay_pb2 as wire

NAME = "SGLang"
_MODES = {wire.ROLE_PREFILL: "prefill", wire.ROLE_DECODE: "decode", wire.ROLE_PLAIN: "null"}


class Sglang(Engine):
    _ROOMS: int  # how many room numbers the transport can carry

    def __init__(self, target: Target) -> None:
        self._target = target
        self._bootstrap_port = 0
        self._ranks = 1
        self._room_picks_rank = False
        self._prefilling: Counter[int] = Counter()  # by data-parallel rank

    async def prefill(self, task: Task, ready: Callable[[Prefilled], None]) -> Ending:
        number = self._choose_room(task.rank)
        room = {
            "bootstrap_host": self._target.advertise_host,
            "bootstrap_port": self._bootstrap_port,
            "bootstrap_room": number,
        }
        request, rank = self._request(task, room), number % self._ranks
        # The engine waits for decode to join the room, so the record has to leave first.
        ready(Prefilled(json.dumps(room).encode()))
        self._prefilling[rank] += 1
        try:
            return await self._run(task, request, discard)
        finally:
            self._prefilling[rank] -= 1

    async def generate(self, task: Task, prefilled: Prefilled | None, emit: Emit) -> Ending:
        room = json.loads(prefilled.kv_parameters) if prefilled else None
        return await self._run(task, self._request(task, room), emit)

    async def release(self, prefilled: Prefilled) -> None:
        """Aborting the prefill leg has already freed the room."""

    @abstractmethod
    def _request(self, task: Task, room: dict[str, Any] | None) -> Any: ...

    @abstractmethod
    async def _run(self, task: Task, request: Any, emit: Emit) -> Ending: ...

    async def _check_xgrammar(self, version: str) -> None:
        """A prefill or decode engine serves no lone request, so its version has to tell."""
        if self._target.role == wire.ROLE_PLAIN:
            async with probing(NAME):
                await check_xgrammar(self, [0])
        # A build from source may call itself 0.0.0, which tells nothing.
        elif (0, 0, 0) < tuple(map(int, re.findall(r"\d+", version)[:3])) < (0, 5, 21):
            raise mismatch(f"{NEEDS_XGRAMMAR}: upgrade SGLang {version} to 0.5.21 or later")

    def _choose_room(self, rank: int | None) -> int:
        """Both engines find prefill's rank as the room modulo the ranks. If none is asked for, the idlest."""
        start = secrets.randbelow(self._ROOMS - self._ranks - 1) + 1  # health checks use room zero
        if rank is not None:
            return start + (rank - start) % self._ranks
        return min(range(start, start + self._ranks), key=lambda room: self._prefilling[room % self._ranks])

    def _adopt(self, arguments: Mapping[str, Any]) -> wire.Capabilities:
        """Check the engine's launch arguments, and say what follows from them."""
        mode, wanted = arguments.get("disaggregation_mode") or "null", _MODES[self._target.role]
        if mode != wanted:
            raise mismatch(f"this shim needs SGLang started with --disaggregation-mode {wanted}, not {mode}")
        if arguments.get("skip_tokenizer_init"):
            raise mismatch("SGLang applies no grammar without a tokenizer: drop --skip-tokenizer-init")
        if (grammars := arguments.get("grammar_backend") or "xgrammar") != "xgrammar":
            raise mismatch(
                f"forced calls need SGLang started with --grammar-backend xgrammar, not {grammars}"
            )
        transfer = arguments.get("disaggregation_transfer_backend") or "mooncake"
        if transfer == "fake" and mode != "null":
            raise mismatch("no KV blocks would move: give SGLang a real --disaggregation-transfer-backend")
        self._bootstrap_port = int(arguments.get("disaggregation_bootstrap_port") or 8998)
        balancing = arguments.get("load_balance_method") or "auto"
        self._room_picks_rank = mode == "prefill" and balancing in ("auto", "follow_bootstrap_room")
        parser = arguments.get("engine_reasoning_parser") or arguments.get("reasoning_parser")
        # Each replica runs the whole of --max-running-requests, but ranks that only split attention share it.
        replicas = 1 if arguments.get("enable_dp_attention") else int(arguments.get("dp_size") or 1)
        return wire.Capabilities(
            kv_protocol=f"sglang/{transfer}",
            model=arguments.get("served_model_name"),
            checkpoint=arguments.get("model_path"),
            max_running=int(arguments.get("max_running_requests") or 0) * replicas,
            defers_grammar=parser not in (None, "", "auto"),
            features=[wire.FEATURE_MIN_TOKENS, wire.FEATURE_PROMPT_LOGPROBS],
        )


def sampling_parameters(task: Task) -> dict[str, Any]:
    sampling = task.sampling
    return common_sampling(sampling) | {
        "top_k": sampling.top_k or -1,
        "max_new_tokens": sampling.max_tokens,
        "min_new_tokens": sampling.min_tokens,
        "stop_token_ids": sampling.stop_token_ids[:],
        "ignore_eos": sampling.ignore_eos,
        "no_stop_trim": True,
        "n": 1,
        "stream_interval": task.stream_interval,
        "logit_bias": {str(token): bias for token, bias in sampling.logit_bias.items()} or None,
        "structural_tag": task.grammar or None,
    }


def request_fields(task: Task) -> dict[str, Any]:
    """One count of alternatives serves the prompt and the answer, and routers ask the same for both."""
    return {
        "require_reasoning": task.require_reasoning,
        "return_logprob": task.sampling.HasField("top_logprobs"),
        "top_logprobs_num": task.sampling.top_logprobs,
        "logprob_start_len": -1 if task.prompt_logprobs is None else 0,
        "stream": True,
    }

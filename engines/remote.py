"""What the adapters for engines in other processes have in common."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from thinkrelay.engines.protocol import Ending, EngineError, Task
from thinkrelay.engines.transport.errors import reported
from thinkrelay.proto import relay_pb2 as wire

PROBE_SECONDS = 120  # a probe queues behind real work, and may be the first to load the grammar compiler
IMPOSSIBLE = -9999.0  # the logprob of a masked token, where JSON has no minus infinity


@dataclass(frozen=True, slots=True)
class Target:
    """The engine that a shim stands beside, as its flags describe it."""

    url: str
    role: wire.Role
    model_folder: Path
    advertise_host: str = "127.0.0.1"
    lease_seconds: float = 30.0


def common_sampling(sampling: wire.Sampling) -> dict[str, Any]:
    """The parameters that every engine names as we do."""
    names = ("temperature", "top_p", "min_p", "frequency_penalty", "presence_penalty", "repetition_penalty")
    return {name: getattr(sampling, name) for name in names}


def top_logprobs(sampling: wire.Sampling) -> int | None:
    return sampling.top_logprobs if sampling.HasField("top_logprobs") else None


def logprob_entry(logprob: float | None, top: Iterable[tuple[int, float | None]]) -> wire.TokenLogprob:
    entry = wire.TokenLogprob(logprob=IMPOSSIBLE if logprob is None else logprob)
    for token, value in top:
        entry.top_tokens.append(token)
        entry.top_logprobs.append(IMPOSSIBLE if value is None else value)
    return entry


def ending(engine: str, reason: str, cached_tokens: int | None) -> Ending:
    if reason not in ("stop", "length"):
        raise reported(engine, wire.OUTCOME_FAILED, f"the request ended with reason {reason}")
    return Ending(cut=reason == "length", cached_tokens=cached_tokens or 0)


def discard(ids: Sequence[int], logprobs: Sequence[wire.TokenLogprob]) -> None:
    """An `Emit` for legs whose tokens nobody needs."""


def one_token(**changes: Any) -> wire.Sampling:
    return wire.Sampling(max_tokens=1, top_p=1, repetition_penalty=1, **changes)


def probe(prompt: Sequence[int], sampling: wire.Sampling) -> Task:
    """A request of the shim's own, to see what the engine does with it."""
    return Task(f"probe-{secrets.token_hex(8)}-", prompt, sampling, wire.THINKING_CLOSED, False)


@contextlib.asynccontextmanager
async def probing(engine: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(PROBE_SECONDS):
            yield
    except TimeoutError:
        message = f"{engine} did not answer a probe within {PROBE_SECONDS} s"
        raise EngineError(wire.OUTCOME_FAILED, message) from None

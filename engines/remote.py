"""What the adapters for engines in other processes have in common."""

import asyncio
import base64
import contextlib
import json
import secrets
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from thinkrelay.engines.protocol import Aborted, Ending, Engine, EngineError, Task
from thinkrelay.engines.transport.errors import mismatch, rejection, reported
from thinkrelay.proto import relay_pb2 as wire

PROBE_SECONDS = 120  # a probe queues behind real work, and may be the first to load the grammar compiler
METRICS_SECONDS = 2.5  # a little under what a router waits for them
IMPOSSIBLE = -9999.0  # the logprob of a masked token, where JSON has no minus infinity
NEEDS_XGRAMMAR = "forced calls and JSON answers need xgrammar 0.2.7 or later in the engine"
# A brace, and then the newest syntax that our tags use, which an older xgrammar refuses.
_PROBE_RULES = """root ::= "{" text word
text[max_chars=2] ::= TagDispatch(loop_after_dispatch=false, excludes=("}"))
word ::= Regex("a", json_string=true)"""
PROBE_TAG = json.dumps({"type": "structural_tag", "format": {"type": "grammar", "grammar": _PROBE_RULES}})
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Target:
    """The engine that a shim stands beside, as its flags describe it."""

    url: str
    role: wire.Role
    model_folder: Path
    advertise_host: str = "127.0.0.1"
    lease_seconds: float = 30.0
    key: str | None = field(default=None, repr=False)


def common_sampling(sampling: wire.Sampling) -> dict[str, Any]:
    """The parameters that every engine names as we do."""
    names = ("temperature", "top_p", "min_p", "frequency_penalty", "presence_penalty", "repetition_penalty")
    return {name: getattr(sampling, name) for name in names}


def headers_of(task: Task, rank_header: str = "") -> dict[str, str]:
    headers = {"traceparent": task.traceparent} if task.traceparent else {}
    if rank_header and task.rank is not None:
        headers[rank_header] = str(task.rank)
    return headers


def logprob_entry(logprob: float | None, top: Iterable[tuple[int, float | None]]) -> wire.TokenLogprob:
    entry = wire.TokenLogprob(logprob=IMPOSSIBLE if logprob is None else logprob)
    for token, value in top:
        entry.top_tokens.append(token)
        entry.top_logprobs.append(IMPOSSIBLE if value is None else value)
    return entry


def likeliest(top: Iterable[tuple[int, float]], count: int) -> list[tuple[int, float]]:
    """vLLM's alternatives begin with the token itself, likely or not."""
    return sorted(top, key=lambda other: -other[1])[:count]


def ending(
    engine: str,
    reason: str,
    cached_tokens: int | None,
    prompt_logprobs: Sequence[wire.TokenLogprob] = (),
    weight_versions: Iterable[Any] | None = None,
    routed_experts: str | None = None,
) -> Ending:
    """`weight_versions` are spans in JSON, which vLLM and SGLang write alike."""
    versions = [
        wire.WeightVersion(version=one["version"], start=one["start"]) for one in weight_versions or ()
    ]
    ended = Ending(
        reason == "length", cached_tokens or 0, tuple(prompt_logprobs), tuple(versions), routed_experts or ""
    )
    if reason == "abort":
        raise Aborted(engine, ended)
    if reason not in ("stop", "length"):
        raise reported(engine, wire.OUTCOME_FAILED, f"the request ended with reason {reason}")
    return ended


def engine_load(
    running: Iterable[float],
    queued: Iterable[float],
    kv_usage: Sequence[float],
    ranks: int,
    cache_tokens: int = 0,
) -> wire.EngineLoad:
    """The first three have a figure for each rank that reports one."""
    return wire.EngineLoad(
        running_requests=int(sum(running)),
        queued_requests=int(sum(queued)),
        kv_usage=sum(kv_usage) / len(kv_usage) if kv_usage else None,
        ranks=ranks,
        cache_tokens=cache_tokens or None,
    )


def discard(ids: Sequence[int], logprobs: Sequence[wire.TokenLogprob]) -> None:
    """An `Emit` for legs whose tokens nobody needs."""


def one_token(**changes: Any) -> wire.Sampling:
    return wire.Sampling(max_tokens=1, top_p=1, repetition_penalty=1, **changes)


def probe(prompt: Sequence[int], sampling: wire.Sampling) -> Task:
    """A request of the shim's own, to see what the engine does with it."""
    return Task(f"probe-{secrets.token_hex(8)}-", prompt, sampling, wire.THINKING_CLOSED, False)


async def try_out(
    engine: Engine, prompt: Sequence[int], sampling: wire.Sampling | None = None, **fields: Any
) -> list[int]:
    """Run a probe, by default of one token, and return what the engine wrote. `fields` are the task's."""
    written: list[int] = []
    task = replace(probe(prompt, sampling or one_token()), **fields)
    await engine.generate(task, None, lambda ids, _: written.extend(ids))
    return written


async def check_xgrammar(engine: Engine, prompt: Sequence[int], advice: str = "") -> list[int]:
    """Run a probe under a grammar that must begin with a brace."""
    try:
        return await try_out(engine, prompt, grammar=PROBE_TAG)
    except EngineError as error:
        message = f"a structural tag failed ({error}): {NEEDS_XGRAMMAR}{advice}"
        if error.outcome == wire.OUTCOME_REJECTED:
            raise mismatch(message) from None
        if error.outcome == wire.OUTCOME_FAILED:  # it may pass, so the shim tries again
            raise EngineError(error.outcome, message) from None
        raise


async def pinnable_ranks(engine: Engine, most: int, word: int) -> int:
    """A port may serve only some of the ranks, or refuse to pin at all, and only a request shows it."""
    for rank in range(1, most):
        if await rejection(try_out(engine, [word], rank=rank)):
            return rank
    return most


@contextlib.asynccontextmanager
async def probing(engine: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(PROBE_SECONDS):
            yield
    except TimeoutError:
        message = f"{engine} did not answer a probe within {PROBE_SECONDS} s"
        raise EngineError(wire.OUTCOME_FAILED, message) from None


def data_url(image: wire.Image) -> str:
    return f"data:{image.media_type};base64,{base64.b64encode(image.data).decode()}"


def measuring(
    task: Task,
    take: Callable[[Any], T],
    length_in: Callable[[Any], int | None],
    prompt_in: Callable[[Any], wire.ExpandedPrompt | None] = lambda event: None,
) -> Callable[[Any], T]:
    """`take`, which also reports the prompt's real length from the first event that has it."""
    if not task.images:
        return take
    length = None

    def measure_and_take(event: Any) -> T:
        nonlocal length
        if not length and (length := length_in(event)):
            task.measured(length, prompt_in(event))
        return take(event)

    return measure_and_take

"""What a shim asks of an engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from thinkrelay.proto import relay_pb2 as wire


class Measured(Protocol):
    def __call__(self, length: int, prompt: wire.ExpandedPrompt | None = None, /) -> None: ...


def unmeasured(length: int, prompt: wire.ExpandedPrompt | None = None) -> None:
    pass


@dataclass(frozen=True, slots=True)
class Task:
    """One engine request. The thinking state is settled, in terms that any engine can be told."""

    id: str
    prompt: Sequence[int]
    sampling: wire.Sampling
    # Where the thought stands after the prompt and, on decode, after the tokens that prefill sampled.
    thinking: wire.Thinking
    # The grammar, if any, waits for the end of the thought. False for one that spells the thought itself.
    require_reasoning: bool
    grammar: str = ""  # an xgrammar structural tag
    grammar_consumed: int = 0  # the prompt's last tokens that belong to the grammar
    thought_opener: Sequence[int] = ()
    thought_closer: Sequence[int] = ()
    traceparent: str = ""
    priority: int = 0  # lower is sooner
    cache_salt: str = ""
    # If set, the answer is one token, and the ending scores the prompt with so many alternatives a token.
    prompt_logprobs: int | None = None
    rank: int | None = None  # the data-parallel rank to run on, below the `ranks` that `load` reported
    adapter: str = ""  # a LoRA adapter that the engine lists
    images: Sequence[wire.Image] = ()  # The prompt holds one unexpanded placeholder for each.
    stream_interval: int | None = None  # If set, the engine may send its later tokens so many at a time.
    # With images, call this on the event loop with the prompt's real length, as soon as the engine tells it.
    measured: Measured = field(default=unmeasured, compare=False)
    reports_prompt: bool = False  # `measured` is to be given the expanded prompt too.
    experts_form: wire.ExpertsForm = wire.EXPERTS_FORM_UNSPECIFIED  # Asks the ending for routed experts.
    experts_from: int = 0


@dataclass(frozen=True, slots=True)
class Prefilled:
    """The engine's part of a hand-off."""

    kv_parameters: bytes
    tokens: Sequence[int] = ()
    logprobs: Sequence[wire.TokenLogprob] = ()
    lease_seconds: float = 0.0  # zero: the blocks do not expire
    weight_version: str = ""  # that computed the blocks, if the engine's answer says


@dataclass(frozen=True, slots=True)
class Ending:
    cut: bool = False  # by the token limit
    cached_tokens: int = 0
    prompt_logprobs: Sequence[wire.TokenLogprob] = ()  # for each of the prompt's tokens but the first
    weight_versions: Sequence[wire.WeightVersion] = ()  # where the engine says
    routed_experts: str = ""


# Takes new token ids and, if the task asked for them, one logprob entry for each. Call it on the event loop.
Emit = Callable[[Sequence[int], Sequence[wire.TokenLogprob]], None]


class EngineError(Exception):
    """A failure in the link's terms, whatever the engine called it."""

    def __init__(self, outcome: wire.Outcome, message: str, prompt_length: int = 0) -> None:
        """`prompt_length` is the engine's count, if it rejected the prompt as too long."""
        super().__init__(message)
        self.outcome, self.prompt_length = outcome, prompt_length


class Aborted(EngineError):
    """Someone else told the engine to end the request. `ending` is what it still said of it."""

    def __init__(self, engine: str, ending: Ending) -> None:
        super().__init__(wire.OUTCOME_ABORTED, f"{engine}: the request was aborted")
        self.ending = ending


def rejected(reason: str) -> EngineError:
    return EngineError(wire.OUTCOME_REJECTED, reason)


class Engine(Protocol):
    """An adapter. Cancelling `prefill` or `generate` aborts the request on the engine."""

    async def describe(self) -> wire.Capabilities:
        """Ask the engine what it can do, at start and after each outage.

        Raises `EngineError`: MISMATCH, with the remedy, for a set-up that would misbehave.
        """

    async def load(self) -> wire.EngineLoad:
        """The health check: it gives the engine's figures."""

    async def prefill(self, task: Task, ready: Callable[[Prefilled], None]) -> Ending:
        """Compute the prompt, and call `ready` once, as soon as decode may start."""

    async def generate(self, task: Task, prefilled: Prefilled | None, emit: Emit) -> Ending:
        """Emit each token of the answer once: those in `prefilled` first, the end token last."""

    async def release(self, prefilled: Prefilled) -> None:
        """Free a hand-off that will not be used. Both workers are told; the one that can, acts."""

    async def close(self) -> None:
        """Shut down, once the hand-offs that live in this process are taken or have expired."""


@runtime_checkable
class HostsAdapters(Protocol):
    """An `Engine` that can be given LoRA adapters while it runs."""

    async def adapters(self) -> list[str]:
        """The names of those that it has now. The caller limits the time."""


@runtime_checkable
class Trainable(Protocol):
    """An `Engine` that a trainer can pause and give new weights. Neither call limits its own time."""

    async def paused(self) -> bool: ...

    async def weight_version(self) -> str:
        """The trainer's label for the weights that it has now, or nothing if it does not say."""


@runtime_checkable
class ServesMetrics(Protocol):
    """An `Engine` behind an HTTP server, which has a page of metrics and logs each question."""

    async def metrics(self) -> bytes:
        """The page, in Prometheus's text format."""

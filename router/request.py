"""The one request that every API translates to."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

from thinkrelay.model import Conversation
from thinkrelay.telemetry.context import NO_TRACE, TraceContext


@dataclass(slots=True)
class Sampling:
    """What is left as None comes from the model's generation_config.json."""

    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    repetition_penalty: float | None = None
    seed: int | None = None
    logit_bias: dict[int, float] = field(default_factory=dict)
    top_logprobs: int | None = None  # None asks for no logprobs, and 0 for the sampled token's alone.
    ignore_eos: bool = False


@dataclass(slots=True)
class RawPrompt:
    """Text or token ids that go to the model as they are. The answer is all content."""

    prompt: str | Sequence[int]
    stop: tuple[str, ...] = ()


@dataclass(slots=True)
class Caller:
    """What came with a request, outside its body."""

    api: str
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    traceparent: str = ""
    session: str = ""  # This names a conversation, for routing.
    size: int = 0  # The body had this many bytes.
    trace: TraceContext = NO_TRACE  # The recorder begins the request's own span here.


@dataclass(slots=True)
class Request:
    caller: Caller
    model: str  # An empty name means the model that is served.
    input: Conversation | RawPrompt
    sampling: Sampling = field(default_factory=Sampling)
    n: int = 1
    stream: bool = False
    thinking_budget: int | None = None
    include_reasoning: bool = True
    explain: bool = False

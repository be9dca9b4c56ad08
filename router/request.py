"""The one request that every API translates to."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from thinkrelay.model import Conversation, ImagePart
from thinkrelay.parsers import OutputSpec
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.store.interface import EVERYONE, Owner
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
    min_tokens: int = 0
    stop_token_ids: Sequence[int] = ()
    priority: int = 0  # Lower is sooner.
    cache_salt: str = ""
    prompt_logprobs: int | None = None  # This is the same for the prompt's tokens.
    bad_words: Sequence[str] = ()
    reports_images: bool = False  # The engine is to say which ids it made of the prompt's images.
    experts_form: wire.ExpertsForm = wire.EXPERTS_FORM_UNSPECIFIED  # The routed experts are wanted like this,
    experts_from: int = 0  # and from this token of the prompt on.

    @property
    def demands_experts(self) -> bool:
        """SGLang's clients ask for them, while vLLM's take them if they come."""
        return self.experts_form == wire.EXPERTS_FORM_INT32

    @property
    def scores_prompt(self) -> bool:
        return self.prompt_logprobs is not None


@dataclass(slots=True)
class RawPrompt:
    """Text or token ids that go to the model as they are. The answer is all content."""

    prompt: str | Sequence[int]
    output: OutputSpec = field(default_factory=OutputSpec)
    images: Sequence[ImagePart] = ()  # The prompt holds one placeholder for each.


@dataclass(slots=True)
class Caller:
    """What came with a request, outside its body."""

    api: str
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    traceparent: str = ""
    session: str = ""  # This names a conversation, for routing.
    tenant: str = ""  # The key has this name. It is empty where the router asks for no key.
    owner: Owner = EVERYONE
    allowed_models: frozenset[str] | None = None  # With None, the tenant may use any.
    has_own_cache: bool = False  # The tenant's name goes into the cache salt.
    model: str = ""  # This is the served model's main name, once the request has been resolved.
    size: int = 0  # The body had this many bytes.
    ignored_fields: Sequence[str] = ()  # The body's unknown fields and hosted tools, named safely.
    field_names: dict[str, str] = field(default_factory=dict)  # Errors use the body's own words.
    trace: TraceContext = NO_TRACE  # The recorder begins the request's own span here.

    def take_notes(self, copy: "Caller") -> None:
        """Take over what a helper has noted on its copy while it read the body."""
        self.session, self.model, self.ignored_fields = copy.session, copy.model, copy.ignored_fields
        self.field_names.update(copy.field_names)


@dataclass(frozen=True, slots=True)
class ImageFacts:
    digest: bytes  # This is the file's SHA-256.
    size: int
    media_type: str
    width: int
    height: int

    @property
    def pixels(self) -> int:
        return self.width * self.height


@dataclass(slots=True)
class Request:
    caller: Caller
    model: str  # An empty name means the model, where only one is served.
    input: Conversation | RawPrompt
    sampling: Sampling = field(default_factory=Sampling)
    n: int = 1
    stream: bool = False
    thinking_budget: int | None = None
    include_reasoning: bool = True
    explain: bool = False
    more_prompts: Sequence[RawPrompt] = ()  # Each of a batch's prompts gets `n` choices.
    echo: bool = False  # The answer begins with the prompt, and so needs no token of its own.
    add_special_tokens: bool | None = None  # By default a raw text gets them, and a template writes its own.
    reports_tokens: bool = False  # The events include `Tokens`.
    ends_on_abort: bool = False  # An engine's abort ends the answer, which otherwise goes on elsewhere.
    may_be_stored: bool = True  # Otherwise its turns stay in this router's memory.
    images: Sequence[ImageFacts] = ()  # The model is shown these, which are in the conversation's order.

    @property
    def sent_image_bytes(self) -> int:
        return self.n * sum(image.size for image in self.images)

    def without_input(self) -> "Request":
        """A copy with an empty input of the same kind."""
        given = self.input
        if isinstance(given, RawPrompt):
            return replace(self, input=RawPrompt(""), more_prompts=())
        return replace(self, input=Conversation([], reasoning_effort=given.reasoning_effort))


def joined(parts: Iterable[str]) -> str:
    """Join with a newline where two parts would otherwise run into one word."""
    pieces: list[str] = []
    for part in filter(None, parts):
        if pieces and not (pieces[-1][-1].isspace() or part[0].isspace()):
            pieces.append("\n")
        pieces.append(part)
    return "".join(pieces)


def left_out(kind: str) -> str:
    """Stands for media that the model cannot be given. A refusal would end an agent's session."""
    reason = "reads only text" if kind == "image" else "cannot be given it"
    return f"[{kind} left out: this model {reason}]"

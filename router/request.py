"""The one request that every API translates to."""

import math
import pickle
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from thinkrelay.model import Conversation, ImagePart, Message, Role, allowance
from thinkrelay.parsers import OutputSpec
from thinkrelay.router.admission.tenants import EVERYONE, Owner
from thinkrelay.router.errors import invalid
from thinkrelay.router.limits import MESSAGES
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
    scores_prompt: bool = False  # The prompt's tokens get logprobs too.


@dataclass(slots=True)
class RawPrompt:
    """Text or token ids that go to the model as they are. The answer is all content."""

    prompt: str | Sequence[int]
    output: OutputSpec = field(default_factory=OutputSpec)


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
    trace: TraceContext = NO_TRACE  # The recorder begins the request's own span here.

    @property
    def party(self) -> str:
        """Those who take turns at costly work: each tenant, with each model."""
        return f"{self.tenant}:{self.model}"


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
    packed_input: bytes = b""  # If this is set, `input` is an empty one of the same kind.
    image_parts: Sequence[tuple[Role, ImagePart]] = ()  # These wait here between `take_images` and loading.
    images: Sequence[ImageFacts] = ()  # The model is shown these, which are in the conversation's order.
    notes_images: bool = False  # The model cannot see them, so each becomes a note.

    @property
    def sent_image_bytes(self) -> int:
        return self.n * sum(image.size for image in self.images)

    def take_images(self) -> Sequence[tuple[Role, ImagePart]]:
        """Move the images' sources out of the conversation, so that rendering never carries them."""
        given = self.input
        if self.image_parts or isinstance(given, RawPrompt):
            return self.image_parts
        if parts := [(one.role, part) for one in given.messages if one.images for part in one.images]:
            if len(parts) > MESSAGES:  # Even those that become notes come to the event loop.
                raise invalid(parts[MESSAGES][1].field, f"there are over {MESSAGES} images")
            self.image_parts = parts
            self.input = replace(given, messages=list(map(_without_sources, given.messages)))
        return parts

    def pack(self) -> None:
        """An input that took a helper to decode waits as bytes, and only a helper opens it again."""
        self.take_images()
        self.packed_input = pickle.dumps((self.input, self.more_prompts), pickle.HIGHEST_PROTOCOL)
        given, self.more_prompts = self.input, ()
        if isinstance(given, RawPrompt):
            self.input = RawPrompt("")
        else:
            self.input = Conversation([], reasoning_effort=given.reasoning_effort)

    def unpacked(self) -> "Request":
        if not self.packed_input:
            return self
        allowance.expect(math.inf)
        given, more = pickle.loads(self.packed_input)
        return replace(self, input=given, more_prompts=more, packed_input=b"")


def _without_sources(message: Message) -> Message:
    if not message.images:
        return message
    return replace(message, images=tuple(replace(part, source="") for part in message.images))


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

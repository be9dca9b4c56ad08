"""What lies behind every stand-in's protocol: a scripted model, and xgrammar to judge what it writes."""

import asyncio
import base64
import json
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby

import numpy
import xgrammar
from tokenizers import Tokenizer

from support.models import CONTEXT

CACHED_TOKENS = 2
IMAGE_TOKENS = 40  # that each image adds to its placeholder
KV_TOKENS, KV_USAGE = 50_000, 0.25  # of each rank


class Refusal(Exception):
    """An engine's error, by its HTTP status."""

    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


def require(condition, message, status=400):
    if not condition:
        raise Refusal(status, message)


@dataclass
class Seen:
    """A request as the engine understood it."""

    id: str
    prompt: list
    max_tokens: int
    sampling: dict  # temperature, top_p, top_k, min_p and the three penalties
    stop_ids: list
    seed: int | None = None
    logit_bias: dict = field(default_factory=dict)
    top_logprobs: int | None = None
    min_tokens: int = 0
    priority: int | None = None  # in the engine's own direction
    cache_salt: str | None = None
    prompt_logprobs: int | None = None
    grammar: str = ""
    waits: bool = False  # the grammar starts after the thought
    budget: int | None = None
    traceparent: str = ""
    rank: int | None = None  # as pinned
    room: int | None = None  # SGLang's
    constrained: str = ""  # the part of the answer that the grammar governed
    images: list = field(default_factory=list)  # their files
    image_names: list = field(default_factory=list)  # what the caller told the cache to know them by
    adapter: str | None = None

    versions: list = field(default_factory=list)  # the weights that wrote each token
    aborted: bool = False  # by a trainer
    experts_from: int = 0

    @property
    def spans(self):
        """As both HTTP servers give them."""
        spans, start = [], 0
        for version, run in groupby(self.versions):
            spans.append({"version": version, "start": start, "end": (start := start + len(list(run)))})
        return spans

    @property
    def length(self):
        return len(self.prompt) + IMAGE_TOKENS * len(self.images)

    @property
    def cache(self):
        """All that the KV blocks depend on, in which the two legs have to agree."""
        return self.prompt, self.images, self.adapter


def file_in(url):
    header, _, data = url.partition(",")
    assert header.startswith("data:image/") and header.endswith(";base64"), "an engine would fetch this"
    return base64.b64decode(data, validate=True)


SAMPLING = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "frequency_penalty",
    "presence_penalty",
    "repetition_penalty",
)


def sampling_of(message):
    return {name: getattr(message, name) for name in SAMPLING}


def logprobs_of(token, alternatives):
    """The token's own logprob and its alternatives', made from their ids."""
    return -token / 64, [(other, -other / 64) for other in range(token, token + alternatives)]


def prompt_logprobs_of(token, alternatives):
    """A prompt's token is less likely than all of its alternatives."""
    return -999.0, logprobs_of(token + 1, alternatives)[1]


def experts_of(tokens):
    """Two experts in each of three layers, for every token but the last."""
    return (numpy.array(tokens[:-1]).reshape(-1, 1, 1) + numpy.arange(6).reshape(3, 2)) % 64


@cache
def tokenizer_of(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


class Stage:
    """What the engines of one deployment share."""

    def __init__(self, folder):
        self.folder, self.tokenizer = folder, tokenizer_of(folder)
        self.held = {}  # prompts whose blocks wait for decode, by the engine's name for them
        self.rooms = defaultdict(asyncio.Event)
        self.write("")

    def encode(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def decode(self, ids):
        return self.tokenizer.decode(ids, skip_special_tokens=False)

    def write(self, text, stall_at=None):
        """Set the next answer. The first request to reach token `stall_at` waits there for a trainer."""
        self.ids, self.stall_at, self.stalled, self._prompt_length = self.encode(text), stall_at, None, None
        return self.ids

    def position(self, prompt):
        """A longer prompt than the first is an answer that is being resumed."""
        self._prompt_length = self._prompt_length or len(prompt)
        return len(prompt) - self._prompt_length


class StandIn:
    """`role` is prefill, decode or plain. Subclasses' attributes are launch options; set them by keyword."""

    reasoning_parser = True
    healthy = True
    ranks = 1
    waiting = 0
    old_xgrammar = False
    sees = False  # the model does
    adapters = ()
    too_long = "the prompt is empty or too long"
    refusal = None  # raised at the next request
    weight_version = "default"
    paused = False
    returns_experts = False
    deadly = None  # a token that kills the engine's core, wherever it is in a prompt
    last_words = "Internal server error"
    kv_layout = "usual"  # Engines that differ in it cannot move KV blocks.

    def __init__(self, stage, role, **options):
        self.stage, self.role, self.port = stage, role, 0
        self.seen, self.running, self.aborted = [], set(), []
        self._trainer_acted, self._writing = asyncio.Event(), []
        for name, value in options.items():
            getattr(self, name)
            setattr(self, name, value)

    @property
    def url(self):
        return f"{self.scheme}://127.0.0.1:{self.port}"

    def pause(self, abort=False):
        self.paused = True
        for seen in self._writing if abort else ():
            seen.aborted = True
        self._wake()

    def resume(self, version=None):
        self.paused, self.weight_version = False, version or self.weight_version
        self._wake()

    def _wake(self):
        self._trainer_acted.set()
        self._trainer_acted = asyncio.Event()

    def loads(self):
        """Each rank's figures, named as SGLang and the servicers name them."""
        each = {"token_usage": KV_USAGE, "max_total_num_tokens": KV_TOKENS}
        idle = {"num_running_reqs": 0, "num_waiting_reqs": 0}
        first = {"num_running_reqs": len(self.running), "num_waiting_reqs": self.waiting}
        return [(idle if rank else first) | each | {"dp_rank": rank} for rank in range(self.ranks)]

    def model_cards(self, _):
        """Both HTTP servers list their models so."""
        base = {"id": "stand-in", "root": str(self.stage.folder), "parent": None, "max_model_len": CONTEXT}
        return {"data": [base, *({"id": name, "parent": "stand-in"} for name in self.adapters)]}

    def admit(self, seen):
        if refusal := self.refusal:
            self.refusal = None
            raise refusal
        size = self.stage.tokenizer.get_vocab_size()
        require(all(file.startswith(b"\x89PNG") for file in seen.images), "Failed to load image")
        require(0 < seen.length < CONTEXT, self.too_long.format(seen.length))
        require(all(token < size for token in (*seen.prompt, *seen.logit_bias)), "token is out of vocabulary")
        require(seen.sampling["temperature"] >= 0, "temperature must be non-negative")
        require(0 < seen.sampling["top_p"] <= 1, "top_p must be in (0, 1]")
        require(seen.sampling["repetition_penalty"] > 0, "repetition_penalty must be positive")
        require(seen.min_tokens <= seen.max_tokens, "min_tokens must be at most max_tokens")
        require((seen.rank or 0) < self.ranks, "the rank is out of range")
        require(seen.id not in self.running, "duplicate request id")
        self.healthy = self.healthy and not self.is_killed_by(seen)
        require(self.healthy, self.last_words, 500)  # The front end outlives its core.
        if seen.grammar:
            require(not (self.old_xgrammar and "[max_chars=" in seen.grammar), "invalid structural tag")
            _compiled(seen.grammar)
        if not seen.id.startswith("probe-"):
            self.seen.append(seen)
        return seen

    def is_killed_by(self, seen):
        return self.deadly in seen.prompt

    async def steps(self, seen, most=None):
        """Each token, with the finish reason on the last. An abort is a step with no token."""
        start, ids = self._answer(seen)
        self.running.add(seen.id)
        self._writing.append(seen)
        try:
            for count, token in enumerate(ids, 1):
                if start + count - 1 == self.stage.stall_at and not self.stage.stalled:
                    self.stage.stalled = self
                    await self._trainer_acted.wait()
                while self.paused and not seen.aborted:
                    await self._trainer_acted.wait()
                if seen.aborted:
                    yield None, "abort"
                    return
                seen.versions.append(self.weight_version)
                cut = count in (most or seen.max_tokens, len(ids), CONTEXT - seen.length)
                reason = "stop" if token in seen.stop_ids else "length" if cut else None
                yield token, reason
                if reason:
                    return
                await asyncio.sleep(0)
        finally:
            self.running.discard(seen.id)
            self._writing.remove(seen)

    def after_thought(self, text):
        """What a grammar that waits gets to govern."""
        return text.partition("</think>")[2]

    def _answer(self, seen):
        stage = self.stage
        if seen.id.startswith("probe-"):
            if seen.grammar and not seen.waits:
                return -1, stage.encode("{" if "{" in _rules(seen.grammar) else "[")
            return -1, [*seen.logit_bias] or seen.prompt[:1]
        start = stage.position(seen.prompt)
        ids = stage.ids[start:]
        if seen.grammar:
            text = stage.decode([token for token in ids if token not in seen.stop_ids])
            seen.constrained = self.after_thought(text) if seen.waits else text
            matcher = xgrammar.GrammarMatcher(_compiled(seen.grammar))
            require(matcher.accept_string(seen.constrained), "the grammar forbids what the model writes", 500)
        return start, ids


def _rules(tag):
    return "".join(json.loads(tag)["format"].values())


@cache
def _compiled(tag):
    try:
        return xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]), max_threads=1).compile_structural_tag(tag)
    except RuntimeError as error:
        raise Refusal(400, f"invalid structural tag: {error}") from None

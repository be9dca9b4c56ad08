"""What the answers of Chat Completions and Completions share."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from orjson import dumps

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.api.endpoint import openai_error
from thinkrelay.router.api.fields import SamplingParameters, StreamOptions, explanation
from thinkrelay.router.api.long_replies import Sliced
from thinkrelay.router.api.sse import Renderer
from thinkrelay.router.errors import ApiError, invalid
from thinkrelay.router.event_stream import AnswerEvent, Tokens, Usage
from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.request import Sampling

DONE = b"data: [DONE]\n\n"
LEAST_LOGPROB = -9999.0  # JSON has no minus infinity, and this is OpenAI's stand-in for it.
# JSON strings hold no raw newline, so these occur only where a chunk ends.
_CHUNK_END, _CHOICE_END = b"}\n\n", b"}]}\n\n"


@dataclass(frozen=True, slots=True)
class Extras:
    """What a client asked for beside the answer."""

    usage: bool
    running_usage: bool
    token_ids: bool
    prompt_logprobs: bool = False

    @classmethod
    def of(cls, options: "UsageOptions | None", token_ids: bool, prompt_logprobs: bool = False) -> "Extras":
        running = bool(options and options.continuous_usage_stats)
        return cls(running or bool(options and options.include_usage), running, token_ids, prompt_logprobs)

    @property
    def need_tokens(self) -> bool:
        return self.running_usage or self.token_ids


class UsageOptions(StreamOptions):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None


class ChunkParameters(SamplingParameters):
    stream_options: UsageOptions | None = None
    return_token_ids: bool | None = None
    prompt_logprobs: int | None = None

    def field_names(self) -> Mapping[str, str]:
        names = super().field_names()
        return names if self.prompt_logprobs is None else {**names, "echo": "prompt_logprobs"}

    def sampling(self, top_logprobs: int | None = None) -> Sampling:
        sampling = super().sampling(top_logprobs)
        sampling.prompt_logprobs = self.prompt_logprobs
        return sampling

    def extras(self) -> Extras:
        if (scores := self.prompt_logprobs is not None) and self.stream:
            raise invalid("prompt_logprobs", "only a whole answer has them: leave out `stream`")
        return Extras.of(self.stream_options if self.stream else None, bool(self.return_token_ids), scores)


class ChunkStream(ABC):
    """A stream's pings and its two endings. `_head` is the envelope, left open and ready for `%`."""

    def __init__(self, generation: Generation, envelope: dict[str, object], extras: Extras) -> None:
        self._generation, self._envelope, self._extras = generation, envelope, extras
        self._head = b"data: " + dumps(envelope)[:-1].replace(b"%", b"%%")

    def with_extras(self) -> Renderer:
        return _CountingStream(self, self._generation, self._extras) if self._extras.need_tokens else self

    def start(self) -> bytes:
        return b""

    @abstractmethod
    def events(self, choice: int, events: Sequence[AnswerEvent]) -> bytes: ...

    def ping(self) -> bytes:
        return b": ping\n\n"

    def end(self) -> bytes:
        last: dict[str, object] = {"usage": usage_json(self._generation.usage)} if self._extras.usage else {}
        last |= explanation(self._generation)
        return (_event({**self._envelope, "choices": [], **last}) if last else b"") + DONE

    def error(self, error: ApiError) -> bytes:
        return _event(openai_error(error) | explanation(self._generation)) + DONE


class _CountingStream:
    """Adds token ids and each choice's usage so far to finished chunks, so that other streams pay nothing."""

    def __init__(self, inner: ChunkStream, generation: Generation, extras: Extras) -> None:
        self._inner, self._generation, self._extras = inner, generation, extras
        self.ping, self.end, self.error = inner.ping, inner.end, inner.error
        self._unsent: list[list[int]] = [[] for _ in generation.plans]
        self._counts = [0] * len(generation.plans)

    def start(self) -> bytes:
        return self._with_usage(self._inner.start(), 0)

    def events(self, choice: int, events: Sequence[AnswerEvent]) -> bytes:
        tokens, *rest = events
        assert isinstance(tokens, Tokens)
        self._counts[choice] += len(tokens.ids)
        data = self._inner.events(choice, rest)
        if self._extras.token_ids:
            self._unsent[choice] += tokens.ids
            if data:
                data = with_choice_field(data, "token_ids", self._unsent[choice])
                self._unsent[choice] = []
        return self._with_usage(data, choice)

    def _with_usage(self, chunks: bytes, choice: int) -> bytes:
        if not self._extras.running_usage:
            return chunks
        usage = running_usage(self._generation, choice, self._counts[choice])
        return chunks.replace(_CHUNK_END, b',"usage":' + dumps(usage) + _CHUNK_END)


def with_choice_field(chunks: bytes, name: str, value: object) -> bytes:
    """Add a field to the choice of the first of these chunks."""
    return chunks.replace(_CHOICE_END, b",%b:%b%b" % (dumps(name), dumps(value), _CHOICE_END), 1)


def envelope(generation: Generation, id_prefix: str, kind: str) -> dict[str, object]:
    return {
        "id": f"{id_prefix}-{generation.request.caller.id}",
        "object": kind,
        "created": int(time.time()),
        "model": generation.plan.served.name,
    }


def usage_json(usage: Usage) -> dict[str, object]:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def running_usage(generation: Generation, choice: int, written: int) -> dict[str, object]:
    prompt, cached = generation.prompt_tokens(choice), generation.cached_tokens(choice)
    counts = {"prompt_tokens": prompt, "completion_tokens": written, "total_tokens": prompt + written}
    return {**counts, **({} if cached is None else {"prompt_tokens_details": {"cached_tokens": cached}})}


def prompt_logprobs_json(generation: Generation, choice: int) -> Sliced | None:
    """In vLLM's form. A token that is not among the likeliest has no rank."""
    plan, transcript = generation.plans[choice], generation.choices[choice].transcript
    if not plan.request.sampling.scores_prompt or transcript.awaits_scores:
        return None

    def described(token: int, logprob: float, rank: int | None) -> dict[str, object]:
        text = plan.model.vocabulary.token_bytes(token).decode(errors="replace")
        return {"logprob": max(logprob, LEAST_LOGPROB), "rank": rank, "decoded_token": text}

    def position(token: int, score: wire.TokenLogprob) -> dict[str, object]:
        likeliest = enumerate(zip(score.top_tokens, score.top_logprobs, strict=False), 1)
        others = {str(other): described(other, logprob, rank) for rank, (other, logprob) in likeliest}
        return {str(token): described(token, score.logprob, None), **others}

    # Nothing predicts the first token.
    return Sliced(chain([None], map(position, plan.prompt.ids[1:], transcript.prompt_logprobs)), 16)


def _event(body: dict[str, object]) -> bytes:
    return b"data: " + dumps(body) + b"\n\n"

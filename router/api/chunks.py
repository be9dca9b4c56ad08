"""What the answers of Chat Completions and Completions share."""

import time

from orjson import dumps

from thinkrelay.router.api.endpoint import openai_error
from thinkrelay.router.api.fields import explanation
from thinkrelay.router.errors import ApiError
from thinkrelay.router.event_stream import Usage
from thinkrelay.router.generation.generation import Generation

DONE = b"data: [DONE]\n\n"
LEAST_LOGPROB = -9999.0  # JSON has no minus infinity, and this is OpenAI's stand-in for it.


class ChunkStream:
    """A stream's pings and its two endings. `_head` is the envelope, left open and ready for `%`."""

    def __init__(self, generation: Generation, envelope: dict[str, object], include_usage: bool) -> None:
        self._generation, self._envelope, self._include_usage = generation, envelope, include_usage
        self._head = b"data: " + dumps(envelope)[:-1].replace(b"%", b"%%")

    def ping(self) -> bytes:
        return b": ping\n\n"

    def end(self) -> bytes:
        last: dict[str, object] = {"usage": usage_json(self._generation.usage)} if self._include_usage else {}
        last |= explanation(self._generation)
        return (_event({**self._envelope, "choices": [], **last}) if last else b"") + DONE

    def error(self, error: ApiError) -> bytes:
        return _event(openai_error(error) | explanation(self._generation)) + DONE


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


def _event(body: dict[str, object]) -> bytes:
    return b"data: " + dumps(body) + b"\n\n"

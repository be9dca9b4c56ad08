"""A Messages answer, streamed and whole."""

from orjson import Fragment, dumps
from pydantic_core import from_json, to_json

from thinkrelay.parsers import Arguments, CallStart, Content, Finish, Reasoning
from thinkrelay.router.api.blocks import BlockStream, Json, Opener, State, named_event
from thinkrelay.router.api.fields import explanation
from thinkrelay.router.api.history import seal
from thinkrelay.router.errors import ApiError, ContextOverflow
from thinkrelay.router.event_stream import Collector, Usage, merged
from thinkrelay.router.generation.generation import Generation

_DELTAS = {
    State.THOUGHT: b'"thinking_delta","thinking"',
    State.TEXT: b'"text_delta","text"',
    State.CALL: b'"input_json_delta","partial_json"',
}
_DELTA = (
    b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,"delta":{"type":%b:%%b}}\n\n'
)
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


class MessageStream(BlockStream):
    """Keeps no text, but for a thought that is to be omitted: that one travels in its signature."""

    def __init__(self, generation: Generation, omits_thinking: bool) -> None:
        super().__init__()
        self._generation, self._omits_thinking = generation, omits_thinking
        self._omitted: bytearray | None = None

    def whole(self, answer: Collector) -> Json:
        *events, finish = merged(answer.events(0))
        assert isinstance(finish, Finish)
        content: list[Json] = []
        for event in events:
            match event:
                case Reasoning(text):
                    shown, sealed = ("", text) if self._omits_thinking else (text, "")
                    content.append(_block(event) | {"thinking": shown, "signature": seal(sealed)})
                case Content(text):
                    content.append(_block(event) | {"text": text})
                case CallStart():
                    content.append(_block(event))
                case Arguments(_, text):
                    content[-1]["input"] = _input(text, cut=finish.reason == "length")
        return self._message() | {"content": content} | _stop(finish) | explanation(self._generation)

    def ping(self) -> bytes:
        return named_event("ping")

    def _started(self) -> bytes:
        return named_event("message_start", message=self._message())

    def _opened(self, opener: Opener) -> bytes:
        self._delta = _DELTA % (self.index, _DELTAS[self.state])
        self._omitted = bytearray() if self._omits_thinking and self.state is State.THOUGHT else None
        return named_event("content_block_start", index=self.index, content_block=_block(opener))

    def _grown(self, text: str) -> bytes:
        if self._omitted is None:
            return self._delta % dumps(text)
        self._omitted += text.encode()
        return b""

    def _closed(self, complete: bool) -> bytes:
        stop = named_event("content_block_stop", index=self.index)
        if self.state is not State.THOUGHT:
            return stop
        delta = {"type": "signature_delta", "signature": seal((self._omitted or b"").decode())}
        return named_event("content_block_delta", index=self.index, delta=delta) + stop

    def _ended(self, finish: Finish) -> bytes:
        usage, explained = _usage(self._generation.usage), explanation(self._generation)
        last = named_event("message_delta", delta=_stop(finish), usage=usage, **explained)
        return last + named_event("message_stop")

    def _failed(self, error: ApiError, in_block: bool) -> bytes:
        return named_event("error", error=anthropic_error(error)["error"], **explanation(self._generation))

    def _message(self) -> Json:
        return {
            "id": f"msg_{self._generation.request.caller.id}",
            "type": "message",
            "role": "assistant",
            "model": self._generation.plan.served.name,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage(self._generation.usage),
        }


def anthropic_error(error: ApiError) -> dict[str, object]:
    kind = _ERROR_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
    message = error.message
    if isinstance(error, ContextOverflow):  # Claude Code compacts its history on these words.
        message = f"prompt is too long: {error.tokens} tokens > {error.limit - 1} maximum"
    return {"type": "error", "error": {"type": kind, "message": message}}


def _block(opener: Opener) -> Json:
    if isinstance(opener, CallStart):
        return {"type": "tool_use", "id": opener.id, "name": opener.name, "input": {}}
    if isinstance(opener, Reasoning):
        return {"type": "thinking", "thinking": "", "signature": ""}
    return {"type": "text", "text": ""}


def _input(arguments: str, cut: bool) -> object:
    """It must be an object. Of a cut call it is what the SDK makes of the stream: the finished members."""
    for partial in (False, cut):
        try:
            value = from_json(arguments, allow_inf_nan=False, allow_partial=partial)
        except ValueError:
            continue
        if isinstance(value, dict):
            return Fragment(to_json(value, inf_nan_mode="null") if partial else arguments)
    return {"raw_arguments": arguments}


def _stop(finish: Finish) -> Json:
    if finish.reason == "stop" and finish.stop_string is not None:
        return {"stop_reason": "stop_sequence", "stop_sequence": finish.stop_string}
    return {"stop_reason": _STOP_REASONS[finish.reason], "stop_sequence": None}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
    }

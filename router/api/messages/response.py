"""A Messages answer, streamed and whole."""

from orjson import Fragment, dumps
from pydantic_core import from_json

from thinkrelay.parsers import Arguments, CallEnd, CallStart, Content, Finish, Reasoning
from thinkrelay.router.api.blocks import BlockStream, Closing, Json, Opener, State, named_event
from thinkrelay.router.api.fields import explanation
from thinkrelay.router.api.message_parts import seal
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
_STOP_REASONS = {
    "stop": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "unmet": "schema_enforcement_failed",
}
_RAW_ARGUMENTS = "raw_arguments"  # `input` must be an object, so this key holds any other text.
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
    """Keeps only the open call's arguments, and a thought that is omitted: that travels in its signature."""

    def __init__(self, generation: Generation, omits_thinking: bool) -> None:
        super().__init__()
        self._generation, self._omits_thinking = generation, omits_thinking
        self._kept: list[str] | None = None
        self._left_open = False  # Some call's block got no `content_block_stop`.

    def is_stop_reason(self, error: ApiError) -> bool:
        """In this API, an answer that fails a strict schema is a message and no error."""
        return error.code == "constraint_unmet" and self._generation.plan.prompt.spec.strict

    def error(self, error: ApiError) -> bytes:
        if self.is_stop_reason(error):
            return self.events(0, [Finish("unmet")]) + self.end()
        return super().error(error)

    def whole(self, answer: Collector) -> Json:
        failed = [Finish("unmet")] if self._generation.error else []
        *events, finish = merged([*answer.events(0), *failed])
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
                    content.append(_block(event) | {"input": {_RAW_ARGUMENTS: ""}})
                case Arguments(_, text):
                    content[-1]["input"] = {_RAW_ARGUMENTS: text}
                case CallEnd():
                    content[-1]["input"] = _input(content[-1]["input"][_RAW_ARGUMENTS])
        return self._message() | {"content": content} | self._stop(finish) | self._extensions()

    def ping(self) -> bytes:
        return named_event("ping")

    def _started(self) -> bytes:
        return named_event("message_start", message=self._message())

    def _opened(self, opener: Opener) -> bytes:
        self._delta = _DELTA % (self.index, _DELTAS[self.state])
        omitted = self._omits_thinking and self.state is State.THOUGHT
        self._kept = [] if omitted or self.state is State.CALL else None
        return named_event("content_block_start", index=self.index, content_block=_block(opener))

    def _grown(self, text: str) -> bytes:
        if self._kept is not None:
            self._kept.append(text)
            if self.state is State.THOUGHT:
                return b""
        return self._delta % dumps(text)

    def _closed(self, closing: Closing) -> bytes:
        stop, kept = named_event("content_block_stop", index=self.index), "".join(self._kept or ())
        if self.state is State.THOUGHT:
            delta = {"type": "signature_delta", "signature": seal(kept)}
            return named_event("content_block_delta", index=self.index, delta=delta) + stop
        if self.state is State.TEXT or closing is Closing.WHOLE:
            return stop
        # A call that no client can read cannot be run, and closing it lets an agent tell the model so.
        if closing is Closing.BROKEN and not _sdk_would_complete(kept):
            return stop
        self._left_open = True
        return b""

    def _ended(self, finish: Finish) -> bytes:
        usage = _usage(self._generation.usage)
        last = named_event("message_delta", delta=self._stop(finish), usage=usage, **self._extensions())
        return last + named_event("message_stop")

    def _stop(self, finish: Finish) -> Json:
        if finish.reason == "stop" and finish.stop_string is not None:
            return {"stop_reason": "stop_sequence", "stop_sequence": finish.stop_string}
        reason = _STOP_REASONS[finish.reason]
        if finish.reason == "length" and self._context_is_full():
            reason = "model_context_window_exceeded"
        elif finish.reason == "tool_calls" and self._left_open:
            reason = "max_tokens"  # After `tool_use`, the SDKs would run the call as they have completed it.
        return {"stop_reason": reason, "stop_sequence": None}

    def _context_is_full(self) -> bool:
        """Whether the context cut the answer short of the request's own limit."""
        generation = self._generation
        limit = generation.choices[0].transcript.max_tokens
        return generation.usage.completion_tokens >= limit and limit != generation.request.sampling.max_tokens

    def _extensions(self) -> Json:
        error = self._generation.error
        return ({"schema_error": error.message} if error else {}) | explanation(self._generation)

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


def _input(arguments: str) -> object:
    try:
        if isinstance(from_json(arguments, allow_inf_nan=False), dict):
            return Fragment(arguments)
    except ValueError:
        pass
    return {_RAW_ARGUMENTS: arguments}


def _sdk_would_complete(arguments: str) -> bool:
    """The SDKs read a stream's arguments as partial JSON, and so make an object of any beginning of one."""
    try:
        from_json(arguments.strip() or "{}", allow_partial=True)
    except ValueError:
        return False
    return True


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
    }

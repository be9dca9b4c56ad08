"""A Chat Completions answer, streamed and whole."""

import time
from collections.abc import Sequence

from orjson import dumps

from thinkrelay.parsers import Arguments, CallStart, Content, Finish, Reasoning, Vocabulary
from thinkrelay.router.answer import AnswerEvent, Collector, Logprob, Usage
from thinkrelay.router.api.endpoint import openai_error
from thinkrelay.router.errors import ApiError
from thinkrelay.router.generation.generation import Generation

DONE = b"data: [DONE]\n\n"


class ChatStream:
    """All that surrounds a token's text is serialised once."""

    def __init__(self, generation: Generation, model: str, reasoning_field: str, include_usage: bool) -> None:
        self._generation, self._include_usage = generation, include_usage
        self._envelope = _envelope(generation, model, "chat.completion.chunk")
        head = b"data: " + dumps(self._envelope)[:-1].replace(b"%", b"%%")
        # Each takes the choice's index first.
        self._chunk = head + b',"choices":[{"index":%d,"delta":%b,%b}]}\n\n'
        delta = head + b',"choices":[{"index":%d,"delta":{@},"finish_reason":null}]}\n\n'
        self._reasoning = _fill(delta, dumps(reasoning_field) + b":%b")
        self._content = _fill(delta, b'"content":%b')
        self._arguments = _fill(delta, b'"tool_calls":[{"index":%d,"function":{"arguments":%b}}]')

    def start(self) -> bytes:
        opening = (b'{"role":"assistant","content":""}', b'"finish_reason":null')
        return b"".join(self._chunk % (choice, *opening) for choice in range(self._generation.request.n))

    def events(self, choice: int, events: Sequence[AnswerEvent]) -> bytes:
        data = b""
        for event in events:
            if type(event) is Reasoning:
                data += self._reasoning % (choice, dumps(event.text))
            elif type(event) is Content:
                data += self._content % (choice, dumps(event.text))
            elif type(event) is Arguments:
                data += self._arguments % (choice, event.index, dumps(event.text))
            else:
                data += self._rarer_event(choice, event)
        return data

    def ping(self) -> bytes:
        return b": ping\n\n"

    def end(self) -> bytes:
        last: dict[str, object] = {"usage": _usage(self._generation.usage)} if self._include_usage else {}
        last |= _explanation(self._generation)
        return (_event({**self._envelope, "choices": [], **last}) if last else b"") + DONE

    def error(self, error: ApiError) -> bytes:
        return _event(openai_error(error) | _explanation(self._generation)) + DONE

    def _rarer_event(self, choice: int, event: AnswerEvent) -> bytes:
        match event:
            case CallStart():
                call = {"index": event.index, **_call(event.id, event.name, "")}
                return self._chunk % (choice, dumps({"tool_calls": [call]}), b'"finish_reason":null')
            case Finish():
                return self._chunk % (choice, b"{}", b'"finish_reason":' + dumps(event.reason))
            case Logprob():
                logprobs = _logprobs([event], self._generation.plan.model.vocabulary)
                return self._chunk % (choice, b"{}", b'"logprobs":%b,"finish_reason":null' % dumps(logprobs))
        return b""


def whole(generation: Generation, answer: Collector, model: str, reasoning_field: str) -> dict[str, object]:
    choices = []
    for index in range(generation.request.n):
        collected = answer.message(index)
        message: dict[str, object] = {"role": "assistant", "content": collected.content}
        if collected.reasoning:
            message[reasoning_field] = collected.reasoning
        if collected.calls:
            message["content"] = collected.content or None
            message["tool_calls"] = [_call(call.id, call.name, call.arguments) for call in collected.calls]
        logprobs = None
        if generation.request.sampling.top_logprobs is not None:
            logprobs = _logprobs(answer.logprobs(index), generation.plan.model.vocabulary)
        choices.append(
            {
                "index": index,
                "message": message,
                "logprobs": logprobs,
                "finish_reason": collected.finish_reason,
            }
        )
    body = {"choices": choices, "usage": _usage(generation.usage)}
    return _envelope(generation, model, "chat.completion") | body | _explanation(generation)


def _fill(delta: bytes, fields: bytes) -> bytes:
    before, _, after = delta.rpartition(b"@")
    return before + fields + after


def _event(body: dict[str, object]) -> bytes:
    return b"data: " + dumps(body) + b"\n\n"


def _envelope(generation: Generation, model: str, kind: str) -> dict[str, object]:
    return {
        "id": f"chatcmpl-{generation.request.caller.id}",
        "object": kind,
        "created": int(time.time()),
        "model": model,
    }


def _explanation(generation: Generation) -> dict[str, object]:
    return {"explain": generation.explanation()} if generation.request.explain else {}


def _call(call_id: str, name: str, arguments: str) -> dict[str, object]:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _usage(usage: Usage) -> dict[str, object]:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def _logprobs(entries: list[Logprob], vocabulary: Vocabulary) -> dict[str, object]:
    def described(token: int, logprob: float) -> dict[str, object]:
        data = vocabulary.token_bytes(token)
        # JSON has no minus infinity, and OpenAI's stand-in for it is -9999.
        return {"token": data.decode(errors="replace"), "logprob": max(logprob, -9999.0), "bytes": list(data)}

    content = [
        described(entry.token, entry.logprob)
        | {"top_logprobs": [described(*other) for other in entry.alternatives]}
        for entry in entries
    ]
    return {"content": content, "refusal": None}

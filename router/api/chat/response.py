"""A Chat Completions answer, streamed and whole."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from orjson import Fragment, dumps

from thinkrelay.parsers import Arguments, CallStart, Content, Finish, Reasoning, Vocabulary
from thinkrelay.router.api.chunks import (
    LEAST_LOGPROB,
    ChunkStream,
    Extras,
    envelope,
    prompt_logprobs_json,
    usage_json,
)
from thinkrelay.router.api.fields import explanation
from thinkrelay.router.api.long_replies import Sliced
from thinkrelay.router.event_stream import AnswerEvent, Collector, Logprob
from thinkrelay.router.generation.generation import Generation

_SPELLED_TOKENS = 2**15  # Each takes about 250 bytes.


class ChatStream(ChunkStream):
    """All that surrounds a token's text is serialised once."""

    def __init__(self, generation: Generation, reasoning_field: str, extras: Extras) -> None:
        opening = envelope(generation, "chatcmpl", "chat.completion.chunk")
        super().__init__(generation, opening, extras)
        # Each of these templates takes the choice's index first.
        self._chunk = self._head + b',"choices":[{"index":%d,"delta":%b,%b}]}\n\n'
        delta = self._head + b',"choices":[{"index":%d,"delta":{@},"finish_reason":null}]}\n\n'
        scored = b',"choices":[{"index":%d,"delta":{},"logprobs":{@},"finish_reason":null}]}\n\n'
        self._logprobs = _fill(self._head + scored, b'"content":[%b],"refusal":null')
        self._token_json = _token_speller(generation.plan.model.vocabulary)
        self._reasoning = _fill(delta, dumps(reasoning_field) + b":%b")
        self._content = _fill(delta, b'"content":%b')
        self._arguments = _fill(delta, b'"tool_calls":[{"index":%d,"function":{"arguments":%b}}]')

    def start(self) -> bytes:
        opening = (b'{"role":"assistant","content":""}', b'"finish_reason":null')
        data = b"".join(self._chunk % (choice, *opening) for choice in range(self._generation.request.n))
        if self._extras.token_ids:  # vLLM puts the prompt's ids beside the first chunk's choices.
            ids = dumps(self._generation.plan.prompt.ids.tolist())
            return data.replace(b',"choices":', b',"prompt_token_ids":%b,"choices":' % ids, 1)
        return data

    def events(self, choice: int, events: Sequence[AnswerEvent]) -> bytes:
        data = b""
        for event in events:
            if type(event) is Reasoning:
                data += self._reasoning % (choice, dumps(event.text))
            elif type(event) is Content:
                data += self._content % (choice, dumps(event.text))
            elif type(event) is Arguments:
                data += self._arguments % (choice, event.index, dumps(event.text))
            elif type(event) is Logprob:
                data += self._logprobs % (choice, _logprob(event, self._token_json))
            else:
                data += self._rarer_event(choice, event)
        return data

    def _rarer_event(self, choice: int, event: AnswerEvent) -> bytes:
        match event:
            case CallStart():
                call = {"index": event.index, **_call(event.id, event.name, "")}
                return self._chunk % (choice, dumps({"tool_calls": [call]}), b'"finish_reason":null')
            case Finish():
                return self._chunk % (choice, b"{}", b'"finish_reason":' + dumps(event.reason))
        return b""


def whole(
    generation: Generation, answer: Collector, reasoning_field: str, extras: Extras
) -> dict[str, object]:
    def choice(index: int) -> dict[str, object]:
        collected = answer.message(index)
        message: dict[str, object] = {"role": "assistant", "content": collected.content}
        if collected.reasoning:
            message[reasoning_field] = collected.reasoning
        if collected.calls:
            message["content"] = collected.content or None
            message["tool_calls"] = [_call(call.id, call.name, call.arguments) for call in collected.calls]
        logprobs = None
        if generation.request.sampling.top_logprobs is not None:
            token_json = _token_speller(generation.plan.model.vocabulary)
            entries = (Fragment(_logprob(entry, token_json)) for entry in answer.logprobs(index))
            logprobs = {"content": Sliced(entries, 64), "refusal": None}
        return {
            "index": index,
            "message": message,
            "logprobs": logprobs,
            "finish_reason": collected.finish_reason,
            **({"token_ids": answer.token_ids(index)} if extras.token_ids else {}),
        }

    body: dict[str, object] = {
        "choices": Sliced(map(choice, range(generation.request.n)), 1),
        "usage": usage_json(generation.usage),
    }
    if extras.prompt_logprobs:
        body["prompt_logprobs"] = prompt_logprobs_json(generation, 0)
    if extras.token_ids:
        body["prompt_token_ids"] = generation.plan.prompt.ids.tolist()
    return envelope(generation, "chatcmpl", "chat.completion") | body | explanation(generation)


def _fill(delta: bytes, fields: bytes) -> bytes:
    before, _, after = delta.rpartition(b"@")
    return before + fields + after


def _call(call_id: str, name: str, arguments: str) -> dict[str, object]:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


@lru_cache(maxsize=16)
def _token_speller(vocabulary: Vocabulary) -> Callable[[int], bytes]:
    """Return a function that gives a token's JSON, as a `%` template that lacks only the logprob."""

    @lru_cache(maxsize=_SPELLED_TOKENS)
    def token_json(token: int) -> bytes:
        data = vocabulary.token_bytes(token)
        text = dumps(data.decode(errors="replace")).replace(b"%", b"%%")
        return b'{"token":%b,"logprob":%%b,"bytes":%b}' % (text, dumps(list(data)))

    return token_json


def _logprob(entry: Logprob, token_json: Callable[[int], bytes]) -> bytes:
    tokens, logprobs = entry.top()
    logprobs.insert(0, entry.logprob)
    if min(logprobs) < LEAST_LOGPROB:
        logprobs = [max(logprob, LEAST_LOGPROB) for logprob in logprobs]
    others = b",".join(map(token_json, tokens))
    template = b'%b,"top_logprobs":[%b]}' % (token_json(entry.token)[:-1], others)
    return template % tuple(dumps(logprobs)[1:-1].split(b","))

"""`POST /v1/completions`: a prompt that goes to the model as it is, and its text unparsed."""

from collections.abc import Sequence

from aiohttp import web
from orjson import dumps
from pydantic import StrictInt

from thinkrelay.parsers import Content, Finish, Vocabulary
from thinkrelay.router.api import sse
from thinkrelay.router.api.chunks import LEAST_LOGPROB, ChunkStream, envelope, usage_json
from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error
from thinkrelay.router.api.fields import Items, SamplingParameters, fields_renamed
from thinkrelay.router.errors import invalid
from thinkrelay.router.event_stream import AnswerEvent, Collector, Logprob
from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.request import Caller, RawPrompt, Request

_FIELD_NAMES = {"messages": "prompt", "top_logprobs": "logprobs"}


class CompletionBody(SamplingParameters):
    ignored = frozenset({"user"})
    fixed = {"best_of": 1, "echo": False, "suffix": ""}  # noqa: RUF012

    prompt: str | Items[StrictInt] | Items[str] | Items[Items[StrictInt]]
    logprobs: int | None = None

    def request(self, caller: Caller) -> Request:
        return Request(
            caller=caller,
            model=self.model,
            input=RawPrompt(self._one_prompt(), self.stop_strings),
            sampling=self.sampling(self.max_tokens, self.logprobs),
            n=1 if self.n is None else self.n,
            stream=bool(self.stream),
        )

    def _one_prompt(self) -> str | list[int]:
        match self.prompt:
            case [str() | list() as only]:
                return only
            case [str() | list(), *_]:
                raise invalid("prompt", "a batch is not supported: send one request for each prompt")
        return self.prompt  # type: ignore[return-value]


class _Logprobs:
    """One choice's, with the place of each token in its text."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._offset = vocabulary, 0

    def describe(self, entries: list[Logprob]) -> dict[str, object]:
        offsets = []
        for entry in entries:
            offsets.append(self._offset)
            # A character counts at its first byte.
            self._offset += sum(byte & 0xC0 != 0x80 for byte in self._vocabulary.token_bytes(entry.token))
        return {
            "tokens": [self._text(entry.token) for entry in entries],
            "token_logprobs": [max(entry.logprob, LEAST_LOGPROB) for entry in entries],
            "top_logprobs": [
                {self._text(token): max(logprob, LEAST_LOGPROB) for token, logprob in entry.alternatives}
                for entry in entries
            ],
            "text_offset": offsets,
        }

    def _text(self, token: int) -> str:
        return self._vocabulary.token_bytes(token).decode(errors="backslashreplace")


class CompletionStream(ChunkStream):
    def __init__(self, generation: Generation, include_usage: bool) -> None:
        super().__init__(generation, envelope(generation, "cmpl", "text_completion"), include_usage)
        self._chunk = (
            self._head + b',"choices":[{"index":%d,"text":%b,"logprobs":%b,"finish_reason":%b}]}\n\n'
        )
        self._logprobs = [_Logprobs(generation.plan.model.vocabulary) for _ in range(generation.request.n)]

    def start(self) -> bytes:
        return b""

    def events(self, choice: int, events: Sequence[AnswerEvent]) -> bytes:
        data = b""
        for event in events:
            if type(event) is Content:
                data += self._chunk % (choice, dumps(event.text), b"null", b"null")
            elif type(event) is Logprob:
                logprobs = dumps(self._logprobs[choice].describe([event]))
                data += self._chunk % (choice, b'""', logprobs, b"null")
            elif type(event) is Finish:
                data += self._chunk % (choice, b'""', b"null", dumps(event.reason))
        return data


def _whole(generation: Generation, answer: Collector) -> dict[str, object]:
    choices = []
    for index in range(generation.request.n):
        message, logprobs = answer.message(index), None
        if generation.request.sampling.top_logprobs is not None:
            logprobs = _Logprobs(generation.plan.model.vocabulary).describe(answer.logprobs(index))
        choices.append(
            {
                "index": index,
                "text": message.content,
                "logprobs": logprobs,
                "finish_reason": message.finish_reason,
            }
        )
    body = {"choices": choices, "usage": usage_json(generation.usage)}
    return envelope(generation, "cmpl", "text_completion") | body


async def _complete(exchange: Exchange) -> web.StreamResponse:
    body = await exchange.body(CompletionBody)
    request, include_usage = body.request(exchange.caller), body.include_usage
    del body
    with fields_renamed(_FIELD_NAMES):
        generation = await exchange.pipeline.prepare(request, exchange.progress)
    if request.stream:
        return await sse.stream(exchange, generation, CompletionStream(generation, include_usage))
    return exchange.reply(_whole(generation, await generation.collect()))


ENDPOINTS = [Endpoint("POST", "/v1/completions", "completions", _complete, openai_error)]

"""`POST /v1/completions`: prompts that go to the model as they are, and its text unparsed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, chain, islice
from typing import Any, NamedTuple

from aiohttp import web
from orjson import dumps
from pydantic import StrictInt

from thinkrelay.parsers import Content, Finish, OutputSpec, Vocabulary
from thinkrelay.router.api import sse
from thinkrelay.router.api.bodies import from_json
from thinkrelay.router.api.chunks import (
    LEAST_LOGPROB,
    ChunkParameters,
    ChunkStream,
    Extras,
    envelope,
    prompt_logprobs_json,
    usage_json,
    with_choice_field,
)
from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error
from thinkrelay.router.api.fields import Items
from thinkrelay.router.api.long_replies import Sliced
from thinkrelay.router.errors import invalid
from thinkrelay.router.event_stream import AnswerEvent, Collector, Logprob
from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.prepare.job import Job
from thinkrelay.router.request import Caller, RawPrompt, Request, Sampling

Given = str | list[int]
Columns = dict[str, Iterable[Any]]


class CompletionBody(ChunkParameters):
    api = "completions"
    without_effect = frozenset({"parallel_tool_calls"})
    renamed = {"messages": "prompt", "top_logprobs": "logprobs"}  # noqa: RUF012

    prompt: str | Items[StrictInt] | Items[str] | Items[Items[StrictInt]]
    logprobs: int | None = None
    echo: bool | None = None

    def prompts(self) -> Sequence[Given]:
        return batch_of(self.prompt)

    def sampling(self, top_logprobs: int | None = None) -> Sampling:
        sampling = super().sampling(self.logprobs)
        echoes_scores = self.echo and not sampling.scores_prompt
        return replace(sampling, prompt_logprobs=self.logprobs) if echoes_scores else sampling

    def request(self, caller: Caller, most_choices: int) -> Request:
        limit_batch(len(self.prompts()), self.n, most_choices)
        output = self._with_extensions(OutputSpec())
        first, *more = (RawPrompt(prompt, output) for prompt in self.prompts())
        return Request(
            caller=caller,
            model=self.model or "",
            input=first,
            more_prompts=more,
            sampling=self.sampling(),
            n=1 if self.n is None else self.n,
            stream=bool(self.stream),
            echo=bool(self.echo),
            add_special_tokens=self.add_special_tokens,
            reports_tokens=self.extras().need_tokens,
        )


def batch_of(given: Given | list[str] | list[list[int]]) -> Sequence[Given]:
    match given:
        case [str() | list(), *_]:
            return given  # type: ignore[return-value]
    return [given]  # type: ignore[list-item]


def limit_batch(prompts: int, n: int | None, most_choices: int) -> None:
    if (choices := prompts * (n or 1)) > most_choices and prompts > 1:
        problem = f"the batch asks for {choices} choices, and the limit is {most_choices}"
        raise invalid("prompt", f"{problem} (the router's --max-choices)")


class _ChoiceText:
    """One choice's echo and logprobs, with the place of each token in its text."""

    def __init__(self, generation: Generation, index: int, echoed: Sequence[Given]) -> None:
        self._generation, self._index, self._plan = generation, index, generation.plans[index]
        self._given = echoed[index // generation.request.n] if echoed else None
        self._vocabulary: Vocabulary = self._plan.model.vocabulary
        self._offset = 0

    def echo(self) -> tuple[str, Columns | None]:
        """What comes before the answer. The prompt's logprobs are known by a choice's first event."""
        model, ids, request = self._plan.model, self._plan.prompt.ids, self._plan.request
        if self._given is None:
            return "", None
        text = self._given if isinstance(self._given, str) else model.decode(ids)
        if request.sampling.top_logprobs is None:
            return text, None
        scores = self._generation.choices[self._index].transcript.prompt_logprobs
        added = isinstance(self._given, str) and request.add_special_tokens is not False
        unwritten = len(model.encode("")) if added else 0  # These take no room in the text.
        offsets = chain([0] * unwritten, accumulate(map(self._width, ids[unwritten:]), initial=0))
        self._offset = len(text)
        later = self.describe(lambda: map(Logprob.of, ids[1:], scores))
        return text, {
            "tokens": map(self._text, ids),
            "token_logprobs": chain([None], later["token_logprobs"]),  # Nothing predicts the first token.
            "top_logprobs": chain([None], later["top_logprobs"]),
            "text_offset": islice(offsets, len(ids)),
        }

    def describe(self, entries: Callable[[], Iterable[Logprob]]) -> Columns:
        """The columns are made as they are read."""
        return {
            "tokens": (self._text(entry.token) for entry in entries()),
            "token_logprobs": (max(entry.logprob, LEAST_LOGPROB) for entry in entries()),
            "top_logprobs": map(self._alternatives, entries()),
            "text_offset": map(self._advance, entries()),
        }

    def _alternatives(self, entry: Logprob) -> dict[str, float]:
        return {self._text(token): max(logprob, LEAST_LOGPROB) for token, logprob in entry.alternatives}

    def _advance(self, entry: Logprob) -> int:
        offset, self._offset = self._offset, self._offset + self._width(entry.token)
        return offset

    def _width(self, token: int) -> int:
        """A character counts at its first byte."""
        return sum(byte & 0xC0 != 0x80 for byte in self._vocabulary.token_bytes(token))

    def _text(self, token: int) -> str:
        return self._vocabulary.token_bytes(token).decode(errors="backslashreplace")


class CompletionStream(ChunkStream):
    def __init__(self, generation: Generation, extras: Extras, echoed: Sequence[Given]) -> None:
        super().__init__(generation, envelope(generation, "cmpl", "text_completion"), extras)
        self._chunk = (
            self._head + b',"choices":[{"index":%d,"text":%b,"logprobs":%b,"finish_reason":%b}]}\n\n'
        )
        self._texts = [_ChoiceText(generation, index, echoed) for index in range(len(generation.plans))]
        self._unopened = set(range(len(self._texts)) if echoed or extras.token_ids else ())

    def events(self, choice: int, events: Sequence[AnswerEvent]) -> bytes:
        data = self._open(choice) if choice in self._unopened else b""
        for event in events:
            if type(event) is Content:
                data += self._chunk % (choice, dumps(event.text), b"null", b"null")
            elif type(event) is Logprob:
                logprobs = dumps(self._texts[choice].describe([event].__iter__), default=list)
                data += self._chunk % (choice, b'""', logprobs, b"null")
            elif type(event) is Finish:
                data += self._chunk % (choice, b'""', b"null", dumps(event.reason))
        return data

    def _open(self, choice: int) -> bytes:
        """A choice's first chunk holds what the client asked to be told of its prompt."""
        self._unopened.remove(choice)
        text, logprobs = self._texts[choice].echo()
        chunk = self._chunk % (choice, dumps(text), dumps(logprobs, default=list), b"null")
        if not self._extras.token_ids:
            return chunk
        return with_choice_field(
            chunk, "prompt_token_ids", self._generation.plans[choice].prompt.ids.tolist()
        )


def _whole(
    generation: Generation, answer: Collector, extras: Extras, echoed: Sequence[Given]
) -> dict[str, object]:
    def choice(index: int) -> dict[str, object]:
        message, described = answer.message(index), _ChoiceText(generation, index, echoed)
        (echo, before), logprobs = described.echo(), None
        if generation.request.sampling.top_logprobs is not None:
            own = described.describe(answer.logprobs(index).__iter__)
            logprobs = {name: Sliced(chain(before[name] if before else (), own[name]), 64) for name in own}
        fields: dict[str, object] = {
            "index": index,
            "text": echo + message.content,
            "logprobs": logprobs,
            "finish_reason": message.finish_reason,
        }
        if extras.prompt_logprobs:
            fields["prompt_logprobs"] = prompt_logprobs_json(generation, index)
        if extras.token_ids:
            ids = generation.plans[index].prompt.ids
            fields |= {"prompt_token_ids": ids.tolist(), "token_ids": answer.token_ids(index)}
        return fields

    choices = Sliced(map(choice, range(len(generation.plans))), 1)
    body = {"choices": choices, "usage": usage_json(generation.usage)}
    return envelope(generation, "cmpl", "text_completion") | body


class _Asked(NamedTuple):
    extras: Extras
    echoed: Sequence[Given]


def _translate(body: CompletionBody, job: Job[_Asked]) -> tuple[Request, _Asked]:
    return body.request(job.caller, job.limits.choices), _Asked(
        body.extras(), body.prompts() if body.echo else ()
    )


async def _complete(exchange: Exchange) -> web.StreamResponse:
    prepared = await exchange.prepare(from_json(CompletionBody, _translate))
    generation = exchange.pipeline.place(prepared, exchange.progress)
    extras, echoed = prepared.extras
    if prepared.request.stream:
        return await sse.stream(
            exchange, generation, CompletionStream(generation, extras, echoed).with_extras()
        )
    return await exchange.reply_in_slices(_whole(generation, await generation.collect(), extras, echoed))


ENDPOINTS = [Endpoint("POST", "/v1/completions", "completions", _complete, openai_error)]

"""`ChatService.Chat`."""

import asyncio
import dataclasses
import time
from collections import defaultdict
from collections.abc import Sequence

import orjson

from thinkrelay.parsers import Vocabulary
from thinkrelay.proto import api_pb2 as api
from thinkrelay.router.api.rpc.events import add_events, fill_logprob
from thinkrelay.router.api.rpc.method import Method, Rpc, Write, parse_message
from thinkrelay.router.api.rpc.request import FIELDS, to_request
from thinkrelay.router.errors import ApiError
from thinkrelay.router.event_stream import AnswerEvent, Logprob
from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.prepare.job import Job
from thinkrelay.router.request import Request

MOST_EVENTS = 1024  # So many may wait for a client or share a message, which clients limit to 4 MiB.
_MOST_LOGPROB_EVENTS = 256  # Each takes about twenty times as long to write.
_BUSY_SECONDS = 0.005
_LONGEST_REST_SECONDS = 0.25


class _Outbox:
    """The sink of a gRPC answer. grpcio's cost is by the message, so what waits goes out together."""

    def __init__(self, vocabulary: Vocabulary, streams: bool, with_logprobs: bool) -> None:
        self._vocabulary, self._streams = vocabulary, streams
        self._events_a_message = _MOST_LOGPROB_EVENTS if with_logprobs else MOST_EVENTS
        self._events: defaultdict[int, list[AnswerEvent]] = defaultdict(list)
        self._given: set[int] = set()  # The client has events of these choices.
        self._room = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._news: asyncio.Future[None] | None = None
        self.waiting = 0

    @property
    def congested(self) -> bool:
        return self._streams and self.waiting >= MOST_EVENTS

    async def drained(self) -> None:
        while self.congested:
            self._room.clear()
            await self._room.wait()

    def begin(self) -> None:
        pass

    def write(self, choice: int, events: Sequence[AnswerEvent]) -> None:
        self._events[choice] += events
        self.waiting += len(events)
        if self._streams:
            self.wake()

    def news(self) -> "asyncio.Future[None]":
        """This is done at the next `wake`. An `asyncio.Event` would cost as much as parsing the token."""
        self._news = self._loop.create_future()
        return self._news

    def wake(self) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)

    def retract(self, choice: int) -> bool:
        if choice in self._given:
            return False
        self.waiting -= len(self._events.pop(choice, ()))
        self._room.set()
        return True

    def take(self, response: api.ChatResponse) -> None:
        room = self._events_a_message
        for choice in list(self._events):
            events = self._events.pop(choice)
            add_events(response, choice, events[:room], self._vocabulary)
            self._given.add(choice)
            if len(events) > room:
                self._events[choice] = events[room:]
            room -= min(len(events), room)
            if not room:
                break
        self.waiting -= self._events_a_message - room
        self._room.set()


def _decode(job: Job[None]) -> tuple[Request, None]:
    return to_request(parse_message(job.data, api.ChatRequest), job.caller, job.strict_fields), None


async def _chat(rpc: Rpc) -> None:
    prepared = await rpc.prepare(api.ChatRequest, _decode)
    request, generation = prepared.request, rpc.pipeline.place(prepared, rpc.progress)
    outbox = _Outbox(
        generation.plan.model.vocabulary, request.stream, request.sampling.top_logprobs is not None
    )
    run = asyncio.create_task(generation.run(outbox))
    run.add_done_callback(lambda _: outbox.wake())
    try:
        async with rpc.writer() as write:
            await _send(write, generation, outbox, run)
    except ApiError as error:
        generation.fail(error)
        raise
    finally:
        run.cancel()
        await asyncio.gather(run, return_exceptions=True)


async def _send(write: Write, generation: Generation, outbox: _Outbox, run: asyncio.Task[None]) -> None:
    request = generation.request
    response = api.ChatResponse(request_id=request.caller.id, model=generation.plan.served.name)
    if request.reports_tokens:
        response.prompt_token_ids.extend(generation.plan.prompt.ids)
    while not run.done() or (outbox.waiting and (request.stream or not generation.error)):
        if outbox.waiting and (request.stream or run.done()):
            outbox.take(response)
            if run.done() and not outbox.waiting:
                break
            began = time.monotonic()
            await write(response)
            response = api.ChatResponse()
            # A write that took long found the router busy. Resting as long leaves the links half of its time,
            # so that events gather here and share messages, rather than fall behind in the links one by one.
            took = time.monotonic() - began
            if took > _BUSY_SECONDS and outbox.waiting < MOST_EVENTS:
                await asyncio.wait([run], timeout=min(took, _LONGEST_REST_SECONDS))
        else:
            await outbox.news()
    if not generation.error:
        response = await _add_prompt_logprobs(write, generation, response)
        response.usage.CopyFrom(api.Usage(**dataclasses.asdict(generation.usage)))
    if request.explain:
        response.explanation_json = orjson.dumps(generation.explanation()).decode()
    if response.events or request.explain or not generation.error:
        await write(response)
    run.result()


async def _add_prompt_logprobs(
    write: Write, generation: Generation, response: api.ChatResponse
) -> api.ChatResponse:
    """They may fill many messages. The last is returned unsent."""
    plan, scores = generation.plan, generation.choices[0].transcript.prompt_logprobs
    for place, score in enumerate(scores, 1):
        entry = Logprob.of(plan.prompt.ids[place], score)
        fill_logprob(response.prompt_logprobs.add(), entry, plan.model.vocabulary)
        if place % _MOST_LOGPROB_EVENTS == 0:
            await write(response)
            response = api.ChatResponse()
    return response


CHAT = Method("Chat", "grpc", _chat, FIELDS)

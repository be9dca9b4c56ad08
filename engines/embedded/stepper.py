"""The thread that runs the model. Sequences join and leave its batch between any two steps."""

import asyncio
import logging
import queue
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from thinkrelay.engines.embedded.cache import Memory
from thinkrelay.engines.embedded.model import Batch, Model
from thinkrelay.engines.embedded.transfer import FirstStep
from thinkrelay.engines.embedded.vision import Scene
from thinkrelay.engines.embedded.writer import Writer, Written
from thinkrelay.engines.protocol import Emit, EngineError, Task
from thinkrelay.proto import relay_pb2 as wire

log = logging.getLogger(__name__)

# Rows are padded to the longest, so a long sequence may have to wait for a smaller batch.
BATCH_BYTES = 2 << 30


@dataclass(eq=False, slots=True)
class _Job:
    writer: Writer
    emit: Emit
    done: asyncio.Future[Memory | None]  # cancelled when nobody wants the rest
    memory: Memory | None  # while it waits to join the batch
    scene: Scene | None
    prompt_only: bool
    reading: Iterator[tuple[torch.Tensor, Memory] | None] | None = None
    over: bool = False

    @property
    def wanted(self) -> bool:
        return not (self.over or self.done.done())


class Stepper:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._arrivals: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        # The rest belongs to the thread.
        self._unread: deque[_Job] = deque()
        self._joining: deque[_Job] = deque()
        self._rows: list[_Job] = []
        self._batch: Batch | None = None
        self._news: list[tuple[_Job, Written | EngineError, bool]] = []
        self._thread = threading.Thread(target=self._run, name="stepper", daemon=True)
        self._thread.start()

    def writer(self, task: Task, length: int, first: FirstStep | None) -> Writer:
        return Writer(task, self.model, length, first)

    async def run(
        self,
        writer: Writer,
        emit: Emit,
        memory: Memory | None = None,
        *,
        scene: Scene | None = None,
        prompt_only: bool = False,
    ) -> Memory | None:
        """Write an answer, reading the prompt first unless its memory is given.

        With `prompt_only` it stops after one token, and returns the memory if the answer goes on.
        """
        job = _Job(writer, emit, asyncio.get_running_loop().create_future(), memory, scene, prompt_only)
        del memory  # the batch takes a copy
        self._arrivals.put(job)
        return await job.done

    async def close(self) -> None:
        self._arrivals.put(None)
        await asyncio.to_thread(self._thread.join)

    def _run(self) -> None:
        while self._admit():
            self._read()
            self._report()
            self._step()
            self._report()
        for job in (*self._unread, *self._joining, *self._rows):
            self._news.append((job, EngineError(wire.OUTCOME_CRASHED, "the engine has shut down"), True))
        self._report()

    def _admit(self) -> bool:
        """Take in what has arrived, sleeping while there is nothing to do. False means stop."""
        while not (self._unread or self._joining or self._rows) or not self._arrivals.empty():
            if not self._take(self._arrivals.get()):
                return False
        self._unread, self._joining = _in_turn(self._unread), _in_turn(self._joining)
        return True

    def _take(self, job: _Job | None) -> bool:
        if job is not None:
            (self._unread if job.memory is None else self._joining).append(job)
        return job is not None

    def _read(self) -> None:
        """Read one chunk of the prompt whose turn it is."""
        if not self._unread:
            return
        job = self._unread[0]
        job.reading = job.reading or self.model.read(job.writer.prompt, job.writer.prompt_scorer, job.scene)
        try:
            result = next(job.reading)
        except Exception as error:
            self._fail([job], error)
            return
        if result is not None:
            self._unread.popleft()
            job.reading = None
            self._write(job, result[0])
            if job.writer.ending is None:
                job.memory = result[1]
            if job.wanted:
                self._joining.append(job)

    def _step(self) -> None:
        try:
            self._regroup()
            if self._batch is None:
                return
            logits = self._batch.step([job.writer.last for job in self._rows])
        except Exception as error:
            self._fail(self._rows, error)
            self._rows, self._batch = [], None
            return
        for job, row in zip(self._rows, logits, strict=True):
            self._write(job, row)

    def _regroup(self) -> None:
        staying = [row for row, job in enumerate(self._rows) if job.wanted]
        if len(staying) == len(self._rows) and not self._joining:
            return
        rows = [self._rows[row] for row in staying]
        memories = [self._batch.memory(row) for row in staying] if self._batch else []
        largest = max((memory.size for memory in memories), default=0)
        while self._joining and (memory := self._joining[0].memory) is not None:
            largest = max(largest, memory.size)
            if rows and largest * (len(rows) + 1) > BATCH_BYTES:
                break
            rows.append(self._joining.popleft())
            memories.append(memory)
            rows[-1].memory = None
        if rows != self._rows:
            self._rows = rows
            self._batch = Batch(self.model, memories) if rows else None

    def _write(self, job: _Job, logits: torch.Tensor) -> None:
        try:
            written = job.writer.write(logits)
        except Exception as error:
            self._fail([job], error)
        else:
            job.over = job.prompt_only or job.writer.ending is not None
            self._news.append((job, written, job.over))

    def _fail(self, jobs: list[_Job], error: Exception) -> None:
        if not isinstance(error, EngineError):
            log.error("a step of the model failed", exc_info=error)
            error = EngineError(wire.OUTCOME_FAILED, f"the model failed: {error}")
        for job in jobs:
            job.over = True
            self._news.append((job, error, True))

    def _report(self) -> None:
        if self._news:
            self._news[0][0].done.get_loop().call_soon_threadsafe(_deliver, self._news)
            self._news = []


def _in_turn(jobs: deque[_Job]) -> deque[_Job]:
    return deque(sorted((job for job in jobs if job.wanted), key=lambda job: job.writer.priority))


def _deliver(news: list[tuple[_Job, Written | EngineError, bool]]) -> None:
    """On the event loop: all of one step's tokens in one go, so that they share a frame."""
    for job, event, last in news:
        if job.done.done():
            continue
        if isinstance(event, EngineError):
            job.done.set_exception(event)
            continue
        try:
            job.emit(*event)
        except Exception as error:
            job.done.set_exception(error)
        if last and not job.done.done():
            job.done.set_result(job.memory)

"""The `Engine` protocol over a model in this process."""

import asyncio
import contextlib
import heapq
import itertools
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from thinkrelay.engines.embedded.transfer import Shelf, Ticket, pull
from thinkrelay.engines.protocol import Emit, Ending, EngineError, Prefilled, Task
from thinkrelay.net import shared_secret
from thinkrelay.proto import relay_pb2 as wire

if TYPE_CHECKING:
    from thinkrelay.engines.embedded.cache import Memory
    from thinkrelay.engines.embedded.stepper import Stepper
    from thinkrelay.engines.embedded.vision import Scene

MAX_RUNNING = 32
_PROMPTS_AT_ONCE = 2  # one is read while the other's cache is packed


class EmbeddedEngine:
    """The constructor is cheap: `describe` imports torch and loads the weights, off the event loop."""

    def __init__(
        self,
        folder: Path,
        role: wire.Role,
        *,
        host: str,
        advertise_host: str,
        kv_port: int = 0,
        secret: str | None = None,
        dtype: str = "auto",
        device: str = "auto",
        lease_seconds: float = 30,
    ) -> None:
        self._folder = folder
        self._role = role
        self._kv_address = host, kv_port
        credentials = shared_secret.derive(secret) if secret else None
        self._tls = credentials.context(server=role == wire.ROLE_PREFILL) if credentials else None
        self._dtype = dtype
        self._device = device
        self._lease_seconds = lease_seconds
        self._shelf = Shelf(advertise_host, self._tls, lease_seconds)
        self._starting: asyncio.Task[Stepper] | None = None
        self._slots = Turnstile(MAX_RUNNING)
        self._reading = Turnstile(_PROMPTS_AT_ONCE)
        self._looking = Turnstile(1)  # Pixels take far more memory than what the encoder makes of them.
        self._held = 0

    async def describe(self) -> wire.Capabilities:
        model = (await self._stepper()).model
        return wire.Capabilities(
            engine=f"embedded ({model.device.type}, {model.dtype})",
            kv_protocol=f"embedded/1 ({model.architecture}, {model.dtype})",
            model=str(self._folder),
            context_length=model.context_length,
            max_running=MAX_RUNNING,
            defers_grammar=True,
            advances_grammar=True,
            decodes_alone=True,
            features=[
                *(wire.FEATURE_MIN_TOKENS, wire.FEATURE_PRIORITY, wire.FEATURE_PROMPT_LOGPROBS),
                wire.FEATURE_CACHE_SALT,  # It has no prefix cache, and remembers images by their salt.
                *([wire.FEATURE_IMAGES] if model.vision else ()),
            ],
        )

    async def load(self) -> wire.EngineLoad:
        running = min(self._held, MAX_RUNNING)
        return wire.EngineLoad(running_requests=running, queued_requests=self._held - running, cache_tokens=0)

    async def prefill(self, task: Task, ready: Callable[[Prefilled], None]) -> Ending:
        logprobs: list[wire.TokenLogprob] = []

        def keep(_tokens: Sequence[int], entries: Sequence[wire.TokenLogprob]) -> None:
            logprobs.extend(entries)

        async with self._slot(task) as stepper:
            scene = await self._look(stepper, task)
            length = len(scene.ids if scene else task.prompt)
            writer = await asyncio.to_thread(stepper.writer, task, length, None)
            async with self._reading.place(task.priority):
                await self._shelf.has_room()
                memory = await stepper.run(writer, keep, scene=scene, prompt_only=True)
                parcel = None if memory is None else self._shelf.put(await asyncio.to_thread(memory.to_bytes))
        ticket = Ticket(
            first=writer.first_step(),
            parcel=parcel,
            added_tokens=length - len(task.prompt),
            shift=memory.shift if memory else 0,
        )
        ready(Prefilled(ticket.model_dump_json().encode(), [writer.last], logprobs, self._lease_seconds))
        return Ending(prompt_logprobs=tuple(writer.prompt_logprobs))

    async def generate(self, task: Task, prefilled: Prefilled | None, emit: Emit) -> Ending:
        ticket = None if prefilled is None else Ticket.read(prefilled.kv_parameters)
        async with self._slot(task) as stepper:
            scene = None if ticket else await self._look(stepper, task)
            length = len(scene.ids if scene else task.prompt) + (ticket.added_tokens if ticket else 0)
            writer = await asyncio.to_thread(stepper.writer, task, length, ticket.first if ticket else None)
            memory = None
            if prefilled is not None and ticket is not None:
                if writer.ending is None:
                    memory = await self._pull(stepper, ticket, length)
                emit(prefilled.tokens, prefilled.logprobs)  # only now, so that a failed pull has sent nothing
            if writer.ending is None:
                running = stepper.run(writer, emit, memory, scene=scene)
                del memory  # the batch takes a copy
                await running
        assert writer.ending is not None
        return replace(writer.ending, prompt_logprobs=tuple(writer.prompt_logprobs))

    async def release(self, prefilled: Prefilled) -> None:
        with contextlib.suppress(EngineError):  # another engine's hand-off
            if parcel := Ticket.read(prefilled.kv_parameters).parcel:
                self._shelf.pop(parcel.id)

    async def close(self) -> None:
        if self._starting is None:
            return
        with contextlib.suppress(EngineError):  # it never started
            stepper = await self._stepper()
            await stepper.close()
            if self._role == wire.ROLE_PREFILL:
                await self._shelf.close()

    @contextlib.asynccontextmanager
    async def _slot(self, task: Task) -> AsyncIterator["Stepper"]:
        self._held += 1
        try:
            async with self._slots.place(task.priority):
                yield await self._stepper()
        finally:
            self._held -= 1

    async def _look(self, stepper: "Stepper", task: Task) -> "Scene | None":
        if not (task.images and stepper.model.vision):
            return None
        async with self._looking.place(task.priority):
            scene = await stepper.model.vision.look(task)
        task.measured(len(scene.ids))
        return scene

    async def _pull(self, stepper: "Stepper", ticket: Ticket, length: int) -> "Memory":
        if ticket.parcel is None:
            raise EngineError(wire.OUTCOME_MISMATCH, "prefill ended this answer, but decode would go on")
        return await asyncio.to_thread(
            stepper.model.unpack, length, await pull(ticket.parcel, self._tls), ticket.shift
        )

    async def _stepper(self) -> "Stepper":
        self._starting = self._starting or asyncio.create_task(self._start())
        return await asyncio.shield(self._starting)  # a caller that gives up does not stop the loading

    async def _start(self) -> "Stepper":
        stepper = await asyncio.to_thread(self._load)
        if self._role == wire.ROLE_PREFILL:
            await self._shelf.open(*self._kv_address)
        return stepper

    def _load(self) -> "Stepper":
        from thinkrelay.engines.embedded.model import Model
        from thinkrelay.engines.embedded.stepper import Stepper

        with _refusing(self._folder):
            return Stepper(
                Model(self._folder, self._dtype, self._device, has_peer=self._role != wire.ROLE_PLAIN)
            )


class Turnstile:
    def __init__(self, places: int) -> None:
        self._free = places
        self._waiting: list[tuple[int, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()

    @contextlib.asynccontextmanager
    async def place(self, priority: int) -> AsyncIterator[None]:
        """The lowest priority gets the next free place, and equal ones go by arrival."""
        admitted = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (priority, next(self._arrivals), admitted))
        self._admit()
        try:
            await admitted
            yield
        finally:
            if not admitted.cancelled():
                self._free += 1
                self._admit()

    def _admit(self) -> None:
        while self._free and self._waiting:
            if not (admitted := heapq.heappop(self._waiting)[2]).cancelled():
                self._free -= 1
                admitted.set_result(None)


def dtype_for_pair(folder: Path, dtype: str, device: str) -> str:
    """The one type for a prefill and a decode engine that are about to start on this machine."""
    from thinkrelay.engines.embedded.footprint import find_device, fitting_dtype

    with _refusing(folder):
        return fitting_dtype(folder, dtype, find_device(device), copies=2)


@contextlib.contextmanager
def _refusing(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # torch and transformers raise all kinds
        reason = str(error).strip().partition("\n")[0]
        message = f"the embedded engine cannot run {folder}: {reason}"
        raise EngineError(wire.OUTCOME_MISMATCH, message) from error

"""An engine that writes the tokens it is told to, and records what it was asked."""

import asyncio
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

from thinkrelay.engines.protocol import Ending, EngineError, Prefilled, Task
from thinkrelay.proto import relay_pb2 as wire


@dataclass
class Script:
    """What the model writes. A resumed choice goes on from where its prompt has got to."""

    outputs: list[list[int]]  # by choice, in turn
    pause: float = 0.0
    obeys_limit: bool = True
    step_tokens: int = 1
    cached_tokens: int = 0
    # Awaited with (engine, position) before each step: it may sleep, or raise EngineError.
    before_step: Callable | None = None
    before_prefill: Callable | None = None
    prefills: list[Task] = field(default_factory=list)
    decodes: list[Task] = field(default_factory=list)
    prompt_lengths: dict[tuple, int] = field(default_factory=dict)


def fail_at(position, outcome=wire.OUTCOME_CRASHED, times=1):
    """A `before_step` that fails the first `times` legs to get that far."""
    failures = itertools.count()

    async def step(engine, at):
        if at >= position and next(failures) < times:
            raise EngineError(outcome, "scripted failure at 127.0.0.1")

    return step


class ScriptedEngine:
    """Hands off after prefill, as vLLM does. `stage.script` says what to write."""

    def __init__(self, stage, lease_seconds=30.0, **capabilities):
        self.stage, self.lease_seconds = stage, lease_seconds
        usual = {"engine": "scripted", "kv_protocol": "scripted", "defers_grammar": True}
        usual["features"] = wire.Feature.values()[1:]
        self.capabilities = wire.Capabilities(**usual | capabilities)
        self.running, self.served, self.released = set(), [], []
        self.down = self.hung = False

    async def describe(self):
        if self.down or self.hung:
            raise EngineError(wire.OUTCOME_CRASHED, "the engine is down")
        return self.capabilities

    async def load(self):
        if self.hung:
            await asyncio.Event().wait()
        await self.describe()
        return wire.EngineLoad(running_requests=len(self.running))

    async def prefill(self, task, ready):
        script = self.stage.script
        script.prefills.append(task)
        self.served.append(task)
        self.running.add(task.id)
        try:
            if script.before_prefill:
                await script.before_prefill(self, 0)
        finally:
            self.running.remove(task.id)
        ready(Prefilled(task.id.encode(), lease_seconds=self.lease_seconds))
        return Ending(False, script.cached_tokens, prompt_logprobs(task))

    async def generate(self, task, prefilled, emit):
        script = self.stage.script
        script.decodes.append(task)
        self.served.append(task)
        request, choice, *_ = task.id.split("-")
        written = len(task.prompt) - script.prompt_lengths.setdefault((request, choice), len(task.prompt))
        limit = task.sampling.max_tokens if script.obeys_limit else None
        ids = script.outputs[int(choice) % len(script.outputs)][written:][:limit]
        self.running.add(task.id)
        try:
            for start in range(0, len(ids), script.step_tokens):
                if script.before_step:
                    await script.before_step(self, written + start)
                step = ids[start : start + script.step_tokens]
                emit(step, [logprob(token, task) for token in step if task.sampling.HasField("top_logprobs")])
                await asyncio.sleep(script.pause)
        finally:
            self.running.remove(task.id)
        ended = bool(ids) and ids[-1] in task.sampling.stop_token_ids
        return Ending(not ended, 0 if prefilled else script.cached_tokens, prompt_logprobs(task))

    async def release(self, prefilled):
        self.released.append(prefilled.kv_parameters.decode())

    async def close(self):
        pass


def prompt_logprobs(task):
    return () if task.prompt_logprobs is None else [logprob(token, task) for token in task.prompt[1:]]


def logprob(token, task):
    """Made from the token's id, so that a test can tell whose it is."""
    tokens = range(token, token + task.sampling.top_logprobs)
    return wire.TokenLogprob(
        logprob=-token / 64, top_tokens=tokens, top_logprobs=[-other / 64 for other in tokens]
    )

"""Adapters driven as the roles drive them, with no shim."""

import asyncio
from dataclasses import replace

from support.deployment import until
from support.turns import END
from thinkrelay.engines.protocol import Task
from thinkrelay.proto import relay_pb2 as wire

ANSWER = f"One two three four five.{END}"


class Pair:
    """A plain worker is `decode` alone."""

    def __init__(self, bench, prefill, decode):
        self.bench, self.stage, self.prefill, self.decode = bench, bench.stage, prefill, decode
        self.engine = bench.engines["decode" if prefill else "plain"]
        self.count = 0

    def task(self, **sampling):
        self.count += 1
        usual = {
            "max_tokens": 50,
            "top_p": 1,
            "repetition_penalty": 1,
            "stop_token_ids": self.stage.encode(END),
        }
        prompt = self.stage.encode("Count to five.")
        return Task(f"r{self.count}-", prompt, wire.Sampling(**usual | sampling), wire.THINKING_CLOSED, False)

    async def run(self, task):
        """The ending, with prefill's count of cached tokens, as the router takes it."""
        self.ids, self.logprobs = [], []
        if not self.prefill:
            return await self.decode.generate(task, None, self._emit)
        ready = asyncio.get_running_loop().create_future()
        prefill = asyncio.create_task(self.prefill.prefill(task, ready.set_result))
        try:
            await asyncio.wait([ready, prefill], return_when=asyncio.FIRST_COMPLETED)
            if not ready.done():
                await prefill
            ending = await self.decode.generate(task, ready.result(), self._emit)
            return replace(ending, cached_tokens=(await prefill).cached_tokens)
        finally:
            prefill.cancel()
            await asyncio.gather(prefill, return_exceptions=True)

    async def stalled(self):
        """A request that has three tokens and waits for the next."""
        self.stage.write(ANSWER, stall_at=3)
        task = self.task()
        running = asyncio.create_task(self.run(task))
        await until(lambda: self.stage.stalled and len(self.ids) == 3)
        return task, running

    def _emit(self, ids, logprobs):
        self.ids += ids
        self.logprobs += logprobs

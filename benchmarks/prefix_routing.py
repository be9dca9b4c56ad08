"""Multi-turn conversations over 8 prefill workers and 2 routers: cache hits and load, beside round robin.

The engines are scripted. Each prefill engine keeps an LRU cache of 16-token blocks, as real ones do,
and takes time for the tokens that it has to compute.
"""

import asyncio
import collections
import random
import statistics

from support.deployment import deploy
from support.scripted import ScriptedEngine
from support.turns import END
from thinkrelay.engines.protocol import Ending, Prefilled

WORKERS, CONVERSATIONS, TURNS, AT_ONCE, SYSTEM_PROMPTS = 8, 160, 8, 32, 3
BLOCK, CACHED_TOKENS, SECONDS_A_TOKEN = 16, 48_000, 50e-6
WORDS = ["the", "a", "of", "to", "in", "value", "index", "return", "error", "file", "line", "check", "state"]


def prose(dice, words):
    return " ".join(dice.choices(WORDS, k=words))


class CachingEngine(ScriptedEngine):
    def __init__(self, stage):
        super().__init__(stage)
        self._blocks = collections.OrderedDict()
        self.requests = 0

    async def prefill(self, task, ready):
        keys = [0]
        for end in range(BLOCK, len(task.prompt) + 1, BLOCK):
            keys.append(hash((keys[-1], *task.prompt[end - BLOCK : end])))
        cached = BLOCK * next((n for n, key in enumerate(keys[1:]) if key not in self._blocks), len(keys) - 1)
        for key in reversed(keys[1:]):  # so that a prefix is evicted from its end
            self._blocks[key] = None
            self._blocks.move_to_end(key)
        while len(self._blocks) > CACHED_TOKENS // BLOCK:
            self._blocks.popitem(last=False)
        self.requests += 1
        await asyncio.sleep((len(task.prompt) - cached) * SECONDS_A_TOKEN)
        ready(Prefilled(b""))
        return Ending(cached_tokens=cached)


async def measure(routing):
    async with deploy(prefill=0, decode=0) as d:
        engines = [d.add_shim("prefill", engine=CachingEngine(d)).engine for _ in range(WORKERS)]
        d.add_shim("decode")
        routers = [await d.add_router(routing=routing) for _ in range(2)]
        d.write(f"Done.{END}", pause=0.05)
        tokens, slots = collections.Counter(), asyncio.Semaphore(AT_ONCE)

        async def converse(number):
            dice = random.Random(number)
            messages = [{"role": "system", "content": prose(random.Random(number % SYSTEM_PROMPTS), 600)}]
            async with slots:
                for _ in range(TURNS):
                    messages.append({"role": "user", "content": prose(dice, dice.randint(200, 800))})
                    usage = (await d.chat(url=dice.choice(routers), messages=messages)).usage
                    tokens.update(
                        prompt=usage["prompt_tokens"], cached=usage["prompt_tokens_details"]["cached_tokens"]
                    )
                    messages.append({"role": "assistant", "content": "Done."})

        await asyncio.gather(*map(converse, range(CONVERSATIONS)))
    requests = [engine.requests for engine in engines]
    print(
        f"{routing:12} {tokens['cached'] / tokens['prompt']:.1%} of prompt tokens were cached;"
        f" the busiest worker had {max(requests) / statistics.mean(requests):.2f} times the mean of requests"
    )


async def main():
    for routing in ("prefix", "round-robin"):
        await measure(routing)


if __name__ == "__main__":
    asyncio.run(main())

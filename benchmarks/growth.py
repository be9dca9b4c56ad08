"""The router's CPU for one unit at ten times the streams, prompt length, argument length and workers."""

import asyncio
from dataclasses import replace
from functools import partial

from rig.gateway import OURS, deploy
from rig.rounds import in_turns
from rig.work import Work, asks, prose


async def compare(what, measure, small, large):
    """`small` and `large` are each a gateway and a size."""
    costs = await in_turns({"small": partial(measure, *small), "large": partial(measure, *large)})
    before, after = (cost.router for cost in costs.values())
    print(f"{what}: {before:.2f} µs, then {after:.2f} µs: {after / before:.2f} times", flush=True)


async def streams(gateway, count, seed):
    return await gateway.cost(Work(asks(count, (count, seed)), count, 0.05, thought=prose(120, seed)))


async def prompt(gateway, tokens, seed):
    cost = await gateway.cost(Work(asks(20, (tokens, seed), tokens), 1))
    return replace(cost, router=cost.router / gateway.stage.prompt_tokens)


async def argument(gateway, tokens, seed):
    return await gateway.cost(Work(asks(8, (tokens, seed)), 8, 0.002, argument=prose(tokens, seed)))


async def main():
    async with deploy(OURS) as one:
        await compare("a token, 32 and 320 streams", streams, (one, 32), (one, 320))
        await compare("a prompt's token, 9,000 and 90,000 tokens", prompt, (one, 9000), (one, 90_000))
        await compare("an argument's token, 700 and 7,000 tokens", argument, (one, 700), (one, 7000))
        async with deploy(OURS, pairs=10) as ten:
            await compare("a token, 1 and 10 pairs with 32 streams each", streams, (one, 32), (ten, 320))
            await compare("a token, 1 and 10 pairs sharing 128 streams", streams, (one, 128), (ten, 128))


if __name__ == "__main__":
    asyncio.run(main())

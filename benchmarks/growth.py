"""The router's CPU for one unit of work at ten times the size, in each direction in which work grows."""

import asyncio
import sys
from dataclasses import replace
from functools import partial

from rig.gateway import OURS, deploy
from rig.rounds import in_turns
from rig.work import Work, agents, asks, prose

MOST = 1.5  # A cost that grew with the square of the size would make this ten.


async def compare(what, measure, small, large):
    """`small` and `large` are each a gateway and a size."""
    costs = await in_turns({"small": partial(measure, *small), "large": partial(measure, *large)})
    before, after = (cost.router for cost in costs.values())
    print(f"{what}: {before:.2f} µs, then {after:.2f} µs: {after / before:.2f} times", flush=True)
    return after / before


async def streams(gateway, count, seed):
    return await gateway.cost(Work(asks(count, (count, seed)), count, 0.05, thought=prose(40, seed)))


async def prompt(gateway, tokens, seed):
    cost = await gateway.cost(Work(asks(10, (tokens, seed), tokens), 1))
    return replace(cost, router=cost.router / gateway.stage.prompt_tokens)


async def argument(gateway, tokens, seed):
    return await gateway.cost(Work(asks(8, (tokens, seed)), 8, 0.002, argument=prose(tokens, seed)))


async def conversations(gateway, count, seed):
    return await gateway.cost(agents((count, seed), count, steps=20, later_turns=2))


async def history(gateway, steps, seed):
    cost = await gateway.cost(agents((steps, seed), 4, steps, later_turns=4))
    return replace(cost, router=cost.router / gateway.stage.prompt_tokens)


async def tools(gateway, count, seed):
    cost = await gateway.cost(agents((count, seed), 4, steps=2, later_turns=4, tools=count))
    return replace(cost, router=cost.router / count)


async def main():
    async with deploy(OURS) as one:
        ratios = [
            await compare("a token, 32 and 320 streams", streams, (one, 32), (one, 320)),
            await compare("a prompt's token, 9,000 and 90,000 tokens", prompt, (one, 9000), (one, 90_000)),
            await compare("an argument's token, 400 and 4,000 tokens", argument, (one, 400), (one, 4000)),
            await compare("a turn, 12 and 120 conversations", conversations, (one, 12), (one, 120)),
            await compare("a history's token, 25 and 250 steps", history, (one, 25), (one, 250)),
            await compare("a turn's tool, 30 and 300 tools", tools, (one, 30), (one, 300)),
        ]
        async with deploy(OURS, pairs=10) as ten:
            ratios.append(
                await compare("a token, 1 and 10 pairs with 32 streams each", streams, (one, 32), (ten, 320))
            )
            # This one has no more work, but smaller frames, so it is only reported.
            await compare("a token, 1 and 10 pairs sharing 128 streams", streams, (one, 128), (ten, 128))
    return max(ratios) > MOST


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))

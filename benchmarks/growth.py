"""The router's CPU for one unit at ten times the streams, prompt length, argument length and workers."""

import asyncio

from rig.gateway import OURS, deploy
from rig.work import WORKS, Work, asks, prose


def report(what, small, large):
    print(f"{what}: {small:.2f} µs, then {large:.2f} µs: {large / small:.2f} times", flush=True)


async def streams(gateway, count):
    return (await gateway.cost(Work(asks(count, count), count, 0.05, thought=prose(150, count)))).router


async def prompt(gateway, words):
    cost = await gateway.cost(Work(asks(20, words, words), 1))
    return cost.router / gateway.stage.prompt_tokens


async def argument(gateway, words):
    return (await gateway.cost(Work(asks(8, words), 8, 0.002, argument=prose(words, words)))).router


async def main():
    async with deploy(OURS) as gateway:
        report("a token, 32 and 320 streams", await streams(gateway, 32), await streams(gateway, 320))
        report(
            "a prompt's token, 9,000 and 90,000 words",
            await prompt(gateway, 9000),
            await prompt(gateway, 90_000),
        )
        report(
            "an argument's token, 700 and 7,000 words",
            await argument(gateway, 700),
            await argument(gateway, 7000),
        )
        one_pair = await gateway.cost(WORKS["reasoning"](1))
        few_streams = await streams(gateway, 32)
    async with deploy(OURS, pairs=10) as gateway:
        report(
            "a token, 1 and 10 pairs of workers with 32 streams each",
            few_streams,
            await streams(gateway, 320),
        )
        shared = await gateway.cost(WORKS["reasoning"](10))
        report("a token, 1 and 10 pairs of workers sharing 128 streams", one_pair.router, shared.router)


if __name__ == "__main__":
    asyncio.run(main())

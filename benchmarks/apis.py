"""The router's CPU a token through each API and with logprobs, and what forcing a call adds."""

import asyncio
from functools import partial

from rig.clients import APIS, CHAT
from rig.gateway import OURS, PEERS, deploy
from rig.rounds import in_turns
from rig.work import Work, asks, prose


async def streams(gateway, api, seed, **fields):
    return await gateway.cost(Work(asks(128, seed, **fields), 128, 0.04, thought=prose(100, seed)), api)


async def calls(gateway, choice, seed):
    return await gateway.cost(Work(asks(200, (choice, seed), tools=20, tool_choice=choice), 8))


async def main():
    async with deploy(OURS) as gateway:
        costs = await in_turns({name: partial(streams, gateway, api) for name, api in APIS.items()})
        for name, cost in costs.items():
            ratio = cost.router / costs["Chat Completions"].router
            print(f"{name:17}{cost.router:6.1f} µs a token, {ratio:.2f} of Chat Completions", flush=True)

        async with deploy(PEERS[0]) as peer:
            scored = partial(streams, logprobs=True, top_logprobs=5)
            costs = await in_turns({one: partial(scored, one, CHAT) for one in (gateway, peer)})
        ours, theirs = (cost.router for cost in costs.values())
        print(f"with 5 top_logprobs: {ours:.1f} µs a token, {ours / theirs:.2f} of SMG's", flush=True)

        await gateway.cost(Work(asks(8, "compile", tools=20, tool_choice="required"), 8))
        costs = await in_turns({choice: partial(calls, gateway, choice) for choice in ("auto", "required")})
        free, forced = costs.values()
        print(
            f"a forced call over 20 tools adds {forced.router - free.router:.0f} µs to {free.router:.0f}"
            f" in the router, and {forced.with_shims - free.with_shims:.0f} with shims"
        )


if __name__ == "__main__":
    asyncio.run(main())

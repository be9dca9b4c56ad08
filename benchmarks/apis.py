"""The router's CPU a token through each API, and what forcing a call over 20 known tools adds."""

import asyncio
from functools import partial

from rig.clients import APIS
from rig.gateway import OURS, deploy
from rig.rounds import in_turns
from rig.work import WORKS, Work, asks


async def streams(gateway, name, seed):
    return await gateway.cost(WORKS["reasoning"]((name, seed)), APIS[name])


async def calls(gateway, choice, seed):
    return await gateway.cost(Work(asks(400, (choice, seed), tools=20, tool_choice=choice), 8))


async def main():
    async with deploy(OURS) as gateway:
        costs = await in_turns({name: partial(streams, gateway, name) for name in APIS})
        for name, cost in costs.items():
            ratio = cost.router / costs["Chat Completions"].router
            print(f"{name:17}{cost.router:6.1f} µs a token, {ratio:.2f} of Chat Completions")

        await gateway.cost(Work(asks(8, "compile", tools=20, tool_choice="required"), 8))
        costs = await in_turns({choice: partial(calls, gateway, choice) for choice in ("auto", "required")})
        free, forced = costs.values()
        print(
            f"a forced call over 20 tools adds {forced.router - free.router:.0f} µs to {free.router:.0f}"
            f" in the router, and {forced.with_shims - free.with_shims:.0f} with shims"
        )


if __name__ == "__main__":
    asyncio.run(main())

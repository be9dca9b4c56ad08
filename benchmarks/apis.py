"""The router's CPU a token through each API, and what forcing a call over 20 known tools adds."""

import asyncio

from rig.clients import APIS
from rig.gateway import OURS, deploy
from rig.work import WORKS, Work, asks


async def main():
    async with deploy(OURS) as gateway:
        costs = {
            name: (await gateway.cost(WORKS["reasoning"](name), api)).router for name, api in APIS.items()
        }
        for name, cost in costs.items():
            print(
                f"{name:17}{cost:6.1f} µs a token, {cost / costs['Chat Completions']:.2f} of Chat Completions"
            )

        await gateway.cost(Work(asks(8, "compile", tools=20, tool_choice="required"), 8))
        free, forced = [
            await gateway.cost(Work(asks(400, choice, tools=20, tool_choice=choice), 8))
            for choice in ("auto", "required")
        ]
        print(
            f"a forced call over 20 tools adds {forced.router - free.router:.0f} µs to {free.router:.0f}"
            f" in the router, and {forced.with_shims - free.with_shims:.0f} with shims"
        )


if __name__ == "__main__":
    asyncio.run(main())

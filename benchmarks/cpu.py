"""CPU time beside SMG on the same work in the same run, with start-up time and memory."""

import argparse
import asyncio
import contextlib
import json
import sys
from functools import partial
from pathlib import Path

from rig.gateway import OURS, PEERS, deploy
from rig.rounds import ROUNDS, in_turns
from rig.work import WORKS

MOST = 0.85
LEAST_READS_A_TOKEN = 0.7  # of 40 ms streams: fewer means that tokens are held back


async def measure(gateways, work, rounds):
    def cost(gateway, seed):
        return gateway.cost(WORKS[work](seed))

    costs = await in_turns({name: partial(cost, gateway) for name, gateway in gateways.items()}, rounds)
    for name, median in costs.items():
        print(
            f"{name:13}{work:11}{median.router:9.1f} µs a {WORKS[work](0).unit} in the router,"
            f"{median.with_shims:9.1f} with shims",
            flush=True,
        )
    return costs


def misses(work, costs):
    ours, best = costs[OURS], min(costs[peer].router for peer in PEERS)
    held = work in ("reasoning", "call") and ours.reads_a_token < LEAST_READS_A_TOKEN
    ratios = f"{ours.router / best:.2f} of SMG's CPU, {ours.with_shims / best:.2f} with shims"
    print(f"{work:11}{ratios}{'; HOLDS TOKENS BACK' * held}")
    return held or ours.router / best > MOST


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", choices=WORKS, action="append", help="default: all")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--alone", action="store_true", help="without the peer, for profiling")
    parser.add_argument("--save", type=Path, default=Path("build/cpu.json"), help="the figures, for chart.py")
    args = parser.parse_args()

    async with contextlib.AsyncExitStack() as stack:
        names = [OURS] if args.alone else [OURS, *PEERS]
        gateways = {name: await stack.enter_async_context(deploy(name)) for name in names}
        figures = {work: await measure(gateways, work, args.rounds) for work in args.work or WORKS}
        for name, gateway in gateways.items():
            print(
                f"{name:13}first answer after {gateway.start_up_seconds:.1f} s;"
                f" {gateway.idle_mebibytes:.0f} MiB then, {gateway.memory():.0f} MiB after the work"
            )
    if args.alone:
        return False
    args.save.parent.mkdir(parents=True, exist_ok=True)
    args.save.write_text(json.dumps(figures, indent=1, default=vars))
    missed = [work for work, costs in figures.items() if misses(work, costs)]
    return bool(missed)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))

"""CPU time beside SMG on the same work in the same run, with start-up time and memory."""

import argparse
import asyncio
import json
import statistics
import sys
from pathlib import Path

from rig.gateway import OURS, PEERS, deploy
from rig.work import WORKS

MOST = {"reasoning": 0.8, "call": 0.8, "long-call": 1.1, "new-prompt": 1.1, "agent-turn": 1.1}
LEAST_READS_A_TOKEN = 0.7  # of 40 ms streams: fewer means that tokens are held back


async def measure(name, works, rounds):
    figures = {}
    async with deploy(name) as gateway:
        for work in works:
            costs = [vars(await gateway.cost(WORKS[work](seed))) for seed in range(rounds)]
            cost = figures[work] = {key: statistics.median(cost[key] for cost in costs) for key in costs[0]}
            print(
                f"{name:13}{work:11}{cost['router']:9.1f} µs a {WORKS[work](0).unit} in the router,"
                f"{cost['with_shims']:9.1f} with shims",
                flush=True,
            )
        print(
            f"{name:13}first answer after {gateway.start_up_seconds:.1f} s;"
            f" {gateway.idle_mebibytes:.0f} MiB then, {gateway.memory():.0f} MiB after the work"
        )
    return figures


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", choices=WORKS, action="append", help="default: all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="without the peer, for profiling")
    parser.add_argument("--save", type=Path, help="write the figures as JSON, for chart.py")
    args = parser.parse_args()

    works = args.work or list(WORKS)
    figures = {
        name: await measure(name, works, args.rounds) for name in (OURS, *(() if args.alone else PEERS))
    }
    if args.save:
        args.save.write_text(json.dumps(figures, indent=1))
    missed = False
    for work in () if args.alone else works:
        ours, best = figures[OURS][work], min(figures[peer][work]["router"] for peer in PEERS)
        held = work in ("reasoning", "call") and ours["reads_a_token"] < LEAST_READS_A_TOKEN
        missed |= held or ours["router"] / best > MOST[work]
        ratios = f"{ours['router'] / best:.2f} of SMG's CPU, {ours['with_shims'] / best:.2f} with shims"
        print(f"{work:11}{ratios}{'; HOLDS TOKENS BACK' * held}")
    return missed


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))

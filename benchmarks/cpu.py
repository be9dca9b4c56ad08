"""CPU time beside SMG on the same work in the same run, with start-up time and memory."""

import argparse
import asyncio
import contextlib
import json
import statistics
import sys
from functools import partial
from itertools import groupby
from pathlib import Path

from rig.gateway import OURS, PEERS, deploy
from rig.rounds import ROUNDS, in_turns
from rig.work import WORKS

# These are the router's CPU time over SMG's. A missed goal is printed, and a broken limit fails the run.
GOAL_MEAN, GOAL = 0.75, 1.3
# Where the router is near its goal or short of it, the limit is what it measures, with room for noise.
MOST_MEAN, MOST = 0.85, dict.fromkeys(WORKS, GOAL) | {"whole": 3.0, "short": 2.8}
LEAST_READS_A_TOKEN = 0.7  # of 40 ms streams: fewer means that tokens are held back


async def measure(gateways, work, rounds):
    def cost(gateway, seed):
        return gateway.cost(WORKS[work]((work, seed)))

    costs = await in_turns({name: partial(cost, gateway) for name, gateway in gateways.items()}, rounds)
    unit = WORKS[work](0).unit
    for name, median in costs.items():
        print(
            f"{name:13}{work:12}{median.router:9.1f} µs a {unit} in the router,"
            f"{median.with_shims:9.1f} with shims"
            + f"; {median.answer_ms:.1f} ms to answer"
            * (unit == "request"),
            flush=True,
        )
    return costs


async def measure_family(family, names, works, rounds):
    async with contextlib.AsyncExitStack() as stack:
        gateways = {name: await stack.enter_async_context(deploy(name, family)) for name in names}
        figures = {work: await measure(gateways, work, rounds) for work in works}
        for name, gateway in gateways.items():
            print(
                f"{name:13}{family.name}: first answer after {gateway.start_up_seconds:.1f} s;"
                f" {gateway.idle_mebibytes:.0f} MiB then, {gateway.memory():.0f} MiB after the work"
            )
    return figures


def over_best_peer(costs):
    best = min(costs[peer].router for peer in PEERS)
    return costs[OURS].router / best, costs[OURS].with_shims / best


def misses(figures, ratios):
    columns = list(zip(*ratios.values(), strict=True))
    mean, worst = [*map(statistics.geometric_mean, columns)], [*map(max, columns)]
    for name, (router, with_shims) in (ratios | {"mean": mean, "worst": worst}).items():
        print(f"{name:12}{router:.2f} of SMG's CPU, {with_shims:.2f} with shims")
    paced = figures.keys() & {"reasoning", "call"}
    if held := [work for work in paced if figures[work][OURS].reads_a_token < LEAST_READS_A_TOKEN]:
        print(f"HOLDS TOKENS BACK in {held}")
    judged = {name: (router, GOAL, MOST[name]) for name, (router, _) in ratios.items()}
    if figures.keys() == WORKS.keys():
        judged["mean"] = mean[0], GOAL_MEAN, MOST_MEAN
    for name, (ratio, goal, most) in judged.items():
        if ratio > goal:
            print(f"{name} MISSES THE GOAL of {goal}" + f", AND ITS LIMIT of {most}" * (ratio > most))
    return bool(held) or any(ratio > most for ratio, _, most in judged.values())


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", choices=WORKS, action="append", help="default: all")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--alone", action="store_true", help="without the peer, for profiling")
    parser.add_argument("--save", type=Path, default=Path("build/cpu.json"), help="the ratios, for chart.py")
    args = parser.parse_args()

    figures, names = {}, [OURS] if args.alone else [OURS, *PEERS]
    for family, works in groupby(args.work or WORKS, lambda work: WORKS[work](0).family):
        figures |= await measure_family(family, names, works, args.rounds)
    if args.alone:
        return False
    ratios = {work: over_best_peer(costs) for work, costs in figures.items()}
    args.save.parent.mkdir(parents=True, exist_ok=True)
    args.save.write_text(json.dumps(ratios, indent=1))
    return misses(figures, ratios)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))

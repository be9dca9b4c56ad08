"""A shared machine's speed drifts, so whatever is compared takes turns."""

import statistics

from rig.gateway import Cost

ROUNDS = 3


async def in_turns(measures, rounds=ROUNDS):
    """The median `Cost` of each of `measures`, which are given the round's number as a seed."""
    costs = {name: [] for name in measures}
    for seed in range(rounds):
        for name, measure in measures.items():
            costs[name].append(vars(await measure(seed)).values())
    return {name: Cost(*map(statistics.median, zip(*rows, strict=True))) for name, rows in costs.items()}

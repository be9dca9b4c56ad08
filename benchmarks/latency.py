"""Time to first token, and the gaps between tokens while huge prompts arrive, beside SMG.

The engines answer at once, so all of the time to first token is the gateway's and the rig's.
"""

import asyncio
import itertools
import statistics

from rig import clients
from rig.gateway import OURS, PEERS, deploy
from rig.work import Work, asks, plain_prose

FIRST_TOKEN_PROMPTS = {2000: 200, 32_000: 100}  # tokens, and how many requests
HUGE_TOKENS, HUGE_EVERY_SECONDS = 100_000, 0.5


def p99(values):
    return statistics.quantiles(values, n=100, method="inclusive")[-1]


async def first_token(gateway, tokens, count):
    work = Work(asks(count, "first token", tokens), 1)
    waits = []
    for stream in await gateway.run(work):
        clients.check(clients.CHAT, stream, work)
        first = next(
            time for time, piece in zip(stream.times, stream.pieces, strict=True) if b"Short" in piece
        )
        waits.append((first - stream.sent) * 1e3)
    prompt = f"{gateway.stage.prompt_tokens} tokens"
    return f"first token of {prompt}: median {statistics.median(waits):.1f} ms, p99 {p99(waits):.1f} ms"


async def gaps(gateway, disturbed):
    work = Work(asks(128, disturbed), 128, 0.04, thought=plain_prose(200, disturbed))
    huge = Work(asks(30 * disturbed, "huge", HUGE_TOKENS), 1)
    bodies = gateway.bodies(huge)
    gateway.stage.script_for_long_prompts = gateway.script(huge)
    running, answers = asyncio.create_task(gateway.run(work)), []
    for body in bodies:
        if (await asyncio.wait([running], timeout=HUGE_EVERY_SECONDS))[0]:
            break
        answers += await gateway.send(huge, [body])
    streams = await running
    for stream, asked in (*((stream, work) for stream in streams), *((answer, huge) for answer in answers)):
        clients.check(clients.CHAT, stream, asked)
    # Only the thought: in a call, framing tokens rightly give the client nothing.
    thinking = [
        [t for t, p in zip(s.times, s.pieces, strict=True) if b'"reasoning_content":"' in p] for s in streams
    ]
    over = [
        (later - earlier - work.step) * 1e3
        for times in thinking
        for earlier, later in itertools.pairwise(times)
    ]
    beside = (
        f"{len(answers)} prompts of {gateway.stage.prompt_tokens} tokens" if disturbed else "nothing else"
    )
    return f"p99 gap of 128 streams beside {beside}: {p99(over):.1f} ms over the step"


async def main():
    for name in (OURS, *PEERS):
        async with deploy(name) as gateway:
            for tokens, count in FIRST_TOKEN_PROMPTS.items():
                print(f"{name:13}{await first_token(gateway, tokens, count)}", flush=True)
            for disturbed in (False, True):
                print(f"{name:13}{await gaps(gateway, disturbed)}", flush=True)


if __name__ == "__main__":
    asyncio.run(main())

"""Requests for the routing simulation: a trace in Mooncake's format, or made-up conversations like it."""

import gzip
import itertools
import json
import random
from dataclasses import dataclass

BLOCK_TOKENS = 512


@dataclass(frozen=True, slots=True)
class Request:
    seconds: float
    tokens: int
    blocks: tuple  # An id for each block of the prompt. Equal ids mean an equal prefix.


def read_trace(path):
    """Each line has `timestamp` in milliseconds, `input_length` and `hash_ids`. The file may be gzipped."""
    requests = []
    try:
        with (gzip.open if path.endswith(".gz") else open)(path, "rt") as lines:
            for row in map(json.loads, filter(str.strip, lines)):
                requests.append(Request(row["timestamp"] / 1000, row["input_length"], tuple(row["hash_ids"])))
    except OSError as error:
        raise SystemExit(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, KeyError, TypeError) as error:
        why = f"request {len(requests) + 1} is not JSON with timestamp, input_length and hash_ids"
        raise SystemExit(f"{path}: {why} ({error!r})") from None
    if len({request.seconds for request in requests}) < 2:
        raise SystemExit(f"{path}: a trace needs requests at two different times at least")
    return sorted(requests, key=lambda request: request.seconds)


def invented_trace(conversations=2500, seconds=1800):
    """Conversations of a few turns after one system prompt. Their lengths are log-normal."""
    dice, ids, requests = random.Random(1), itertools.count(1), []
    for _ in range(conversations):
        at, blocks = dice.uniform(0, seconds), (0,)
        more = 1 + int(min(dice.lognormvariate(2.4, 1.1), 200))
        while at < seconds:
            blocks += tuple(itertools.islice(ids, more))
            requests.append(Request(at, len(blocks) * BLOCK_TOKENS, blocks))
            if dice.random() < 0.5:
                break
            at, more = at + dice.expovariate(1 / 90), dice.randint(1, 4)
    return sorted(requests, key=lambda request: request.seconds)

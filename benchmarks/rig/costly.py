"""Sends a seeded mix of costly requests to every route: `python -m rig.costly URL GRPC_ADDRESS SECONDS`.

It is a process of its own, so that its work is not mistaken for a gap in the streams.
"""

import asyncio
import collections
import io
import json
import os
import random
import sys
import time

import aiohttp
import grpc

from thinkrelay.proto import api_pb2 as pb

CLIENTS, SEED, CROWD = 4, 1, 20
CHAT, RPC = "/v1/chat/completions", "/thinkrelay.v1."


def user(text):
    return [{"role": "user", "content": text}]


def mix(dice):
    """Each kind has a route, a body, and how many are sent at once."""
    log = "A line of some log file. " * 600_000
    chinese = "".join(dice.choices("的一是不了人我在有他这中大来上国个到说们为子和你地出道，。", k=100_000))
    turns = [{"role": ("user", "assistant")[n % 2], "content": f"turn {n}"} for n in range(9_999)]
    patterns = {f"key{n}": {"type": "string", "pattern": f"^[a-z]{{1,40}}{n}$"} for n in range(3000)}
    slow = {"type": "object", "properties": patterns}
    wide = {"type": "object", "properties": {f"key{n}": {"type": "integer"} for n in range(2000)}}
    logprobs = {"n": 4, "max_tokens": 1000}
    shaped = {"type": "json_schema", "json_schema": {"name": "a", "schema": slow}}
    tools = [{"name": f"tool{n}", "input_schema": wide} for n in range(100)]
    http = {
        "a crowd of large bodies": (CHAT, {"messages": user(log)}, CROWD),
        "many values": (
            CHAT,
            {"messages": user("Hi"), "metadata": {"a": [{}] * 700_000}, "max_tokens": 9},
            1,
        ),
        "a slow schema": (CHAT, {"messages": user("Hi"), "response_format": shaped, "max_tokens": 9}, 3),
        "logprobs": (CHAT, {"messages": user("Hi"), "logprobs": True, "top_logprobs": 20, **logprobs}, 1),
        "raw logprobs": ("/v1/completions", {"prompt": "Hi", "logprobs": 20, **logprobs}, 1),
        "a long history": ("/v1/responses", {"input": turns, "max_output_tokens": 9}, 2),
        "counting a history": ("/v1/responses/input_tokens", {"input": turns}, 2),
        "large tools": ("/v1/messages", {"messages": user("Hi"), "tools": tools, "max_tokens": 9}, 1),
        "counting 15 MB": ("/v1/messages/count_tokens", {"messages": user(chinese * 50)}, 1),
        "tokenizing": ("/tokenize", {"prompt": chinese}, 2),
        "detokenizing": ("/detokenize", {"tokens": [dice.randrange(40_000) for _ in range(10**6)]}, 1),
    }

    def asked(messages, **fields):
        said = [pb.Message(role=f"ROLE_{one['role'].upper()}", content=one["content"]) for one in messages]
        return pb.ChatRequest(messages=said, sampling=pb.Sampling(max_tokens=9), **fields)

    history = pb.PrepareRequest(request=asked(turns))
    rpc = {
        "a crowd of large messages": ("ChatService/Chat", asked(user(log)), CROWD),
        "preparing a history": ("ParserService/Prepare", history, 2),
        "too many tokens to parse": ("ParserService/Parse", pb.ParseRequest(token_ids=[7] * 5_000_000), 1),
    }
    kinds = {
        name: (path, json.dumps(body, ensure_ascii=False).encode(), n)
        for name, (path, body, n) in http.items()
    }
    return kinds | {name: (RPC + path, body.SerializeToString(), n) for name, (path, body, n) in rpc.items()}


async def send(http, channel, path, body, patience):
    try:
        if path.startswith(RPC):
            async for _ in channel.unary_stream(path)(body, timeout=patience):
                pass
            return "OK"
        timeout = aiohttp.ClientTimeout(total=patience)
        async with http.post(path, data=io.BytesIO(body), timeout=timeout) as response:
            async for _ in response.content.iter_any():
                pass
            return str(response.status)
    except grpc.aio.AioRpcError as error:
        return "left" if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED else error.code().name
    except TimeoutError:
        return "left"
    except aiohttp.ClientError:
        return "cut off"


async def main(url, grpc_address, seconds):
    os.nice(19)  # Real clients have machines of their own.
    dice, endings = random.Random(SEED), collections.defaultdict(collections.Counter)
    kinds = mix(dice)
    order = iter([name for _ in range(50) for name in dice.sample(list(kinds), len(kinds))])
    print("ready", flush=True)
    sys.stdin.readline()
    deadline = time.monotonic() + float(seconds)

    async def client(http, channel):
        for name in order:
            if (left := deadline - time.monotonic()) <= 0:
                return
            path, body, count = kinds[name]
            patience = min(dice.choice([2, 10, 10]), left)
            sent = (send(http, channel, path, body, patience) for _ in range(count))
            endings[name].update(await asyncio.gather(*sent))

    unlimited = [("grpc.max_receive_message_length", -1)]
    async with (
        aiohttp.ClientSession(url) as http,
        grpc.aio.insecure_channel(grpc_address, unlimited) as channel,
    ):
        await asyncio.gather(*(client(http, channel) for _ in range(CLIENTS)))
    print(json.dumps({name: endings[name] for name in kinds}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

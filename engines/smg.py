"""What vLLM's and SGLang's servers in the smg-grpc-servicer package do alike."""

import asyncio
import io
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import grpc
from smg_grpc_proto.generated import common_pb2
from tokenizers import Tokenizer

from thinkrelay.engines import vocabulary
from thinkrelay.engines.protocol import Emit, Ending, Task
from thinkrelay.engines.remote import ending, likeliest, logprob_entry
from thinkrelay.proto import relay_pb2 as wire

_TOKENIZER_SECONDS = 60


def reader(task: Task, emit: Emit) -> Callable[[Any], Any]:
    """Emits the chunks and returns the final message, which repeats tokens: only its metadata counts."""
    wants_logprobs = task.sampling.HasField("top_logprobs")

    def take(response: Any) -> Any:
        if response.HasField("complete"):
            return response.complete
        chunk = response.chunk
        emit(chunk.token_ids[:], _logprobs(chunk.output_logprobs) if wants_logprobs else ())
        return None

    if task.prompt_logprobs is None:
        return take
    prompt_logprobs = None

    def take_with_prompt(response: Any) -> Any:
        """The prompt's logprobs come with a chunk, and only vLLM repeats them in the final message."""
        nonlocal prompt_logprobs
        if response.chunk.HasField("input_logprobs"):
            prompt_logprobs = response.chunk.input_logprobs
        if (complete := take(response)) is not None and prompt_logprobs is not None:
            complete.input_logprobs.CopyFrom(prompt_logprobs)
        return complete

    return take_with_prompt


def ending_of(engine: str, task: Task, complete: Any) -> Ending:
    scores: list[wire.TokenLogprob] = []
    if task.prompt_logprobs is not None:
        given = complete.input_logprobs
        tops = [zip(top.token_ids, top.values, strict=False) for top in given.top_logprobs]
        scores = [
            logprob_entry(own.value, likeliest(tops[index] if tops else (), task.prompt_logprobs))
            for index, own in enumerate(given.token_logprobs)
        ]
    return ending(engine, complete.finish_reason, complete.cached_tokens, scores[1:])


async def check_vocabulary(stub: Any, folder: Path, engine_size: int) -> None:
    vocabulary.check_size(folder, engine_size)
    try:
        chunks = stub.GetTokenizer(common_pb2.GetTokenizerRequest(), timeout=_TOKENIZER_SECONDS)
        bundle = zipfile.ZipFile(io.BytesIO(b"".join([chunk.data async for chunk in chunks])))
    except grpc.aio.AioRpcError:  # an old server, or one that was given a Hub name and not a folder
        return
    if "tokenizer.json" not in bundle.namelist():
        return

    def decode(ids: list[int]) -> str:
        return str(Tokenizer.from_buffer(bundle.read("tokenizer.json")).decode(ids, False))

    sample = await vocabulary.take_sample(folder)
    await sample.check(lambda ids: asyncio.to_thread(decode, ids))


def _logprobs(output: Any) -> list[wire.TokenLogprob]:
    """Whole lists are copied: a shim that falls behind on logprobs misses its heartbeats."""
    if not output.top_logprobs:
        return [wire.TokenLogprob(logprob=logprob) for logprob in output.token_logprobs]
    return [
        wire.TokenLogprob(logprob=logprob, top_tokens=top.token_ids[:], top_logprobs=top.values[:])
        for logprob, top in zip(output.token_logprobs, output.top_logprobs, strict=False)
    ]

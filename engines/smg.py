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
from thinkrelay.engines.protocol import Emit, Task
from thinkrelay.engines.remote import logprob_entry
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

    return take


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
    tops = [zip(top.token_ids, top.values, strict=False) for top in output.top_logprobs]
    return [
        logprob_entry(logprob, tops[index] if tops else ())
        for index, logprob in enumerate(output.token_logprobs)
    ]

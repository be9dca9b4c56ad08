"""Whether token ids mean the same to an engine as to the shim's `--model`.

Ids go in and out unchecked, so an engine with another tokenizer would answer nonsense and report success.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from thinkrelay.engines.protocol import EngineError
from thinkrelay.engines.transport.errors import mismatch
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.vocabulary import read_tokenizer

_STRIDES, _ADDED_TOKENS = 96, 128
_REMEDY = "give the shim and the engine the same --model"


@dataclass(frozen=True, slots=True)
class Sample:
    """Plain words from all over a vocabulary, and its markers."""

    words: list[int]
    ids: list[int]
    # Some engines' decoders leave special tokens out.
    readings: tuple[str, str]

    async def check(self, decode: Callable[[list[int]], Awaitable[str]]) -> None:
        try:
            same = _letters(await decode(self.ids)) in self.readings
        except EngineError as error:
            if error.outcome != wire.OUTCOME_REJECTED:
                raise
            raise mismatch(f"the engine cannot decode this model's tokens ({error}): {_REMEDY}") from None
        if not same:
            raise mismatch(f"the engine's tokenizer reads this model's token ids as other text: {_REMEDY}")


async def take_sample(folder: Path) -> Sample:
    return await asyncio.to_thread(_sample, folder)


def check_size(folder: Path, engine_size: int) -> None:
    """The weakest check, for engines that tell no more."""
    if (size := _configured_size(folder)) and engine_size and size != engine_size:
        raise mismatch(f"the engine has a vocabulary of {engine_size} and --model one of {size}: {_REMEDY}")


async def check_spellings(folder: Path, spellings: Mapping[int, str]) -> None:
    tokenizer = await asyncio.to_thread(read_tokenizer, folder)
    for token, theirs in spellings.items():
        ours = tokenizer.decode([token], skip_special_tokens=False)
        if theirs and _letters(theirs) != _letters(ours):
            raise mismatch(f"token {token} is {theirs!r} to the engine and {ours!r} to --model: {_REMEDY}")


@cache
def _sample(folder: Path) -> Sample:
    tokenizer = read_tokenizer(folder)
    size = min(tokenizer.get_vocab_size(), _configured_size(folder) or tokenizer.get_vocab_size())
    spread = {token: tokenizer.decode([token]).strip() for token in range(0, size, size // _STRIDES or 1)}
    words = [token for token, text in spread.items() if text.isascii() and text.isalnum()]
    added = sorted(token for token in tokenizer.get_added_tokens_decoder() if token < size)
    ids = words + sorted({*added[:_ADDED_TOKENS], *added[-_ADDED_TOKENS:]})
    whole, plain = (_letters(tokenizer.decode(ids, skip_special_tokens=skip)) for skip in (False, True))
    return Sample(words, ids, (whole, plain))


def _configured_size(folder: Path) -> int:
    path = folder / "config.json"
    config = json.loads(path.read_bytes()) if path.exists() else {}
    return int((config.get("text_config") or config).get("vocab_size") or 0)


def _letters(text: str) -> str:
    """Decoders differ in the spaces that they put between tokens."""
    return "".join(text.split())

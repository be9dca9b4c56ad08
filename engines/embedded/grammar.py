"""Structural tags as token masks."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
import xgrammar

from thinkrelay.engines.embedded.thought import Spellings
from thinkrelay.engines.protocol import EngineError
from thinkrelay.proto import relay_pb2 as wire

_CACHE_BYTES = 256 << 20


class Grammar:
    """One sequence's place in its grammar."""

    def __init__(self, compiled: xgrammar.CompiledGrammar, end_ids: Sequence[int]) -> None:
        self._matcher = xgrammar.GrammarMatcher(compiled, override_stop_tokens=list(end_ids) or None)
        self._end_ids = list(self._matcher.stop_token_ids)
        self._bitmask = xgrammar.allocate_token_bitmask(1, compiled.tokenizer_info.vocab_size)

    def mask(self, scores: torch.Tensor) -> None:
        if self._matcher.is_terminated():  # only a sequence that ignores its end token gets here
            return
        self._matcher.fill_next_token_bitmask(self._bitmask)
        xgrammar.apply_token_bitmask_inplace(scores[None], self._bitmask)
        if not self._matcher.is_completed():  # free text admits an end token for its spelling
            scores[self._end_ids] = -math.inf

    def accept(self, token: int) -> bool:
        return bool(self._matcher.is_terminated() or self._matcher.accept_token(token))


class Grammars:
    """Compiles grammars for one vocabulary, and remembers the latest."""

    def __init__(self, folder: Path, vocabulary_size: int) -> None:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        info = xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=vocabulary_size)
        self.spellings = Spellings(info.decoded_vocab, frozenset(tokenizer.added_tokens_decoder))
        self._compiler = xgrammar.GrammarCompiler(
            info, max_threads=torch.get_num_threads(), cache_limit_bytes=_CACHE_BYTES
        )

    def compile(self, structural_tag: str, end_ids: Sequence[int]) -> Grammar:
        try:
            return Grammar(self._compiler.compile_structural_tag(structural_tag), end_ids)
        except Exception as error:  # xgrammar's errors have no common base
            reason = re.sub(r"^\[.*?\] \S+:\d+: ", "", str(error).strip()).partition("\n")[0]
            raise EngineError(wire.OUTCOME_REJECTED, f"the grammar does not compile: {reason}") from error

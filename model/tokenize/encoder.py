"""Rendered text to token ids, one segment between control tokens at a time.

Segments are cached, so a conversation's earlier turns are tokenized only once.
"""

import hashlib
import os
import re
import sys
from array import array
from collections.abc import Iterable
from typing import Any, NamedTuple

from tokenizers import AddedToken, Tokenizer

from thinkrelay.model.cache import Cache
from thinkrelay.model.conversation import PromptTooLong
from thinkrelay.model.tokenize.control_tokens import CUT, SENTINEL, any_of, private_mark
from thinkrelay.model.tokenize.tiktoken_copy import faithful_copy

CACHE_BYTES = 16 * 2**20
# SentencePiece may put a space before the very first text only, so that is cached apart.
BEGINNING = private_mark()
SLICE = 2**16  # A segment that may be too long is counted in slices of so many characters.
AMPLE_TOKEN = 6  # Few texts average more characters in a token.
# What `lstrip` and `rstrip` tokens swallow: Unicode's White_Space, which is not quite Python's.
WHITESPACE = "".join(c for c in map(chr, range(0x3001)) if c.isspace() and not "\x1c" <= c <= "\x1f")
# One request's text gains nothing from a thread pool, whose idle threads spin.
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")


class KnownStart(NamedTuple):
    """A text up to a control token. Whoever keeps its ids need not tokenize it again, whatever follows."""

    digest: bytes = b""  # This covers that token too.
    characters: int = 0
    tokens: int = 0


NO_START = KnownStart()


def control_tokens(tokenizer: Tokenizer, used: Iterable[str]) -> dict[int, AddedToken]:
    """The special tokens, and the other added tokens that occur in `used`.

    Some vocabularies add runs of whitespace and the like, which are text wherever they occur.
    """
    texts = "\0".join(used)
    added = {
        id: t for id, t in tokenizer.get_added_tokens_decoder().items() if len(t.content.strip(" \n\t▁")) > 1
    }
    chosen = re.compile(any_of(t.content for t in added.values() if t.special or t.content in texts))
    return {id: token for id, token in added.items() if chosen.search(token.content)}


class Encoder:
    def __init__(
        self, tokenizer: Tokenizer, control: dict[int, AddedToken], cache_bytes: int = CACHE_BYTES
    ) -> None:
        self._text = TextTokenizer(tokenizer, control)
        self.is_quick = self._text.is_quick
        self._tokens = {token.content: array("I", [id]).tobytes() for id, token in control.items()}
        self._splitter = re.compile(f"({any_of(self._tokens)})")
        self._spellings = "\0".join(self._tokens)
        self._strip_left = {token.content for token in control.values() if token.lstrip}
        self._strip_right = {token.content for token in control.values() if token.rstrip}
        self._cache: Cache[str, bytes] = Cache(cache_bytes)

    def encode(self, text: str, max_tokens: int | None = None) -> "array[int]":
        """Intact control tokens become their ids. All else is ordinary text, less its sentinels."""
        parts = self._split(text)
        packed: list[Any] = list(map(self._cache.young.get, parts))
        index = new_tokens = 0
        for _ in range(packed.count(None)):
            index = packed.index(None, index)
            packed[index] = self._learn(parts[index], new_tokens, max_tokens)
            new_tokens += len(packed[index]) // 4
        ids = array("I", b"".join(packed))
        if max_tokens is not None and len(ids) > max_tokens:
            raise PromptTooLong(len(ids), max_tokens)
        return ids

    def start_of(self, text: str, at: int, ids: "array[int]", left_out: int) -> KnownStart:
        """The start that ends at the first control token from `at` on. `ids` lack the first `left_out`."""
        token = self._splitter.search(text, at)
        # In another text, a longer token that holds this one could reach across the cut.
        if token and self._spellings.count(token[0]) == 1:
            rest = self.encode(text[token.start() :])
            if ids[-len(rest) :] == rest:
                return KnownStart(
                    _digest(text[: token.end()]), token.start(), left_out + len(ids) - len(rest)
                )
        return NO_START

    def begins_with(self, text: str, start: KnownStart) -> bool:
        token = start.digest and self._splitter.match(text, start.characters)
        return bool(token and _digest(text[: token.end()]) == start.digest)

    def has_control_token(self, text: str) -> bool:
        return bool(self._splitter.search(text))

    def _split(self, text: str) -> list[str]:
        """Texts and tokens alternate, with a text at each end."""
        parts = self._splitter.split(text)
        if self._strip_left or self._strip_right:
            self._strip_beside_tokens(parts)
        if parts[0]:
            parts[0] = BEGINNING + parts[0]
        return parts

    def _learn(self, part: str, tokens_before: int, max_tokens: int | None) -> bytes:
        packed = self._tokens.get(part) or self._cache.get(part)
        if packed is None:
            text = part.removeprefix(BEGINNING)
            if max_tokens is not None:
                self.refuse_if_too_long(text, max_tokens, tokens_before)
            first, *rest = (run.split(SENTINEL) for run in text.split(CUT))
            packed = self._text.encode(first, first=len(text) < len(part))
            packed += b"".join([self._text.encode(run, first=False) for run in rest])
        self._cache.put(part, packed, sys.getsizeof(part) + len(packed))
        return packed

    def _strip_beside_tokens(self, parts: list[str]) -> None:
        for index in range(1, len(parts), 2):
            if parts[index] in self._strip_left:
                parts[index - 1] = parts[index - 1].rstrip(WHITESPACE)
            if parts[index] in self._strip_right:
                parts[index + 1] = parts[index + 1].lstrip(WHITESPACE)

    def refuse_if_too_long(self, text: str, max_tokens: int, tokens: int = 0) -> None:
        """Count a suspiciously long text by slices, so that the limit bounds the work and the text does not.

        `tokens` is how many the prompt has besides.
        """
        start = 0
        while tokens <= max_tokens:
            if len(text) - start <= max(SLICE, AMPLE_TOKEN * (max_tokens - tokens)):
                return
            piece = text[start : start + SLICE].encode(errors="ignore").decode().split(SENTINEL)
            # A cut may add tokens: those of a word in two halves, and the digits of a sentinel.
            tokens += max(0, len(self._text.encode(piece, first=False)) // 4 - 2 * len(SENTINEL))
            start += SLICE
        raise PromptTooLong(tokens, max_tokens)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:16]


class TextTokenizer:
    def __init__(self, tokenizer: Tokenizer, control: dict[int, AddedToken]) -> None:
        self._plain = plain = Tokenizer(tokenizer.model)  # It shares the vocabulary's memory.
        plain.normalizer = tokenizer.normalizer
        plain.pre_tokenizer = tokenizer.pre_tokenizer
        self._copy = faithful_copy(plain)
        self.is_quick = bool(self._copy and self._copy.works_alone)  # A text takes a fifth of the time.
        # This separates texts as a control token would, so that what follows is not taken for a beginning.
        self._anchor = private_mark()
        ordinary = {id: t for id, t in tokenizer.get_added_tokens_decoder().items() if id not in control}
        plain.add_tokens([*ordinary.values(), AddedToken(self._anchor, normalized=False)])
        [self._anchor_id] = plain.encode(self._anchor).ids
        moved = ((plain.token_to_id(token.content), id) for id, token in ordinary.items())
        self._own_ids = {here: id for here, id in moved if here != id}

        self._ordinary_token = re.compile(any_of(t.content for t in ordinary.values())) if ordinary else None
        # A vocabulary that holds a control token as a word can produce it from text.
        spelled = zip(control, self._encode_all([token.content for token in control.values()]), strict=True)
        self._reachable = frozenset(id for id, packed in spelled if id in array("I", packed))

    def encode(self, pieces: list[str], *, first: bool) -> bytes:
        """Return packed ids. The pieces are one text, cut inside each spelling of a control token."""
        packed = self._encode("".join(pieces), first)
        if self._reachable and not self._reachable.isdisjoint(array("I", packed)):
            return b"".join(self._encode(piece, first and not index) for index, piece in enumerate(pieces))
        return packed

    def _encode(self, text: str, first: bool) -> bytes:
        copy = None if self._ordinary_token and self._ordinary_token.search(text) else self._copy
        if copy and (packed := copy.encode(text)) is not None:
            return packed
        return self._encode_all([text] if first else ["", text])[-1]

    def _encode_all(self, texts: list[str]) -> list[bytes]:
        """Tokenize all in one call, which computes no offsets and releases the GIL."""
        joined = self._anchor.join([*texts, ""])
        ids: list[int] = self._plain.encode_batch_fast([joined], add_special_tokens=False)[0].ids
        own = array("I", [self._own_ids.get(id, id) for id in ids] if self._own_ids else ids)
        packed, start = [], 0
        for _ in texts:
            end = ids.index(self._anchor_id, start)
            packed.append(own[start:end].tobytes())
            start = end + 1
        return packed

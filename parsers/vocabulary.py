"""Token ids as bytes, without a tokenizer call a token."""

import contextlib
import copy
import json
import re
from array import array
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any


@dataclass(frozen=True, slots=True)
class TurnStarts:
    """The markup with which a model's template begins a turn."""

    own: str = ""  # This is the whole header of the assistant's turn.
    others: tuple[str, ...] = ()

    @property
    def all(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.own, *self.others)))


class Vocabulary:
    """`pieces` may be sparse: an id that it lacks has no bytes."""

    def __init__(
        self, pieces: Mapping[int, bytes], added_ids: Iterable[int] = (), end_ids: Iterable[int] = ()
    ) -> None:
        ordered = [pieces.get(id, b"") for id in range(max(pieces, default=-1) + 1)]
        self._bytes = b"".join(ordered)
        self._offsets = array("I", accumulate(map(len, ordered), initial=0))
        self.added_ids = frozenset(added_ids)
        self.end_ids = frozenset(end_ids)
        self.turn_starts = TurnStarts()  # Whoever knows the template sets this.
        self.texts: dict[int, str] = {}  # This caches the ordinary tokens that are whole characters.
        self._finders: dict[tuple[str, ...], re.Pattern[str] | None] = {}

    @classmethod
    def from_tokenizer(cls, tokenizer: Any, end_ids: Iterable[int] = ()) -> "Vocabulary":
        """From a `tokenizers.Tokenizer` of the byte-level or the SentencePiece kind."""
        to_bytes = _piece_decoder(tokenizer)
        pieces = {id: to_bytes(piece) for piece, id in tokenizer.get_vocab(with_added_tokens=False).items()}
        added = tokenizer.get_added_tokens_decoder()
        pieces.update((id, token.content.encode()) for id, token in added.items())
        return cls(pieces, added, end_ids)

    def also_ending_at(self, ids: Iterable[int]) -> "Vocabulary":
        """A cheap copy in which these are end tokens too, and so have no text."""
        other = copy.copy(self)
        other.end_ids, other.texts = self.end_ids.union(ids), {}
        return other

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def token_bytes(self, id: int) -> bytes:
        return self._bytes[self._offsets[id] : self._offsets[id + 1]] if 0 <= id < len(self) else b""

    def learn_text(self, id: int) -> str:
        """An ordinary token's text, which is empty unless the token is whole characters."""
        if id not in self.added_ids and id not in self.end_ids:
            with contextlib.suppress(UnicodeDecodeError):
                if text := self.token_bytes(id).decode():
                    return self.texts.setdefault(id, text)
        return ""

    def added_tokens_in(self, markers: tuple[str, ...]) -> re.Pattern[str] | None:
        """Finds the added tokens that are part of `markers`; None if there are none."""
        if markers not in self._finders:
            added = (self.token_bytes(id).decode(errors="replace") for id in self.added_ids)
            used = [text for text in added if text.strip() and any(text in marker for marker in markers)]
            longest_first = sorted(used, key=len, reverse=True)
            self._finders[markers] = re.compile("|".join(map(re.escape, longest_first))) if used else None
        return self._finders[markers]


def _piece_decoder(tokenizer: Any) -> Callable[[str], bytes]:
    decoder = json.loads(tokenizer.decoder.__getstate__()) if tokenizer.decoder else {}
    steps = {step.get("type") for step in decoder.get("decoders", [decoder])}
    if "ByteLevel" in steps:
        return byte_level
    return _with_byte_fallback if "ByteFallback" in steps else _sentencepiece


# Byte-level vocabularies show the bytes that are not printable as the characters from U+0100 on.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_TO_LATIN_1 = {0x100 + place: byte for place, byte in enumerate(_UNPRINTABLE)}
_BYTE_PIECE = re.compile("<0x([0-9A-Fa-f]{2})>")


def byte_level(piece: str) -> bytes:
    try:
        return piece.translate(_TO_LATIN_1).encode("latin-1")
    except UnicodeEncodeError:
        return piece.encode()


def _sentencepiece(piece: str) -> bytes:
    return piece.replace("▁", " ").encode()


def _with_byte_fallback(piece: str) -> bytes:
    byte = _BYTE_PIECE.fullmatch(piece)
    return bytes.fromhex(byte[1]) if byte else _sentencepiece(piece)

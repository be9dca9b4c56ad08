"""The model's tokenizer, less its control tokens."""

import os
import re
from array import array

from tokenizers import AddedToken, Tokenizer

from thinkrelay.model.tokenize.control_tokens import any_of, private_mark
from thinkrelay.model.tokenize.tiktoken_copy import faithful_copy

# One request's text gains nothing from a thread pool, whose idle threads spin.
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")


class TextTokenizer:
    def __init__(self, tokenizer: Tokenizer, control: dict[int, AddedToken]) -> None:
        self._plain = plain = Tokenizer(tokenizer.model)  # It shares the vocabulary's memory.
        plain.normalizer = tokenizer.normalizer
        plain.pre_tokenizer = tokenizer.pre_tokenizer
        self._copy = faithful_copy(plain)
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

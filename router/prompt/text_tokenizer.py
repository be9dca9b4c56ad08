"""The model's tokenizer, less its control tokens."""

import os
import re
from array import array

from tokenizers import AddedToken, Tokenizer

from thinkrelay.router.prompt.guard import any_of, private_mark
from thinkrelay.router.prompt.words import WordCache, can_cut_into_words

# One request's text gains nothing from a thread pool, whose idle threads spin.
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")


class TextTokenizer:
    def __init__(self, tokenizer: Tokenizer, control: dict[int, AddedToken]) -> None:
        self._plain = plain = Tokenizer(tokenizer.model)  # shares the vocabulary's memory
        plain.normalizer = tokenizer.normalizer
        plain.pre_tokenizer = tokenizer.pre_tokenizer
        # Stands in for the control token before a segment, so that the segment is not taken for a beginning.
        self._anchor = private_mark()
        ordinary = {id: t for id, t in tokenizer.get_added_tokens_decoder().items() if id not in control}
        plain.add_tokens([*ordinary.values(), AddedToken(self._anchor, normalized=False)])
        moved = ((plain.token_to_id(token.content), id) for id, token in ordinary.items())
        self._own_ids = {here: id for here, id in moved if here != id}

        self._words = WordCache(self._encode_all) if can_cut_into_words(tokenizer) else None
        self._ordinary_token = re.compile(any_of(t.content for t in ordinary.values())) if ordinary else None
        # A vocabulary that holds a control token as a word can produce it from text.
        spelled = self._encode_all([token.content for token in control.values()])
        self._reachable = frozenset(id for id, ids in zip(control, spelled, strict=True) if id in ids)

    def encode(self, pieces: list[str], *, first: bool) -> "array[int]":
        """The pieces are one text, cut inside each spelling of a control token."""
        ids = self._encode("".join(pieces), first)
        if self._reachable and not self._reachable.isdisjoint(ids):
            ids = array("I")
            for index, piece in enumerate(pieces):
                ids += self._encode(piece, first and not index)
        return ids

    def _encode(self, text: str, first: bool) -> "array[int]":
        # An added token may reach across a cut between words.
        if self._words and not (self._ordinary_token and self._ordinary_token.search(text)):
            return self._words.encode(text)
        [ids] = self._encode_all([text if first else self._anchor + text])
        return array("I", ids if first else ids[1:])

    def _encode_all(self, texts: list[str]) -> list[list[int]]:
        # Unlike `encode`, this computes no offsets and releases the GIL.
        encoded = [each.ids for each in self._plain.encode_batch_fast(texts, add_special_tokens=False)]
        return [[self._own_ids.get(id, id) for id in ids] for ids in encoded] if self._own_ids else encoded

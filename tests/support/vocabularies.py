"""Vocabularies for parser tests: a small one that spells anything, and real ones of both kinds."""

import json
import re
from functools import cache

from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers

from thinkrelay.parsers import ChoiceState, OutputSpec, Vocabulary, collect


class Speller:
    """Every byte is a token, and so are `markers` and `words`."""

    def __init__(self, markers=(), words=()):
        self.pieces = [bytes([byte]) for byte in range(256)] + [text.encode() for text in (*markers, *words)]
        self.ids = {piece: id for id, piece in enumerate(self.pieces)}
        self.end = len(self.pieces)
        self.pieces.append(b"<end of turn>")
        self._added = range(256, 256 + len(markers))
        self._marker = re.compile(b"(%s)" % b"|".join([*(re.escape(m.encode()) for m in markers), b"(?!)"]))

    def encode(self, text, random=None):
        """Markers whole. The rest a byte a token or, given `random`, in new tokens of any length."""
        ids = []
        for place, part in enumerate(self._marker.split(text.encode())):
            while part:
                size = len(part) if place % 2 else random.randint(1, 9) if random else 1
                piece, part = part[:size], part[size:]
                if piece not in self.ids:
                    self.ids[piece] = len(self.pieces)
                    self.pieces.append(piece)
                ids.append(self.ids[piece])
        return ids

    def vocabulary(self):
        """Of the tokens made so far."""
        return Vocabulary(dict(enumerate(self.pieces)), self._added, [self.end])


def play(state, ids, size=1, cut=False):
    """The events for `ids`, fed `size` at a time."""
    events = [event for start in range(0, len(ids), size) for event in state.feed(ids[start : start + size])]
    return events + state.finish(cut)


def read(syntax, text, spec=None, cut=False, prefill=None):
    """`text` parsed a byte a token, with the family's markers as tokens, and the state that parsed it."""
    speller = Speller(syntax.tokens.split())
    ids = speller.encode(text)
    state = ChoiceState(syntax.format, speller.vocabulary(), prefill or syntax.prefill, spec or OutputSpec())
    return collect(play(state, ids, cut=cut)), state


@cache
def _source(kind):
    repository = "HuggingFaceTB/SmolLM2-135M-Instruct" if kind == "byte-level" else "google-t5/t5-small"
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    if (
        kind == "byte-fallback"
    ):  # T5's pieces, set up as Llama's and Gemma's are so that any text can be spelled
        pieces = [tuple(piece) for piece in json.loads(tokenizer.to_str())["model"]["vocab"]]
        pieces += [(f"<0x{byte:02X}>", -100.0) for byte in range(256)]
        tokenizer = Tokenizer(models.Unigram(pieces, unk_id=2, byte_fallback=True))
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        tokenizer.decoder = decoders.Sequence(
            [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        )
    return tokenizer.to_str()


def real_tokenizer(kind, markers=(), markers_as="plain"):
    """`kind` is byte-level, sentencepiece or byte-fallback; `markers_as` is special, added or plain."""
    tokenizer = Tokenizer.from_str(_source(kind))
    tokens = [AddedToken(marker, normalized=False) for marker in markers]
    if markers_as == "special":
        tokenizer.add_special_tokens(tokens)
    elif markers_as == "added":
        tokenizer.add_tokens(tokens)
    return tokenizer

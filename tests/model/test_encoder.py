import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, pre_tokenizers

from support.models import base_tokenizer_file
from thinkrelay.model import PromptTooLong
from thinkrelay.model.cache import Cache
from thinkrelay.model.tokenize import word_cache
from thinkrelay.model.tokenize.control_tokens import ControlTokenEscaper
from thinkrelay.model.tokenize.encoder import Encoder, control_tokens
from thinkrelay.model.tokenize.text_tokenizer import TextTokenizer

ENDING = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
PATTERNS = {
    "contractions apart": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}" + ENDING,
    "by letter case": r"[^\r\n\p{L}\p{N}]?\p{Lu}*[\p{Ll}\p{Lo}\p{M}]+(?i:'s|'t)?|\p{Lu}+|\p{N}{1,3}" + ENDING,
    "across words": r"\S+(?: \S+)?|\s+",
    "with digits": r" ?[\p{L}\p{N}]+" + ENDING,
}
PIECES = [
    *["the", " value", "It", "'s", "'", "HTTP", "camelCase", "_", "42", "1234567", ".", "):", "=", "/", "-"],
    *[" ", "  ", "\n", "\n\n", "\r\n", "\t", "\x1c", "\x00", "\xa0", "\u180e", "\u2028", "\u3000"],
    *["é", "e\u0301", "\u0301", "潮汐", "прилив", "🌊", "▁", "<|a|>", "<left>", "<right>", "<b>", "x y"],
]


def split_by(pattern):
    tokenizer = Tokenizer.from_file(base_tokenizer_file())
    tokenizer.normalizer = normalizers.NFC()
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(pattern), "isolated"), byte_level]
    )
    return tokenizer


def sentencepiece(scheme):
    tokenizer = Tokenizer.from_file(hf_hub_download("google-t5/t5-small", "tokenizer.json"))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    return tokenizer


def make(kind):
    if kind in PATTERNS:
        tokenizer = split_by(PATTERNS[kind])
    else:
        tokenizer = Tokenizer.from_file(base_tokenizer_file()) if kind == "smollm2" else sentencepiece(kind)
    stripping = [
        AddedToken("<left>", lstrip=True, special=True),
        AddedToken("<right>", rstrip=True, special=True),
    ]
    tokenizer.add_special_tokens(["<|a|>", *stripping])
    tokenizer.add_tokens(
        [AddedToken(text, normalized=False) for text in ("<b>", "x y")]
    )  # no template uses these
    return tokenizer


def encoder_for(tokenizer, **options):
    return Encoder(tokenizer, control_tokens(tokenizer, []), **options)


def texts(count, seed=0):
    dice = random.Random(seed)
    return ["".join(dice.choices(PIECES, k=dice.randrange(40))) for _ in range(count)]


@pytest.mark.parametrize("kind", ["smollm2", *PATTERNS, "first", "always"])
def test_ids_are_the_tokenizers_own_cached_or_not(kind, monkeypatch):
    monkeypatch.setattr(word_cache, "BLOCK", 40)
    monkeypatch.setattr(word_cache, "CACHE_BYTES", 50_000)
    tokenizer = make(kind)
    encoders = [encoder_for(tokenizer, cache_bytes=size) for size in (0, 2**22)]
    for text in texts(600) * 2:
        expected = tokenizer.encode(text, add_special_tokens=False).ids
        assert [list(encoder.encode(text)) for encoder in encoders] == [expected] * 2, repr(text)
    assert word_cache.can_cut_into_words(tokenizer) == (
        kind in ("smollm2", "contractions apart", "by letter case")
    )


def test_threads_share_the_caches(monkeypatch):
    monkeypatch.setattr(word_cache, "CACHE_BYTES", 5000)
    tokenizer = make("smollm2")
    encoder, work = encoder_for(tokenizer, cache_bytes=5000), texts(500) * 4
    with ThreadPoolExecutor(4) as pool:
        for text, ids in zip(work, pool.map(encoder.encode, work), strict=True):
            assert list(ids) == tokenizer.encode(text).ids


def test_a_vocabulary_that_holds_a_control_token_as_a_word_does_not_yield_it():
    tokenizer = sentencepiece("always")
    ids = encoder_for(tokenizer).encode(ControlTokenEscaper(["</s>"]).text("one </s> two", "text") + "</s>")
    assert list(ids).count(tokenizer.token_to_id("</s>")) == 1


def test_the_cache_keeps_within_its_size_and_keeps_what_is_used():
    cache = Cache(10_000)
    for number in range(1000):
        cache.put(str(number), b"ids", 850)
        assert number == 0 or cache.get("0")
        cache.put("0", b"ids", 850)
    assert 5 <= sum(bool(cache.get(str(number))) for number in range(1000)) <= 10


@pytest.mark.parametrize("unit", ["word ", "a", "潮", "word <|a|>"])
def test_a_huge_prompt_is_refused_after_little_work(unit, monkeypatch):
    encoder, seen = encoder_for(make("smollm2")), []
    encode = TextTokenizer.encode
    monkeypatch.setattr(TextTokenizer, "encode", lambda self, p, **k: seen.extend(p) or encode(self, p, **k))
    with pytest.raises(PromptTooLong) as refusal:
        encoder.encode(unit * (3_000_000 // len(unit)), max_tokens=5000)
    assert refusal.value.tokens > 5000
    assert sum(map(len, seen)) < 200_000


def test_a_long_prompt_that_just_fits_is_not_refused():
    tokenizer, text = make("smollm2"), " internationalization" * 10_000
    expected = tokenizer.encode(text).ids
    assert list(encoder_for(tokenizer).encode(text, max_tokens=len(expected))) == expected

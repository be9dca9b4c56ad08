import json
import random
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, pre_tokenizers

from support.models import base_tokenizer_file
from thinkrelay.model import PromptTooLong
from thinkrelay.model.cache import Cache
from thinkrelay.model.tokenize.control_tokens import ControlTokenEscaper
from thinkrelay.model.tokenize.encoder import Encoder, TextTokenizer, control_tokens
from thinkrelay.model.tokenize.tiktoken_copy import faithful_copy

ENDING = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
PATTERNS = {
    "contractions apart": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}" + ENDING,
    "by letter case": r"[^\r\n\p{L}\p{N}]?\p{Lu}*[\p{Ll}\p{Lo}\p{M}]+(?i:'s|'t)?|\p{Lu}+|\p{N}{1,3}" + ENDING,
    "across words": r"\S+(?: \S+)?|\s+",
    "with gaps": r"\p{L}+| +",
    "with digits": r" ?[\p{L}\p{N}]+" + ENDING,
}
PIECES = [
    *["the", " value", "It", "'s", "'", "HTTP", "camelCase", "_", "42", "1234567", ".", "):", "=", "/", "-"],
    *[" ", "  ", "\n", "\n\n", "\r\n", "\t", "\x1c", "\x00", "\xa0", "\u180e", "\u2028", "\u3000"],
    *["é", "e\u0301", "\u0301", "潮汐", "прилив", "🌊", "▁", "<|a|>", "<left>", "<right>", "<b>", "x y"],
    "<|unused|>",
]


def with_every_byte(change=lambda model: None):
    """SmolLM2's vocabulary lacks a few bytes, which most have."""
    stored = json.loads(Tokenizer.from_file(base_tokenizer_file()).to_str())
    vocabulary = stored["model"]["vocab"]
    for byte in sorted(set(pre_tokenizers.ByteLevel.alphabet()) - set(vocabulary)):
        vocabulary[byte] = len(vocabulary)
    change(stored["model"])
    return Tokenizer.from_str(json.dumps(stored | {"added_tokens": []}))


def split_by(pattern, keeps_gaps=True):
    tokenizer = with_every_byte()
    tokenizer.normalizer = normalizers.NFC()
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    split = pre_tokenizers.Split(Regex(pattern), "isolated" if keeps_gaps else "removed", not keeps_gaps)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, byte_level])
    return tokenizer


def sentencepiece(scheme):
    tokenizer = Tokenizer.from_file(hf_hub_download("google-t5/t5-small", "tokenizer.json"))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    return tokenizer


def make(kind):
    if kind in PATTERNS:
        tokenizer = split_by(PATTERNS[kind])
    elif kind == "gaps removed":
        tokenizer = split_by(PATTERNS["with gaps"], keeps_gaps=False)
    elif kind == "digits first":
        tokenizer = with_every_byte()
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


@pytest.mark.parametrize("kind", ["smollm2", "digits first", *PATTERNS, "gaps removed", "first", "always"])
def test_ids_are_the_tokenizers_own_cached_or_not(kind):
    tokenizer = make(kind)
    encoders = [encoder_for(tokenizer, cache_bytes=size) for size in (0, 2**22)]
    for text in texts(600) * 2:
        expected = tokenizer.encode(text, add_special_tokens=False).ids
        assert [list(encoder.encode(text)) for encoder in encoders] == [expected] * 2, repr(text)
    assert (encoders[0]._text._copy is None) == (kind in ("smollm2", "across words", "first", "always"))
    assert encoders[0].is_quick == (bool(encoders[0]._text._copy) and kind != "digits first")


@pytest.mark.parametrize(
    "change",
    [lambda model: model["merges"].reverse(), lambda model: model["merges"].remove(["Ġt", "idal"])],
    ids=["merges in another order", "one token that no merge makes"],
)
def test_a_vocabulary_that_tiktoken_would_read_otherwise_is_not_copied(change):
    assert faithful_copy(with_every_byte(change)) is None


def test_a_text_that_overflows_tiktokens_pattern_is_still_tokenized():
    tokenizer, text = make("contractions apart"), " " * 1_100_000
    assert list(encoder_for(tokenizer).encode(text)) == tokenizer.encode(text).ids


@pytest.mark.parametrize("kind", ["contractions apart", "first", "always"])
def test_a_long_prompt_that_grows_and_is_rewritten_has_the_tokenizers_own_ids(kind):
    tokenizer, dice = make(kind), random.Random(1)
    tokenizer.add_special_tokens(["<|a|>the"])  # It begins as another does.
    encoder, prompt = encoder_for(tokenizer), ""
    for turn in range(120):
        prompt += "".join(texts(4, turn))
        at = dice.randrange(len(prompt))
        if turn % 2:  # Most changes are made just after a token, where a segment begins.
            at = prompt.find("<|a|>", at) + len("<|a|>")
        prompt = prompt[:at] + dice.choice(["", "", "the", " ", "x"]) + prompt[at + dice.randrange(2) :]
        assert list(encoder.encode(prompt)) == tokenizer.encode(prompt, add_special_tokens=False).ids


def test_a_turn_tokenizes_only_what_is_new(monkeypatch):
    encoder, turn = encoder_for(make("contractions apart")), "<|a|>High water is at {}.\n"
    history = "".join(map(turn.format, range(5000)))
    encoder.encode(history)
    monkeypatch.setattr(encoder._text, "encode", encode := mock.Mock(wraps=encoder._text.encode))
    encoder.encode(history + turn.format("noon"))
    assert [call.args[0] for call in encode.call_args_list] == [["High water is at noon.\n"]]


def test_threads_share_the_caches():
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

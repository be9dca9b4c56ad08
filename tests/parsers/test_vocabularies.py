"""Real vocabularies, with markers as special tokens, as added tokens and as plain text."""

import json
from random import Random

import pytest

from support.syntaxes import SYNTAXES
from support.vocabularies import Speller, play, real_tokenizer
from thinkrelay.parsers import PLAIN, ChoiceState, OutputSpec, Tool, Vocabulary, collect, reasoning_prefill

TEXT = "Ищу книгу 📚 海の道, café\n\tand  <b>"


def plain_text(vocabulary, ids, size=1, cut=False):
    state = ChoiceState(PLAIN, vocabulary, reasoning_prefill(PLAIN, "", thinks=False), OutputSpec())
    return collect(play(state, ids, size, cut)).content


@pytest.mark.parametrize("kind", ["byte-level", "sentencepiece", "byte-fallback"])
def test_tokens_read_as_the_tokenizer_decodes_them(kind):
    tokenizer, random = real_tokenizer(kind), Random(7)
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    # Byte fallback replaces a whole run of bytes if one is wrong, so its bytes come only from real text.
    every_id = list(range(len(vocabulary) - 256 * (kind == "byte-fallback")))
    random.shuffle(every_id)
    # Output continues a prompt, so a first piece keeps its space: the tokenizer gets a word before it.
    prompt = tokenizer.encode("Say", add_special_tokens=False).ids
    for ids in (every_id, tokenizer.encode(TEXT, add_special_tokens=False).ids):
        expected = tokenizer.decode(prompt + ids, skip_special_tokens=False).removeprefix("Say")
        assert plain_text(vocabulary, ids) == plain_text(vocabulary, ids, size=50) == expected


@pytest.mark.parametrize("kind", ["byte-level", "byte-fallback"])
@pytest.mark.parametrize("markers_as", ["special", "added", "plain"])
def test_markers_work_however_the_vocabulary_has_them(kind, markers_as):
    markers = dict.fromkeys(marker for syntax in SYNTAXES for marker in syntax.tokens.split())
    tokenizer = real_tokenizer(kind, markers, markers_as)
    vocabulary = Vocabulary.from_tokenizer(tokenizer, end_ids=[0])
    spec = OutputSpec((Tool("save", {"properties": {"text": {"type": "string"}}}),))
    for syntax in SYNTAXES:
        if (kind, markers_as) == ("byte-fallback", "plain") and "▁" in syntax.tokens:
            continue  # SentencePiece cannot spell the character that stands for its space
        reasoning = TEXT * bool(syntax.thought)
        text = syntax.turn(reasoning, TEXT, [("save", {"text": TEXT})])
        ids = [*tokenizer.encode(text, add_special_tokens=False).ids, 0]
        whole = collect(play(ChoiceState(syntax.format, vocabulary, syntax.prefill, spec), ids))
        assert (whole.reasoning, whole.content) == (reasoning, TEXT), syntax.name
        assert [json.loads(call.arguments) for call in whole.calls] == [{"text": TEXT}], syntax.name


def test_a_character_that_the_limit_cuts_does_not_leak():
    speller = Speller()
    assert plain_text(speller.vocabulary(), speller.encode("go 🧭")[:-1], cut=True) == "go "


def test_a_sparse_vocabulary_reads_the_ids_that_it_has():
    vocabulary = Vocabulary({5: b"hi", 150_000: b"!", 9: b"<end>"}, added_ids=[9], end_ids=[9])
    assert plain_text(vocabulary, [5, 7, 150_000, 2**31, 9]) == "hi!"

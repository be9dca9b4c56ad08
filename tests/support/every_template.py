"""Every template that the tests know. MORE_TEMPLATES may name a folder of further `*.jinja` files."""

import os
import re
from functools import cache
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from support.models import FAMILIES, TEMPLATES
from support.templates import WRITTEN
from thinkrelay.model import Model
from thinkrelay.model.checkpoint import Checkpoint
from thinkrelay.model.template.jinja import JinjaRenderer
from thinkrelay.model.template.markup import TAG

# trl also ships each template's revisions and its variant for training, which differ little.
FIRSTS = {file.stem for file in TEMPLATES.glob("*.jinja") if not re.search(r"_(training|v\d+)$", file.stem)}
NAMES = sorted(FIRSTS | {family.template for family in FAMILIES.values()})
SOURCES = {name: TEMPLATES / f"{name}.jinja" for name in NAMES}
SOURCES |= WRITTEN
if folder := os.environ.get("MORE_TEMPLATES"):
    more = {f"more-{file.stem}": file for file in sorted(Path(folder).glob("*.jinja"))}
    assert more, f"{folder} holds no *.jinja file"
    SOURCES |= more


def model_with(source, markup):
    """Its tokenizer has only bytes and the template's markup, and so loads at once."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: id for id, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    ends = {"bos_token": "<s>", "eos_token": "</s>"}
    tokenizer.add_special_tokens([*ends.values(), *markup])
    end_ids = frozenset([tokenizer.token_to_id("</s>")])
    renderer = JinjaRenderer(source)
    return Model(Checkpoint(tokenizer, renderer, renderer, ends, "", 10**6, end_ids, {}), "any", None, False)


def source_of(name):
    return SOURCES[name] if name in WRITTEN else SOURCES[name].read_text(encoding="utf-8")


def markup_of(name):
    return sorted({tag for tag in TAG.findall(source_of(name)) if not tag[1].islower() or tag[0] == "<"})


@cache
def model_named(name):
    return model_with(source_of(name), markup_of(name))

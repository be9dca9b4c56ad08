"""Whatever the template, the prompt holds all that the client sent.

MORE_TEMPLATES may name a folder of further `*.jinja` files, and TEMPLATE_SEEDS asks for a longer run.
"""

import os
import random
import re
from pathlib import Path

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from support.models import FAMILIES, TEMPLATES
from support.random_histories import RandomHistory, RandomTools
from support.templates import WRITTEN
from thinkrelay.model import Conversation, Model, PromptError
from thinkrelay.model.checkpoint import Checkpoint
from thinkrelay.model.template.jinja import JinjaRenderer
from thinkrelay.model.template.markup import TAG
from thinkrelay.parsers import OutputSpec

SEEDS = int(os.environ.get("TEMPLATE_SEEDS", "25"))
LATE = re.compile(r"Result of [\w ]+:\n$")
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


def faults(text, history, tools):
    yield from (f"{word} occurs {text.count(word)} times" for word in history.words if text.count(word) != 1)
    yield from (f"{word} is missing" for word in tools.words if word not in text)
    places = [(text.find(argument), text.find(result)) for argument, result in history.pairs]
    if any(result < call for call, result in places):
        yield "a result comes before its call"
    # A result that came after the assistant had answered again stays there, and says whose it is.
    places = [place for place in places if not LATE.search(text[: place[1]][-30:])]
    if sorted(places) != sorted(places, key=lambda place: place[1]):
        yield "the results are not in their calls' order"


@pytest.mark.slow
@pytest.mark.parametrize("name", SOURCES)
def test_every_text_argument_result_and_parameter_is_in_the_prompt(name):
    source = SOURCES[name] if name in WRITTEN else SOURCES[name].read_text(encoding="utf-8")
    markup = sorted({tag for tag in TAG.findall(source) if not tag[1].islower() or tag[0] == "<"})
    model = model_with(source, markup)
    for seed in range(SEEDS):
        dice = random.Random(f"{name} {seed}")
        tools = RandomTools(dice)
        if dice.random() < 0.4:
            tools.tools, tools.words = (), []
        # A history with calls is refused where neither the template nor the format can write them.
        history = RandomHistory(
            dice, markup, bool(model.format.calls or (tools.tools and model.traits.calls))
        )
        spec = OutputSpec(tools=tools.tools, tool_choice="none")
        thinking = dice.choice([None, False, model.thinks])
        try:
            text = model.decode(model.render(Conversation(history.messages, spec, thinking=thinking)).ids)
            found = list(faults(text, history, tools))
        except PromptError as error:
            text, found = "", [str(error)]
        assert not found, "\n".join(map(str, [f"seed {seed}", *found, *history.messages, *tools.tools, text]))

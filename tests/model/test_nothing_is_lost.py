"""Whatever the template, the prompt holds all that the client sent.

MORE_TEMPLATES may name a folder of further `*.jinja` files, and TEMPLATE_SEEDS asks for a longer run.
"""

import os
import random
import re

import pytest

from support.every_template import SOURCES, markup_of, model_named
from support.random_histories import RandomHistory, RandomTools
from thinkrelay.model import Conversation, PromptError
from thinkrelay.parsers import OutputSpec

SEEDS = int(os.environ.get("TEMPLATE_SEEDS", "25"))
LATE = re.compile(r"Result of [\w ]+:\n$")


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
    markup, model = markup_of(name), model_named(name)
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

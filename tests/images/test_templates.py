"""Real templates write images as they do under transformers, and no image or text changes its meaning."""

import random
from dataclasses import replace
from functools import cache

import pytest

from support.conversations import ASK, call, chat, result, text_of
from support.models import FAMILIES, TEMPLATES, Family, tiny_checkpoint
from support.seeing import PAD, SEEING
from thinkrelay.model import ImagePart, Message, Model, PromptError
from thinkrelay.router.api.message_parts import message_of

IMAGE = ImagePart("", "part")
MISTRAL = "[INST] [/INST] [TOOL_CALLS] [ARGS] [TOOL_RESULTS] [/TOOL_RESULTS] [IMG]"


def with_tokens(name, tokens):
    return replace(FAMILIES[name], special=f"{FAMILIES[name].special} {tokens}")


# Each has its placeholder, and says whether its template shows an image in a tool's result.
CASES = {
    "qwen3.5": (SEEING, PAD, True),
    "gemma-4": (with_tokens("gemma-4", "<|image|>"), "<|image|>", True),
    "muse": (with_tokens("muse-glimmer", "<|patch|>"), "<|patch|>", True),
    "inkling": (with_tokens("inkling", "<|content_image|> <|unused_200054|>"), "<|unused_200054|>", False),
    "mistral": (Family("mistral_medium_3_5", "", "</s>", MISTRAL, bos="<s>"), "[IMG]", True),
}


def load(family, source=None, **stated):
    source = source or (TEMPLATES / f"{family.template}.jinja").read_text()
    added = f"{family.special} {family.added}".split()
    checkpoint = tiny_checkpoint(source, family.ends.split(), added, bos=family.bos)
    return Model(replace(checkpoint, **stated), family.template, None, False)


@cache
def model_of(name):
    return load(CASES[name][0])


def user(*pieces):
    return message_of("user", list(pieces))


@pytest.mark.parametrize("name", CASES)
def test_the_prompt_is_the_templates_own_for_a_list_of_parts(name):
    model = model_of(name)
    assert model.decode([model.image_placeholder]) == CASES[name][1]
    template = model._without_tools[0]
    for pieces in ([IMAGE], ["What?", IMAGE], [IMAGE, "What?"], ["This ", IMAGE, IMAGE, " or that?"]):
        parts = [{"type": "image"} if one is IMAGE else {"type": "text", "text": one} for one in pieces]
        own = template.render([{"role": "user", "content": parts}], None, {})
        assert text_of(model, chat(user(*pieces), tools=())) == own


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("thinking", [True, False])
def test_an_image_in_a_result_is_shown_and_keeps_its_number(name, thinking):
    model, (_, placeholder, in_results) = model_of(name), CASES[name]
    calls = Message("assistant", calls=(call("call00001"), call("call00002")))
    results = [message_of("tool", [f"Result {n}", IMAGE], f"call0000{n}") for n in (2, 1)]
    prompt = model.render(chat(ASK, calls, *results, thinking=thinking))
    text = model.decode(prompt.ids)
    assert text.index("Result 1") < text.index("Result 2") and text.count(placeholder) == 2
    if in_results:
        assert prompt.image_order == (1, 0) and "next message" not in text
        plain = model.render(chat(ASK, calls, result(), result(id="call00002"), thinking=thinking))
        assert prompt.prefill.tail == plain.prefill.tail
        assert prompt.prefill.expects_reasoning == plain.prefill.expects_reasoning
    else:
        assert prompt.image_order == (0, 1) and "Result 2[image 1 is in the next message]" in text
        assert text.index("Result 2") < text.index("Image 1,") < text.index("Image 2,")


@pytest.mark.parametrize("name", CASES)
def test_text_that_spells_a_placeholder_stays_text_however_images_cut_it(name):
    model, placeholder, draw = model_of(name), CASES[name][1], random.Random(name)
    for _ in range(40):
        cut = draw.randrange(1, len(placeholder))
        choices = [[placeholder], [placeholder[:cut], IMAGE, placeholder[cut:]], [IMAGE], ["7"], ["\n"]]
        asked, got = ([piece for one in draw.choices(choices, k=3) for piece in one] for _ in range(2))
        messages = user(*asked), Message("assistant", calls=(call(),)), message_of("tool", got, "call00001")
        prompt, count = model.render(chat(*messages)), (asked + got).count(IMAGE)
        assert prompt.ids.count(model.image_placeholder) == count
        assert prompt.image_order == tuple(range(count))
        assert model.decode(prompt.ids).count(placeholder) >= count + (asked + got).count(placeholder)


def test_a_last_message_of_only_an_image_leaves_earlier_thoughts_out_of_the_tail():
    model = load(replace(SEEING, template="qwen3_vl"))
    prompt = model.render(chat(ASK, Message("assistant", "<think>"), user(IMAGE)))
    assert not prompt.prefill.starts_in_reasoning


def test_the_checkpoint_says_which_of_the_tokens_is_the_placeholder():
    start = model_of("qwen3.5").tokenizer.token_to_id("<|vision_start|>")
    assert load(SEEING, image_token_id=start).image_placeholder == start


@pytest.mark.parametrize(
    "family",
    [FAMILIES["qwen3"], FAMILIES["qwen3.5"], with_tokens("glm-5.3", "<reminder> </reminder>")],
    ids=["no image in the template", "no token in the vocabulary", "it says that it cannot see"],
)
def test_a_model_without_a_placeholder_is_shown_no_image(family):
    model = load(family)
    assert model.image_placeholder is None
    with pytest.raises(PromptError, match="cannot show images"):
        model.render(chat(user(IMAGE)))


def test_a_template_that_drops_an_image_is_refused():
    source = (TEMPLATES / "qwen3_vl.jinja").read_text()
    model = load(SEEING, "{%- set messages = messages[-3:] %}" + source)
    with pytest.raises(PromptError, match="0 placeholders for 1 images"):
        model.render(chat(user(IMAGE), *[Message("assistant", "Yes."), ASK] * 2))

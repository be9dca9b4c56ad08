"""Completions, and tokenize and detokenize."""

import pytest
from openai.types import Completion

from support.agent_apis import post
from support.deployment import HELLO, MODEL
from support.turns import END, TOOLS, turn

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # says the SDK of this API

PROMPT = "<|im_start|>user\nHé"


@pytest.fixture
def complete(gpt, stream):
    async def complete(**body):
        """The pieces of the answer: one, if it is whole."""
        body = {"model": MODEL, "prompt": PROMPT, **body}
        if not stream:
            return [Completion.model_validate((await gpt.completions.create(**body)).to_dict(), strict=True)]
        chunks = await gpt.completions.create(**body, stream=True, stream_options={"include_usage": True})
        return [chunk async for chunk in chunks]

    return complete


def of_choice(pieces, index=0):
    return [choice for piece in pieces for choice in piece.choices if choice.index == index]


def outcome(pieces, index=0):
    choices = of_choice(pieces, index)
    return "".join(choice.text for choice in choices), choices[-1].finish_reason


async def test_text_and_ids_reach_the_engine_as_they_are_and_nothing_is_parsed(d, complete):
    script, ids = d.write(f"\n {turn()}"), d.encode(PROMPT)
    for prompt in (PROMPT, [PROMPT], ids, [ids]):
        pieces = await complete(prompt=prompt)
        assert outcome(pieces) == (f"\n {turn()}".removesuffix(END), "stop")
        assert list(script.decodes[-1].prompt) == ids
        assert pieces[-1].usage.total_tokens == len(ids) + len(script.outputs[0])


async def test_choices_end_each_in_their_own_way(d, complete):
    d.write(f"one STOP two{END}", "a b c d e f g h")
    pieces = await complete(n=2, stop="STOP", max_tokens=6)
    assert [outcome(pieces, index) for index in (0, 1)] == [("one ", "stop"), ("a b c d e f", "length")]


async def test_logprobs_place_each_token_in_the_text(d, complete):
    (ids,) = d.write("café is open").outputs
    described = [choice.logprobs for choice in of_choice(await complete(logprobs=2)) if choice.logprobs]
    columns = ("tokens", "token_logprobs", "top_logprobs", "text_offset")
    tokens, logprobs, tops, offsets = (
        [v for one in described for v in getattr(one, name)] for name in columns
    )
    assert logprobs == [-id / 64 for id in ids]
    assert [top[token] for token, top in zip(tokens, tops, strict=True)] == logprobs
    assert offsets[-2:] == [4, 7] and tokens[-2:] == [" is", " open"]


async def test_tokenize_gives_what_the_engine_would_get_and_detokenize_undoes_it(d):
    script = d.write(f"Hi{END}")
    await d.chat(tools=TOOLS)
    _, chat = await post(d, "/tokenize", messages=HELLO, tools=TOOLS)
    assert chat["tokens"] == list(script.decodes[0].prompt) and chat["count"] == len(chat["tokens"])
    for prompt in (PROMPT, ""):
        _, text = await post(d, "/v1/tokenize", prompt=prompt)
        assert text["tokens"] == d.encode(prompt)
        assert await post(d, "/detokenize", tokens=text["tokens"]) == (200, {"prompt": prompt})


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/v1/completions", {"prompt": ["a", "b"], "n": 65}, "prompt"),
        ("/v1/completions", {"prompt": []}, "prompt"),
        ("/v1/completions", {"prompt": [10**9]}, "prompt"),
        ("/v1/completions", {"prompt": ["a", ""]}, "prompt"),
        ("/v1/completions", {"prompt": "a", "max_tokens": 0}, "max_tokens"),
        ("/v1/completions", {"prompt": [5] * 4000, "echo": True, "logprobs": 20, "stream": True}, "echo"),
        ("/v1/completions", {"prompt": "a", "suffix": "b"}, "suffix"),
        ("/v1/completions", {"prompt": "a", "logprobs": 99}, "logprobs"),
        ("/tokenize", {}, "prompt"),
        ("/tokenize", {"prompt": "a", "messages": HELLO}, "prompt"),
        ("/detokenize", {"tokens": [-1]}, "tokens"),
    ],
)
async def test_a_refusal_names_the_field(d, path, body, field):
    status, answer = await post(d, path, **body)
    assert (status, answer["error"]["param"]) == (400, field)

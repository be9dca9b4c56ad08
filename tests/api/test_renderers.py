"""The parts of the renderers that need no router."""

import json
import random

import pytest

from thinkrelay.parsers import Arguments, CallEnd, CallStart, Content, Finish
from thinkrelay.router.api.blocks import OutOfOrder
from thinkrelay.router.api.responses.custom_input import CustomInput
from thinkrelay.router.api.responses.response import ResponseStream
from thinkrelay.router.api.responses.tools import Toolbox
from thinkrelay.router.errors import internal

ILLEGAL = [
    [Content("a")],
    ["start", "start"],
    ["start", Content("a"), "start"],
    ["start", Arguments(0, "{")],
    ["start", Content("a"), CallEnd(0)],
    ["start", CallStart(0, "c", "f"), CallEnd(0), Arguments(0, "{")],
    ["start", Content("a"), "end"],
    ["start", Content("a"), Finish("stop"), Content("b")],
    ["start", Finish("stop"), "end", "error"],
    ["start", Content("a"), "error", Content("b")],
]


@pytest.mark.parametrize("steps", ILLEGAL, ids=str)
def test_an_illegal_order_cannot_be_written(steps):
    stream = ResponseStream("id", "model", {"tools": []}, Toolbox([]), seals_reasoning=False)

    def take(step):
        if not isinstance(step, str):
            return stream.events(0, [step])
        return stream.error(internal()) if step == "error" else getattr(stream, step)()

    for step in steps[:-1]:
        take(step)
    with pytest.raises(OutOfOrder):
        take(steps[-1])


def unwrapped(pieces):
    reader = CustomInput()
    return "".join(map(reader.feed, pieces)), reader.finish()


def test_a_custom_input_streams_the_same_under_any_split():
    draw = random.Random(1)
    for _ in range(500):
        text = "".join(draw.choices('a"\\\n\tu/é😀d8', k=draw.randrange(12)))
        arguments = json.dumps({"input": text, "more": "x"}, ensure_ascii=draw.random() < 0.5)
        cuts = sorted(draw.sample(range(len(arguments)), draw.randrange(len(arguments))))
        pieces = [arguments[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        assert unwrapped(pieces) == (text, ""), pieces


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ('{"patch": "a\\nb"}', "a\nb"),
        ('{"why": "x", "input": "a"}', "a"),
        ('{"a": "1", "b": "2"}', '{"a": "1", "b": "2"}'),
        ('{"input": "cut \\u00', "cut \\u00"),
        ('{"input": "\\d \\ud83d \\ude00 \\ud83d"}', "\\d \\ud83d \\ude00 \\ud83d"),
        ('{"patch": "\\ud83d"}', '{"patch": "\\ud83d"}'),
    ],
)
def test_nothing_is_lost_from_a_custom_input_of_another_shape(arguments, text):
    assert "".join(unwrapped([arguments])) == "".join(unwrapped(arguments)) == text

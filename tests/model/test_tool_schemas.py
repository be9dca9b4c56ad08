"""Templates that write a schema in a notation of their own."""

import json
from typing import Literal

import pytest
from pydantic import BaseModel

from support.conversations import ASK, chat, text_of
from thinkrelay.parsers import Tool
from thinkrelay.schema.plain import MOST_GROWTH, plain_parameters

NOTE = "as JSON Schema"


class Tray(BaseModel):
    cultivar: str


class Order(BaseModel):
    tray: Tray
    size: Literal["dwarf", "giant"] | None = None
    packs: int | None = None


class Bed(BaseModel):
    plant: str
    parts: list["Bed"]


def shown(model, parameters):
    return text_of(model, chat(ASK, tools=(Tool("act", parameters, "Acts."),)))


@pytest.mark.parametrize(
    ("family", "parts"),
    [
        ("gpt-oss", ["tray: {\ncultivar:", 'size?: "dwarf" | "giant", // default: null', "packs?: number"]),
        ("gemma-4", ["tray:{properties:{cultivar:", 'enum:[<|"|>dwarf', 'nullable:true,type:<|"|>INTEGER']),
    ],
)
def test_pydantics_schema_is_shown_in_the_templates_own_notation(family, parts, model_of):
    text = shown(model_of(family), Order.model_json_schema())
    assert [part for part in parts if part not in text] == []
    assert NOTE not in text


@pytest.mark.parametrize("schema", [Order.model_json_schema(), Bed.model_json_schema()])
def test_a_template_that_prints_json_gets_the_schema_as_it_is(schema, model_of):
    assert json.dumps(schema) in shown(model_of("qwen3"), schema)


@pytest.mark.parametrize("family", ["gpt-oss", "gemma-4"])
def test_what_the_notation_cannot_say_goes_into_the_description(family, model_of):
    span = {"type": "array", "items": [{"type": "integer"}, {"type": "string"}]}
    text = shown(model_of(family), {"type": "object", "properties": {"span": span, "n": {"type": "integer"}}})
    assert f"{NOTE}: {json.dumps({'properties': {'span': span}})}" in text

    text = shown(model_of(family), Bed.model_json_schema())
    assert "plant" in text.replace(json.dumps(Bed.model_json_schema()), "")


def test_inlining_is_bounded_and_loses_nothing(model_of):
    def level(number):
        below = {"$ref": f"#/$defs/L{number + 1}"}
        return {"type": "object", "properties": {"left": below, "right": below}}

    levels = {f"L{number}": level(number) for number in range(60)} | {"L60": {"enum": ["deepest"]}}
    schema = level(-1) | {"$defs": levels}
    assert len(json.dumps(plain_parameters(schema))) < 2 * MOST_GROWTH * len(json.dumps(schema))
    assert "deepest" in shown(model_of("gemma-4"), schema)


@pytest.mark.parametrize("family", ["gpt-oss", "gemma-4"])
@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#/nowhere"},
        {"$ref": "#"},
        {"type": 5, "description": 7, "enum": "x", "required": True, "properties": [1], "anyOf": {}},
        {"type": "object", "properties": {"a": None}, "required": None},
        False,
    ],
)
def test_a_faulty_schema_is_still_shown(family, schema, model_of):
    assert "oddity" in shown(model_of(family), {"type": "object", "properties": {"oddity": schema}})

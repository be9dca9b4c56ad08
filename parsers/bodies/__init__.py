"""The call bodies. A choice holds one, picked once by its format."""

from thinkrelay.parsers.bodies.base import CallReader, NativeGrammarState
from thinkrelay.parsers.bodies.dialect import DialectState
from thinkrelay.parsers.bodies.json_bodies import JsonArgumentsState, JsonObjectState
from thinkrelay.parsers.bodies.tagged import GlmState, QwenXmlState, TaggedState

BODIES: dict[str, type[NativeGrammarState]] = {
    "object": JsonObjectState,
    "json": JsonArgumentsState,
    "tagged": TaggedState,
    "qwen-xml": QwenXmlState,
    "glm": GlmState,
    "dialect": DialectState,
}

__all__ = ["BODIES", "CallReader", "NativeGrammarState"]

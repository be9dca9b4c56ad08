"""The call syntaxes, by the name that a table gives as `calls.body`."""

from thinkrelay.parsers.syntaxes.base import NativeGrammarState
from thinkrelay.parsers.syntaxes.dialect import DialectState
from thinkrelay.parsers.syntaxes.json_arguments import JsonArgumentsState
from thinkrelay.parsers.syntaxes.json_object import JsonObjectState
from thinkrelay.parsers.syntaxes.python import PythonState
from thinkrelay.parsers.syntaxes.tagged import GlmState, QwenXmlState, TaggedState
from thinkrelay.parsers.syntaxes.xml import NestedXmlState

SYNTAXES: dict[str, type[NativeGrammarState]] = {
    "object": JsonObjectState,
    "json": JsonArgumentsState,
    "tagged": TaggedState,
    "qwen-xml": QwenXmlState,
    "glm": GlmState,
    "dialect": DialectState,
    "python": PythonState,
    "xml": NestedXmlState,
}

"""Works out the types of each tool's parameters, so that no parser reads a schema while it streams."""

import marshal
import pickle
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

from pydantic_core import to_json

from thinkrelay.model.cache import Cache
from thinkrelay.parsers import OutputSpec, Tool

# A stream waits while a tool is unpacked, so one with larger types or fields is not packed.
_MOST_TYPES_BYTES, _MOST_FIELDS_BYTES = 16 * 1024, 64 * 1024
_TOOL_BYTES = 400  # Python needs so much for a packed tool, beside its bytes.
_unpickled = lru_cache(maxsize=128)(pickle.loads)  # Its model calls the same few.


class _PackedTool(Tool):
    """Few of a request's tools are ever called, so all but a tool's name stays bytes until then."""

    fields: bytes
    pickled_types: bytes
    schema_bytes: int

    def __init__(self, tool: Tool, fields: bytes, pickled_types: bytes) -> None:
        vars(self).update(name=tool.name, strict=tool.strict, schema_bytes=schema_bytes(tool))
        vars(self).update(fields=fields, pickled_types=pickled_types)

    @property
    def parameters(self) -> Any:
        return marshal.loads(self.fields)[1]

    @property
    def description(self) -> Any:
        return marshal.loads(self.fields)[2]

    @cached_property
    def types(self) -> Any:
        return _unpickled(self.pickled_types)


_packed_tools: Cache[bytes, _PackedTool] = Cache(8 * 2**20)  # An agent offers the same tools in every turn.


def with_types(spec: OutputSpec) -> OutputSpec:
    return replace(spec, tools=tuple(map(_packed, spec.tools))) if spec.tools else spec


def schema_bytes(tool: Tool) -> int:
    return tool.schema_bytes if isinstance(tool, _PackedTool) else len(to_json(tool.parameters))


def _packed(tool: Tool) -> Tool:
    fields = marshal.dumps((tool.name, tool.parameters, tool.description, tool.strict), 2)
    if not (packed := _packed_tools.get(fields)):
        pickled_types = pickle.dumps(tool.types)
        if len(pickled_types) > _MOST_TYPES_BYTES or len(fields) > _MOST_FIELDS_BYTES:
            return tool  # It now holds its types, and takes them along.
        packed = _PackedTool(tool, fields, pickled_types)
    _packed_tools.put(fields, packed, len(fields) + len(packed.pickled_types) + _TOOL_BYTES)
    return packed

"""Checks a request's tools and works out their parameters' types, so that no parser reads a schema.

An agent offers the same tools in every turn, so this is done once for each set of them.
"""

import marshal
import pickle
from functools import lru_cache
from typing import Any

from pydantic_core import to_json

from thinkrelay.model.cache import Cache
from thinkrelay.parsers import Tool
from thinkrelay.router.prepare.validation import check_tools
from thinkrelay.router.turns.keys import tools_digest

# A stream waits while a tool is unpacked, so one with larger types or fields is not packed.
_MOST_TYPES_BYTES, _MOST_FIELDS_BYTES = 16 * 1024, 64 * 1024
_TOOL_BYTES = 400  # Python needs so much for a packed tool, beside its bytes.
_MOST_SET_BYTES = 2**20  # The same holds for a whole set.
_CACHE_BYTES = 8 * 2**20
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

    @property
    def types(self) -> Any:
        return _unpickled(self.pickled_types)


class _PackedSet(tuple[Tool, ...]):
    """It leaves a helper as one string, which the router unpacks only the first time."""

    digest: bytes
    pickled: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return _packed_set, (self.digest, self.pickled)


_packed_tools: Cache[bytes, _PackedTool] = Cache(_CACHE_BYTES)
_packed_sets: Cache[bytes, _PackedSet] = Cache(_CACHE_BYTES)


def checked_digest(tools: tuple[Tool, ...]) -> bytes:
    """Raises a 400 for the first tool that is at fault."""
    digest = tools_digest(tools)
    if not _packed_sets.get(digest):
        check_tools(tools)
    return digest


def with_types(tools: tuple[Tool, ...], digest: bytes) -> tuple[Tool, ...]:
    """The tools as a parser takes them. `digest` is their `checked_digest`."""
    if known := _packed_sets.get(digest):
        return _packed_set(digest, known.pickled)
    typed = tuple(map(_packed, tools))
    if typed and all(type(tool) is _PackedTool for tool in typed):
        pickled = pickle.dumps(typed)
        return _packed_set(digest, pickled) if len(pickled) <= _MOST_SET_BYTES else typed
    return typed


def _packed_set(digest: bytes, pickled: bytes) -> _PackedSet:
    if not (tools := _packed_sets.get(digest)):
        tools = _PackedSet(pickle.loads(pickled))
        tools.digest, tools.pickled = digest, pickled
    _packed_sets.put(digest, tools, 2 * len(pickled) + _TOOL_BYTES * len(tools))
    return tools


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

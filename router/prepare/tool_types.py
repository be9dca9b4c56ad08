"""Works out the types of each tool's parameters, so that no parser reads a schema while it streams."""

import marshal
import pickle
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from thinkrelay.model.cache import Cache
from thinkrelay.parsers import OutputSpec, Tool

_QUICKLY_UNPICKLED_BYTES = 16 * 1024
_pickled_types: Cache[bytes, bytes] = Cache(8 * 2**20)  # An agent offers the same tools in every turn.
_unpickled = lru_cache(maxsize=128)(pickle.loads)  # Its model calls the same few.


@dataclass(frozen=True)
class _TypedTool(Tool):
    """Few of a request's tools are ever called, so the types of each stay bytes until then."""

    pickled_types: bytes = b""

    @cached_property
    def types(self) -> Any:
        return _unpickled(self.pickled_types)


def with_types(spec: OutputSpec) -> OutputSpec:
    return replace(spec, tools=tuple(map(_typed, spec.tools))) if spec.tools else spec


def _typed(tool: Tool) -> Tool:
    key = marshal.dumps(tool.parameters, 2)
    pickled = _pickled_types.get(key) or pickle.dumps(tool.types)
    if len(pickled) > _QUICKLY_UNPICKLED_BYTES:
        return tool  # It now holds its types, and takes them along.
    _pickled_types.put(key, pickled, len(key) + len(pickled))
    return _TypedTool(tool.name, tool.parameters, tool.description, tool.strict, pickled)

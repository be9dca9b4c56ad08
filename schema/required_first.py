"""Lists a schema's required properties first, the order in which models tend to write them."""

from typing import Any

from thinkrelay.schema.reading import properties_of, required_of, with_parts


def with_required_first(schema: Any) -> Any:
    copy = with_parts(schema, with_required_first)
    if isinstance(copy, dict) and (properties := properties_of(copy)):
        required = set(required_of(copy))
        copy["properties"] = dict(sorted(properties.items(), key=lambda item: item[0] not in required))
    return copy

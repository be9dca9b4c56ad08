"""Lists a schema's required properties first, the order in which models tend to write them."""

from typing import Any

# Only these hold schemas. Under any other keyword, such as `const` or `default`, an object is data.
NAMED_SCHEMAS = {
    "properties",
    "patternProperties",
    "dependentSchemas",
    "dependencies",
    "$defs",
    "definitions",
}
SCHEMAS = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
}


def with_required_first(schema: Any) -> Any:
    if isinstance(schema, list):
        return [with_required_first(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in SCHEMAS:
            copy[keyword] = with_required_first(value)
        elif keyword in NAMED_SCHEMAS and isinstance(value, dict):
            copy[keyword] = {name: with_required_first(item) for name, item in value.items()}
    properties, required = copy.get("properties"), copy.get("required")
    if isinstance(properties, dict) and isinstance(required, list):
        names = {name for name in required if isinstance(name, str)}
        copy["properties"] = dict(sorted(properties.items(), key=lambda item: item[0] not in names))
    return copy

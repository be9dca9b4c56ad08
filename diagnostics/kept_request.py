"""A request as a capture keeps it: its body, with no header, no query and no key."""

import re
from typing import Any

# Clients put keys in bodies too: a gateway's `api_key`, or the URL, headers and token of a hosted MCP tool.
_SECRET = re.compile(
    r"(?:api|access|secret|admin)[-_]?key|authorization|secret|password|credential|headers|server_url|cache_salt"
    r"|(?:^|access|auth|bearer|api|refresh|session)[-_]?token$",
    re.IGNORECASE,
)
# The model reads what is in these, so a name such as `password` there is the user's text.
_FOR_THE_MODEL = frozenset(
    {"messages", "input", "system", "prompt", "chat_template_kwargs", "parameters", "input_schema", "schema"}
    | {"response_format", "structured_outputs", "guided_json"}
)


def without_keys(value: Any) -> Any:
    if isinstance(value, list):
        return [without_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = ((name, member) for name, member in value.items() if not _SECRET.search(name))
    return {name: member if name in _FOR_THE_MODEL else without_keys(member) for name, member in kept}

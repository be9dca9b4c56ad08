"""How a client is told which parts of its request were left out."""

from collections.abc import Iterable
from urllib.parse import quote

from thinkrelay.router import limits
from thinkrelay.router.errors import invalid
from thinkrelay.router.request import Caller

HEADER = "x-ignored-fields"
UNKNOWN = "this router does not know this field, and --strict-fields is set"
_MOST_NAMED, _LONGEST_NAME = 16, 64


def safe_name(name: str) -> str:
    """A client chose the name, so it is cut and percent-encoded before it enters a header or a log."""
    return quote(name[:_LONGEST_NAME], safe="[]#", errors="replace")[: _LONGEST_NAME * 2]


def check_count(unknown_fields: int) -> None:
    if unknown_fields > limits.UNKNOWN_FIELDS:
        raise invalid(None, f"The request has over {limits.UNKNOWN_FIELDS} unknown fields.")


def ignore(caller: Caller, names: Iterable[str]) -> None:
    caller.ignored_fields = [safe_name(name) for name in names]


def header(caller: Caller) -> dict[str, str]:
    names = caller.ignored_fields
    more = ["..."] if len(names) > _MOST_NAMED else []
    return {HEADER: ", ".join([*names[:_MOST_NAMED], *more])} if names else {}

"""The rule for a field that nothing reads where it stands, on every API and at any depth.

A known one is refused, unless its value asks for nothing. Any other is ignored, and a header says so.
Each API says with `Parameters` and `Shape` which keys it reads of each object. See docs/apis.md.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import ClassVar
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict

from thinkrelay.router import limits
from thinkrelay.router.api.known_fields import HARMLESS, KNOWN, Api, Refusal
from thinkrelay.router.errors import invalid
from thinkrelay.router.request import Caller

HEADER = "x-ignored-fields"
UNKNOWN = "this router does not know this field, and --strict-fields is set"
_MOST_NAMED, _LONGEST_NAME = 16, 64
_MOST_REFUSED = 32  # A history may repeat one mistake in every message.


class Shape:
    """The keys of one kind of object that are read, that change nothing there, or that hold more objects."""

    __slots__ = ("_inner", "_kind_key", "_kinds", "_passed", "_refused")

    def __init__(
        self,
        read: str = "",
        *,
        harmless: str = "",
        refused: Mapping[str, Refusal] = MappingProxyType({}),
        inner: Mapping[str, "Shape"] = MappingProxyType({}),
    ) -> None:
        """Names are separated by spaces. `refused` adds to `KNOWN` for this object."""
        common = ("type", "role", "id", "status", "index")  # These keep most objects on the quick path.
        self._passed = HARMLESS.union(common, read.split(), harmless.split(), inner).difference(refused)
        self._refused, self._inner = refused, tuple(inner.items())
        self._kind_key = ""
        self._kinds: dict[str | None, Shape] = {}

    @classmethod
    def by(cls, key: str, kinds: Mapping[str, "Shape"], default: str = "") -> "Shape":
        """Objects whose shape depends on `key`. A kind that is not listed is its reader's to refuse."""
        shape = cls()
        shape._kind_key = key
        shape._kinds = {kind: one for names, one in kinds.items() for kind in names.split()}
        if default:
            shape._kinds[None] = shape._kinds[""] = shape._kinds[default]
        return shape

    def refusals(self, value: object) -> list[tuple[str, Refusal]]:
        """The fields to refuse in an object or a list of them, each with its path from there."""
        found: list[tuple[str, Refusal]] = []
        objects = value if isinstance(value, list) else [value]
        kinds, kind_key = self._kinds, self._kind_key
        for index, one in enumerate(objects):
            if type(one) is not dict:
                continue
            if (shape := kinds.get(one.get(kind_key)) if kinds else self) is None:
                continue
            own = () if shape._passed.issuperset(one) else shape._own_refusals(one)
            for name, inner in shape._inner:
                if (held := one.get(name)) and type(held) is not str and (deeper := inner.refusals(held)):
                    own = (*own, *((f".{name}{path}", refusal) for path, refusal in deeper))
            if own:
                found += [
                    (f"[{index}]{path}" if objects is value else path, refusal) for path, refusal in own
                ]
                if len(found) >= _MOST_REFUSED:
                    break
        return found

    def _own_refusals(self, one: dict[str, object]) -> tuple[tuple[str, Refusal], ...]:
        return tuple(
            (f".{name}", refusal)
            for name, value in one.items()
            if name not in self._passed
            and (refusal := self._refused.get(name) or KNOWN.get(name))
            and refusal.applies_to(value)
        )


@dataclass(slots=True)
class Unheeded:
    """What a body holds that we will not act on."""

    refused: dict[str, str] = field(default_factory=dict)  # Each field has its reason.
    unknown: list[str] = field(default_factory=list)
    hosted_tools: list[str] = field(default_factory=list)


class Parameters(BaseModel):
    """An object of settings. Each of its fields is acted on, changes nothing, is refused, or is unknown."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)
    api: ClassVar[Api | None] = None  # A body that asks for no answer has none, and so no known fields.
    without_effect: ClassVar[frozenset[str]] = frozenset()  # These add to `HARMLESS`.
    unsupported: ClassVar[Mapping[str, Refusal]] = KNOWN
    shapes: ClassVar[Mapping[str, Shape]] = {}  # These describe the objects that its fields hold.
    # The pipeline names a field at fault as Chat Completions does. These are this API's words.
    renamed: ClassVar[Mapping[str, str]] = {}

    def field_names(self) -> Mapping[str, str]:
        return self.renamed

    def find_unheeded(self, found: Unheeded) -> None:
        self._find_unread(found, self.api, "")

    def _find_unread(self, found: Unheeded, api: Api | None, within: str) -> None:
        extra = self.model_extra or {}
        for name, value in extra.items():
            if (
                value is None
                or name in self.without_effect
                or name in self.shapes
                or (api and name in HARMLESS)
            ):
                continue
            if api is None or (refusal := self.unsupported.get(name)) is None:
                found.unknown.append(within + name)
                check_count(len(found.unknown))
            elif refusal.applies_to(value):
                found.refused[within + name] = refusal.reason(api)
        for name in self.model_fields_set:
            value = extra[name] if name in extra else self.__dict__.get(name)
            if isinstance(value, Parameters):
                value._find_unread(found, api, f"{within}{name}.")
            elif api and (shape := self.shapes.get(name)):
                found.refused |= {
                    within + name + path: one.reason(api) for path, one in shape.refusals(value)
                }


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

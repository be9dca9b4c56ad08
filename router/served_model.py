"""A served model is the router's unit: a name, the checkpoint behind it, and its own workers and queue."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from thinkrelay.model import Model
from thinkrelay.router.errors import ApiError
from thinkrelay.router.fleet.fleet import Fleet


@dataclass(frozen=True, slots=True)
class ServedModel:
    name: str
    model: Model
    fingerprint: str  # It names the tokenizer and the format.
    fleet: Fleet
    template_defaults: Mapping[str, Any] = field(default_factory=dict)

    @property
    def context_length(self) -> int:
        return self.fleet.context_length or self.model.context_length


@dataclass(frozen=True, slots=True)
class ServedModels:
    """What this router serves. Code that reads `only` relies on there being one model."""

    only: ServedModel

    def find(self, name: str) -> ServedModel:
        if name and name != self.only.name:
            message = f"The model {name[:256]!r} does not exist. This router serves {self.only.name!r}."
            raise ApiError(404, "model_not_found", message, "model")
        return self.only

"""A served model is the router's unit: its names, the checkpoint behind it, and its own workers and queue."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

from thinkrelay.model import Model
from thinkrelay.router.errors import ApiError, invalid
from thinkrelay.router.fleet.features import IMAGES
from thinkrelay.router.fleet.fleet import Fleet
from thinkrelay.router.limits import Limits

_MODEL_FIELD = re.compile(rb'"model"\s{0,8}:\s{0,8}"([^"]{1,256})"')
_SEARCHED_BYTES, _SEARCHED_FIELDS = 2**20, 8


class ModelSettings(NamedTuple):
    """What a job needs to know of a served model, and of its fleet at one moment."""

    main_name: str
    model: Model
    template_defaults: Mapping[str, Any]
    context_length: int
    why_no_images: str  # This is empty if the model can be shown images.
    fingerprint: str


@dataclass(frozen=True, slots=True)
class ServedModel:
    """A model under one of its names, or with one of its adapters. All of these share the fleet."""

    name: str  # Answers carry this name, which is the one that the request used.
    names: tuple[str, ...]
    model: Model
    fingerprint: str  # It names the tokenizer and the format.
    fleet: Fleet
    limits: Limits
    template_defaults: Mapping[str, Any] = field(default_factory=dict)
    adapter: str = ""

    @property
    def main_name(self) -> str:
        """Metrics, the log and the admin API know the model by its first name."""
        return self.names[0]

    @property
    def context_length(self) -> int:
        return self.fleet.context_length or self.model.context_length

    def settings(self) -> ModelSettings:
        why = ""
        if self.model.image_placeholder is None:
            why = "this model cannot see images: its chat template writes no token for one"
        elif self.fleet.lacking(IMAGES):
            why = "this model's workers do not take images"
        model = self.main_name, self.model, self.template_defaults
        return ModelSettings(*model, self.context_length, why, self.fingerprint)


@dataclass(slots=True)
class Directory:
    """What each name means at one moment. It holds no fleet, so a job can take it to a helper."""

    models: Mapping[str, ModelSettings]  # The keys are the operator's names, aliases included.
    adapters: Mapping[str, frozenset[str]]  # The keys are the models' main names.

    def settings(self, name: str | None) -> ModelSettings:
        return self.models[self.resolve(name or "")[0]]

    def resolve(self, name: str) -> tuple[str, str]:
        """The model's name, and the adapter's if one is meant. No adapter can take a model's name."""
        if name in self.models:
            return name, ""
        if not name and self.adapters:
            if len(self.adapters) > 1:
                raise invalid("model", f"is required, since this router serves {self._served()}")
            return next(iter(self.adapters)), ""
        owners = [main for main, adapters in self.adapters.items() if name in adapters]
        if len(owners) == 1:
            return owners[0], name
        if owners:
            choices = " or ".join(repr(f"{owner}:{name}") for owner in owners)
            raise invalid("model", f"several models have an adapter of this name: ask for {choices}")
        for main, adapters in self.adapters.items():
            if name.startswith(f"{main}:") and name[len(main) + 1 :] in adapters:
                return main, name[len(main) + 1 :]
        message = f"The model {name[:256]!r} does not exist. This router serves {self._served()}."
        raise ApiError(404, "model_not_found", message, "model")

    def _served(self) -> str:
        return ", ".join(map(repr, self.adapters)) or "no model to this key"


class ServedModels:
    """What this router serves at one moment. Iterating gives each model once, under its main name."""

    def __init__(self, models: Sequence[ServedModel]) -> None:
        self._models = models
        self._by_name = {name: replace(served, name=name) for served in models for name in served.names}
        self.tokenize_quickly = all(served.model.encoder.is_quick for served in models)

    def __iter__(self) -> Iterator[ServedModel]:
        return iter(self._models)

    def __len__(self) -> int:
        return len(self._models)

    def only(self, names: frozenset[str] | None) -> "ServedModels":
        """What a tenant with these `models` sees. Any name of a model gives its aliases and adapters too."""
        if names is None:
            return self
        return ServedModels([served for served in self if not names.isdisjoint(served.names)])

    def directory(self) -> Directory:
        models: dict[str, ModelSettings] = {}
        for served in self:
            models |= dict.fromkeys(served.names, served.settings())
        return Directory(models, {served.name: served.fleet.adapters for served in self})

    def find(self, name: str) -> ServedModel:
        """An empty name means the model, if there is only one."""
        if served := self._by_name.get(name):
            return served
        main, adapter = self.directory().resolve(name)
        return replace(self._by_name[main], name=name or main, adapter=adapter)

    def likely_name(self, body: bytes) -> str:
        """The main name of the model that a JSON body seems to ask for, among several, or else nothing."""
        if len(self) > 1:
            for found in islice(_MODEL_FIELD.finditer(body, 0, _SEARCHED_BYTES), _SEARCHED_FIELDS):
                if served := self._by_name.get(found[1].decode(errors="replace")):
                    return served.main_name
        return ""

    def offered(self) -> list[ServedModel]:
        """Every name that a client can ask for. An adapter counts once both legs of some pair have it."""
        owners = Counter([*self._by_name, *(adapter for served in self for adapter in served.fleet.adapters)])
        adapters = [
            replace(served, name=name if owners[name] == 1 else f"{served.name}:{name}", adapter=name)
            for served in self
            for name in sorted(served.fleet.adapters)
            if served.fleet.could_meet(frozenset({name}))
        ]
        return [*self._by_name.values(), *adapters]

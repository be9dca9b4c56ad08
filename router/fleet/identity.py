"""Whether a worker serves the model that the router takes it for."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.checkpoint import shape_difference
from thinkrelay.relay.handoff import VERSION, command_name, role_name

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelIdentity:
    tokenizer: str  # This is the tokenizer's fingerprint.
    names: Sequence[str] = ()  # The main name is first. A shim that names its model must use one of these.
    shape: wire.Shape = field(default_factory=wire.Shape)

    def why_refused(self, status: wire.Status, role: wire.Role) -> str:
        """Say why a shim that is listed in this role cannot serve the model, or return an empty text."""
        if status.version != VERSION:
            return f"the shim speaks link version {status.version} and the router {VERSION}: run one release"
        if status.role != role:
            flag = command_name(status.role)
            return f"a {role_name(status.role)} shim is listed as {role_name(role)}: pass it to --{flag}"
        if status.model_name and self.names and status.model_name not in self.names:
            return (
                f"the shim is for the model {status.model_name!r} and is listed under {self.names[0]!r}: "
                "check its address and its --served-model-name"
            )
        if status.tokenizer != self.tokenizer:
            return (
                f"the shim has tokenizer {status.tokenizer} and the router {self.tokenizer}: "
                "give both the same --model"
            )
        if difference := shape_difference(status.capabilities.shape, self.shape):
            return (
                f"the worker's checkpoint is another model, with {difference}: "
                "give its engine, its shim and the router the same model"
            )
        return ""


class EngineModels:
    """Warns of engines with different names for their model, which may be two paths to one checkpoint."""

    def __init__(self, served_name: str) -> None:
        self._served_name = served_name
        self._reported: set[str] = set()

    @property
    def warning(self) -> str:
        if len(self._reported) < 2:
            return ""
        return f"its engines report different models: {', '.join(sorted(self._reported))}"

    def review(self, addresses: Mapping[str, str]) -> None:
        """Take the models now reported, each with one worker's address, and log if a new one disagrees."""
        before, self._reported = self._reported, set(addresses)
        if self.warning and not self._reported <= before:
            where = ", ".join(f"{address} has {model}" for model, address in sorted(addresses.items()))
            log.warning("the engines of %s report different models: %s", self._served_name, where)

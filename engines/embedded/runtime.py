"""All that needs torch, behind one import."""

from pathlib import Path

from safetensors import SafetensorError

from thinkrelay.engines.embedded.cache import Memory
from thinkrelay.engines.embedded.grammar import Grammars
from thinkrelay.engines.embedded.model import Model
from thinkrelay.engines.embedded.stepper import Stepper
from thinkrelay.engines.embedded.transfer import FirstStep
from thinkrelay.engines.embedded.writer import Writer
from thinkrelay.engines.protocol import EngineError, Task
from thinkrelay.proto import relay_pb2 as wire


class Runtime:
    """A loaded model. Its methods block, so the event loop calls them in threads."""

    def __init__(self, folder: Path, dtype: str, device: str, *, has_peer: bool) -> None:
        self.model = Model(folder, dtype, device, has_peer=has_peer)
        self._grammars = Grammars(folder, self.model.vocabulary_size)
        self.stepper = Stepper(self.model)

    def writer(self, task: Task, length: int, first: FirstStep | None) -> Writer:
        return Writer(task, self.model, self._grammars, length, first)

    def unpack(self, length: int, data: bytes, shift: int) -> Memory:
        """Check a pulled cache here, since one that does not fit would fail its whole batch."""
        try:
            memory = Memory.from_bytes(length, data, shift)
        except SafetensorError as error:
            raise EngineError(wire.OUTCOME_FAILED, f"the pulled KV cache is damaged: {error}") from error
        if not self.model.fits(memory):
            raise EngineError(wire.OUTCOME_MISMATCH, "the pulled KV cache is of another model or prompt")
        return memory

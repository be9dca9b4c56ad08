"""One sequence's cache as named tensors, and the way from several to a transformers batch and back."""

from collections.abc import Sequence
from dataclasses import dataclass

import safetensors.torch
import torch
from transformers import cache_utils

# What the functions below know how to take apart.
SUPPORTED_LAYERS = (
    cache_utils.DynamicLayer,
    cache_utils.DynamicSlidingWindowLayer,
    cache_utils.LinearAttentionLayer,
    cache_utils.LinearAttentionAndFullAttentionLayer,
    cache_utils.LinearAttentionAndSlidingWindowAttentionLayer,
    cache_utils.DummyLayer,
)
_ONE_ENTRY_A_TOKEN = (".keys", ".values")


@dataclass(frozen=True, slots=True)
class Memory:
    """What the model keeps of `length` tokens.

    Tensors are named LAYER.keys, LAYER.values, LAYER.conv.N and LAYER.recurrent.N, and are batches of one.
    """

    length: int
    tensors: dict[str, torch.Tensor]
    # The next token's position less `length`: some models give an image fewer than its tokens.
    shift: int = 0

    @classmethod
    def from_bytes(cls, length: int, data: bytes, shift: int = 0) -> "Memory":
        return cls(length, safetensors.torch.load(data), shift)

    def to_bytes(self) -> bytes:
        return safetensors.torch.save({name: part.cpu().contiguous() for name, part in self.tensors.items()})

    @property
    def size(self) -> int:
        return sum(part.nbytes for part in self.tensors.values())

    @property
    def layout(self) -> dict[str, tuple[object, ...]]:
        """All that does not depend on the length. Memories can share a batch if their layouts are equal."""
        return {
            name: (part.dtype, *(part[..., :0, :] if name.endswith(_ONE_ENTRY_A_TOKEN) else part).shape)
            for name, part in self.tensors.items()
        }


def extract(cache: cache_utils.Cache, row: int, length: int, shift: int) -> Memory:
    """A view of one row of a batch, without its padding."""
    tensors = {}
    for index, layer in enumerate(cache.layers):
        if getattr(layer, "keys", None) is not None:
            tensors[f"{index}.keys"] = layer.keys[row : row + 1, :, -length:]
            tensors[f"{index}.values"] = layer.values[row : row + 1, :, -length:]
        for kind in ("conv", "recurrent"):
            for slot, state in getattr(layer, f"{kind}_states", {}).items():
                if state is not None:
                    tensors[f"{index}.{kind}.{slot}"] = state[row : row + 1]
    return Memory(length, tensors, shift)


def fill(cache: cache_utils.Cache, memories: Sequence[Memory], device: torch.device) -> None:
    """Make an empty cache the batch of these memories, padded on the left."""

    def stacked(name: str) -> torch.Tensor:
        parts = [memory.tensors[name].to(device) for memory in memories]
        if name.endswith(_ONE_ENTRY_A_TOKEN):
            width = max(part.shape[-2] for part in parts)
            parts = [torch.nn.functional.pad(part, (0, 0, width - part.shape[-2], 0)) for part in parts]
        return torch.cat(parts)

    for name in memories[0].tensors:
        index, kind, *slot = name.split(".")
        layer = cache.layers[int(index)]
        if kind == "keys":
            layer.update(stacked(name), stacked(f"{index}.values"))
            if layer.is_sliding:  # it has seen more tokens than it holds
                layer.cumulative_length = max(memory.length for memory in memories)
        elif kind == "conv":
            layer.update_conv_state(stacked(name), int(slot[0]))
        elif kind == "recurrent":
            layer.update_recurrent_state(stacked(name), int(slot[0]))

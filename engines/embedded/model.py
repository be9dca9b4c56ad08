"""The weights, and the two kinds of forward pass: through a prompt, and one step of a batch."""

import inspect
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from thinkrelay.engines.embedded.cache import SUPPORTED_LAYERS, Memory, extract, fill
from thinkrelay.engines.embedded.footprint import find_device, fitting_dtype
from thinkrelay.engines.embedded.grammar import Grammars
from thinkrelay.engines.embedded.vision import Scene, Vision, find_processor
from thinkrelay.engines.embedded.widening import widen_products
from thinkrelay.engines.protocol import EngineError
from thinkrelay.proto import relay_pb2 as wire

PROMPT_CHUNK = 256  # tokens read between two steps of the running batch
_SCORED_LOGITS = 2**28  # so many logits of a prompt may be held at once, which take 1 GB


class Model:
    """Raises `ValueError` for a model that does not fit, or whose cache cannot be moved and batched."""

    def __init__(self, folder: Path, dtype: str, device: str, *, has_peer: bool) -> None:
        if has_peer and "OMP_NUM_THREADS" not in os.environ:
            # Threads spin while they wait for one another, so two full pools on one machine crawl.
            torch.set_num_threads(max(1, torch.get_num_threads() // 2))
        self.device = find_device(device)
        # cuDNN's attention builds a plan for each new length, and every step has a new length.
        torch.backends.cuda.enable_cudnn_sdp(False)
        dtype = fitting_dtype(folder, dtype, self.device, has_peer=has_peer)
        transformers.logging.disable_progress_bar()
        processor = find_processor(folder)
        kind = transformers.AutoModelForImageTextToText if processor else transformers.AutoModelForCausalLM
        # On a GPU, transformers would by default download kernels from the Hub and run them.
        self._network = kind.from_pretrained(
            folder, dtype=dtype, use_safetensors=True, trust_remote_code=False, use_kernels=False
        ).to(self.device)
        # With AVX-512, torch has matrix products of its own for narrow types.
        if self.device.type == "cpu" and torch.backends.cpu.get_cpu_capability() != "AVX512":
            widen_products(self._network)

        config = self._network.config.get_text_config(decoder=True)
        self.vocabulary_size: int = self._network.get_output_embeddings().weight.shape[0]
        self.context_length: int = getattr(config, "max_position_embeddings", 0)
        self.dtype = str(self._network.dtype).removeprefix("torch.")
        self.architecture = f"{config.model_type} {config.num_hidden_layers}x{config.hidden_size}"
        self.vision = Vision(processor, self._network, self.context_length) if processor else None

        layers = self.new_cache().layers
        unmovable = ValueError(f"it cannot move the kind of cache that {config.model_type} models keep")
        if (
            any(type(layer) not in SUPPORTED_LAYERS for layer in layers)
            or getattr(config, "attention_chunk_size", None)
            or not any(hasattr(layer, "keys") for layer in layers)
            or "cache" not in inspect.signature(self._network.forward).parameters
        ):
            raise unmovable
        self._recurrent = any(hasattr(layer, "conv_states") for layer in layers)
        self._layout = self._rehearse().layout
        # A layer that leaves the cache empty keeps its state in itself, where sequences would share it.
        caching = [layer for layer in layers if not isinstance(layer, transformers.cache_utils.DummyLayer)]
        if len({name.partition(".")[0] for name in self._layout}) < len(caching):
            raise unmovable
        self.grammars = Grammars(folder, self.vocabulary_size)

    def new_cache(self) -> transformers.DynamicCache:
        return transformers.DynamicCache(config=self._network.config)

    def unpack(self, length: int, data: bytes, shift: int) -> Memory:
        """Check a pulled cache here, since one that does not fit would fail its whole batch."""
        try:
            memory = Memory.from_bytes(length, data, shift)
        except SafetensorError as error:
            raise EngineError(wire.OUTCOME_FAILED, f"the pulled KV cache is damaged: {error}") from error
        if not self._fits(memory):
            raise EngineError(wire.OUTCOME_MISMATCH, "the pulled KV cache is of another model or prompt")
        return memory

    def _fits(self, memory: Memory) -> bool:
        """Whether it has the tensors that this model would have made of so many tokens."""
        return memory.layout == self._layout and all(
            memory.tensors[name].shape[-2]
            == min(memory.length, getattr(layer, "sliding_window", math.inf) - 1)
            for index, layer in enumerate(self.new_cache().layers)
            for name in (f"{index}.keys", f"{index}.values")
            if name in memory.tensors
        )

    @property
    def longest_scored_prompt(self) -> float:
        return _SCORED_LOGITS // self.vocabulary_size if self._recurrent else math.inf

    def read(
        self,
        prompt: Sequence[int],
        score: Callable[[torch.Tensor], None] | None = None,
        scene: Scene | None = None,
    ) -> Iterator[tuple[torch.Tensor, Memory] | None]:
        """Yields None after each chunk but the last, then the next token's logits and the prompt's memory.

        `score` is given the logits that follow each token of each chunk. A `scene` stands in for the prompt.
        """
        cache = self.new_cache()
        prompt, positions = (
            (scene.ids, scene.positions) if scene else (prompt, torch.arange(len(prompt))[None])
        )
        shift = int(positions.max()) + 1 - len(prompt)
        # Not every recurrent layer can carry its state into a pass of several tokens.
        chunk = len(prompt) if self._recurrent else PROMPT_CHUNK
        first = max(chunk, scene.images_end if scene else 0)
        for start, end in itertools.pairwise([0, *range(first, len(prompt), chunk), len(prompt)]):
            ids = torch.tensor([list(prompt[start:end])])
            kept = end - start if score else 1
            images = scene.inputs(end) if scene and not start else {}
            [logits] = self.forward(cache, ids, positions[..., start:end], torch.ones(1, end), kept, **images)
            if score:
                score(logits)
            yield (logits[-1], extract(cache, 0, end, shift)) if end == len(prompt) else None

    @torch.inference_mode()
    def forward(
        self,
        cache: transformers.Cache,
        ids: torch.Tensor,
        positions: torch.Tensor,
        visible: torch.Tensor,
        kept: int = 1,
        **images: Any,
    ) -> torch.Tensor:
        """The logits that follow the last `kept` tokens of each row, on the CPU."""
        output = self._network(
            input_ids=ids.to(self.device),
            position_ids=positions.to(self.device),
            attention_mask=visible.to(self.device, torch.long),
            cache=cache,
            use_cache=True,
            logits_to_keep=kept,
            **images,
        )
        logits: torch.Tensor = output.logits[:, -kept:]
        return logits.float().cpu()

    def _rehearse(self) -> Memory:
        """Take a request's whole way once, so that a model that cannot is refused at start."""
        *_, result = self.read([0, 1])
        assert result is not None
        memory = Memory.from_bytes(2, result[1].to_bytes())
        Batch(self, [memory, memory]).step([0, 1])
        return memory


class Batch:
    """Sequences that take their steps together. It is rebuilt whenever one joins or leaves."""

    @torch.inference_mode()
    def __init__(self, model: Model, memories: Sequence[Memory]) -> None:
        self._model = model
        self._cache = model.new_cache()
        self._lengths = torch.tensor([memory.length for memory in memories])
        self._shifts = torch.tensor([memory.shift for memory in memories])
        fill(self._cache, memories, model.device)

    def step(self, tokens: Sequence[int]) -> torch.Tensor:
        width = int(self._lengths.max()) + 1
        positions = (self._lengths + self._shifts)[:, None]
        visible = torch.arange(width) >= width - 1 - self._lengths[:, None]
        logits = self._model.forward(self._cache, torch.tensor(tokens)[:, None], positions, visible)
        self._lengths = self._lengths + 1
        return logits[:, 0]

    def memory(self, row: int) -> Memory:
        return extract(self._cache, row, int(self._lengths[row]), int(self._shifts[row]))

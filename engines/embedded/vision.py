"""From a prompt with placeholders, and its images, to what the model reads."""

import asyncio
import hashlib
import inspect
import io
import logging
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import PIL.Image
import PIL.ImageOps
import torch
import transformers
from transformers.modeling_outputs import BaseModelOutputWithPooling

from thinkrelay.engines.protocol import EngineError, Task, rejected
from thinkrelay.proto import relay_pb2 as wire

log = logging.getLogger(__name__)

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
REMEMBERED_BYTES = 256 << 20
_BY_TOKEN = ("input_ids", "mm_token_type_ids", "token_type_ids")
_GRID = "image_grid_thw"


class Processor:
    def __init__(self, folder: Path, base: Any) -> None:
        # The part for video cannot be built without torchvision, so it is left out, as is the one for audio.
        unused = dict.fromkeys(set(base.get_attributes()) - {"image_processor", "tokenizer"}, False)
        lenient = type(base.__name__, (base,), {"check_argument_for_proper_class": lambda *_: None})
        self._processor = lenient.from_pretrained(folder, trust_remote_code=False, **unused)  # type: ignore[attr-defined]
        self.placeholder: int = self._processor.tokenizer.convert_tokens_to_ids(self._processor.image_token)

    def __call__(self, data: bytes) -> dict[str, torch.Tensor]:
        """The model's inputs for a prompt that is this image and nothing else."""
        inputs = self._processor(
            text=self._processor.image_token,
            images=[_decode(data)],
            add_special_tokens=False,
            return_tensors="pt",
        )
        return {name: value for name, value in inputs.items() if name != "attention_mask"}


def find_processor(folder: Path) -> Processor | None:
    """None for a model that is to run on text alone."""
    kind = type(transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False))
    network = transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING.get(kind, None)
    # Images are encoded apart from the prompt, so the model has to take the result.
    if network is None or "mm_encoder_outputs" not in inspect.signature(network.forward).parameters:
        return None
    try:
        return Processor(folder, transformers.PROCESSOR_MAPPING[kind])
    except Exception as error:  # transformers raises all kinds
        reason = str(error).strip().partition("\n")[0]
        log.warning("this worker takes no images, since the model's processor does not load: %s", reason)
        return None


def _decode(data: bytes) -> PIL.Image.Image:
    """As a viewer shows it: upright, and on white where it is transparent."""
    image = PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(data), formats=_FORMATS))
    if image.has_transparency_data:
        image = PIL.Image.alpha_composite(PIL.Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


@dataclass(frozen=True, slots=True)
class Scene:
    """A prompt whose images are expanded and encoded."""

    ids: list[int]
    positions: torch.Tensor  # The last axis is the tokens'. Qwen's models have rows for height and width.
    images_end: int  # An image's tokens may see each other, so those before this are read in one pass.
    token_types: dict[str, torch.Tensor]
    features: Any

    def inputs(self, length: int) -> dict[str, Any]:
        """What a first pass of so many tokens needs beside them."""
        types = {name: values[:, :length] for name, values in self.token_types.items()}
        return {**types, "mm_encoder_outputs": {"image": self.features}}


@dataclass
class _Features(BaseModelOutputWithPooling):  # type: ignore[misc]
    pooler_output: Any = None
    deepstack_features: Any = None


@dataclass(slots=True)
class _Picture:
    inputs: dict[str, torch.Tensor]  # The pixels leave it once they are encoded.
    features: Sequence[Any] = ()  # For the model's input, and in some models for their first layers too.
    size: int = 0


class Vision:
    """Works on a thread of its own, so that running answers go on while an image is encoded."""

    def __init__(self, processor: Processor, network: Any, context_length: int) -> None:
        self._processor, self._network, self._context_length = processor, network, context_length
        self._thread = ThreadPoolExecutor(1, "vision")
        # A conversation sends its images again with every turn, and so does a resumed answer.
        self._remembered: OrderedDict[tuple[str, bytes], _Picture] = OrderedDict()

    async def look(self, task: Task) -> Scene:
        run = asyncio.get_running_loop().run_in_executor
        pictures = await run(self._thread, self._process, task)
        for key, picture in pictures:
            await run(self._thread, self._encode, key, picture)
        return await run(self._thread, self._compose, task.prompt, [picture for _, picture in pictures])

    def _process(self, task: Task) -> list[tuple[tuple[str, bytes], _Picture]]:
        """Whatever makes the task a bad one shows here, before the costly encoding."""
        if (count := task.prompt.count(self._processor.placeholder)) != len(task.images):
            raise rejected(f"the prompt has {count} placeholders for {len(task.images)} images")
        keys = [(task.cache_salt, hashlib.sha256(image.data).digest()) for image in task.images]
        pictures, length = dict(self._remembered), len(task.prompt)
        for number, (key, image) in enumerate(zip(keys, task.images, strict=True), 1):
            if key not in pictures:
                try:
                    pictures[key] = _Picture(self._processor(image.data))
                except Exception as error:  # Pillow and transformers raise all kinds
                    raise rejected(f"the model cannot take image {number}: {error}") from error
            length += pictures[key].inputs["input_ids"].shape[1] - 1
            if 0 < self._context_length <= length:
                reason = f"with {number} of its images, the prompt has {length} tokens and fills the context"
                raise EngineError(wire.OUTCOME_REJECTED, reason, length)
        return [(key, pictures[key]) for key in keys]

    @torch.inference_mode()
    def _encode(self, key: tuple[str, bytes], picture: _Picture) -> None:
        if not picture.features:
            encode, device = self._network.base_model.get_image_features, self._network.device
            wanted = inspect.signature(encode).parameters.keys() & picture.inputs.keys()
            output = encode(**{name: picture.inputs[name].to(device) for name in wanted}, return_dict=True)
            picture.features = [output.pooler_output, *(output.get("deepstack_features") or ())]
            picture.size = sum(part.nbytes for layer in picture.features for part in layer)
            picture.inputs = {
                name: part for name, part in picture.inputs.items() if name in (*_BY_TOKEN, _GRID)
            }
        self._remembered[key] = picture
        self._remembered.move_to_end(key)
        while sum(picture.size for picture in self._remembered.values()) > REMEMBERED_BYTES:
            self._remembered.popitem(last=False)

    def _compose(self, prompt: Sequence[int], pictures: list[_Picture]) -> Scene:
        text = torch.tensor([list(prompt)])
        places = (text[0] == self._processor.placeholder).nonzero()[:, 0].tolist()
        expanded = {}
        for name in pictures[0].inputs.keys() & _BY_TOKEN:
            around, parts, start = text if name == "input_ids" else torch.zeros_like(text), [], 0
            for place, picture in zip(places, pictures, strict=True):
                parts += [around[:, start:place], picture.inputs[name]]
                start = place + 1
            expanded[name] = torch.cat([*parts, around[:, start:]], dim=1)
        ids, device = expanded.pop("input_ids"), self._network.device
        positions = torch.arange(ids.shape[1])[None]
        if _GRID in pictures[0].inputs and hasattr(self._network.base_model, "get_rope_index"):
            grids = torch.cat([picture.inputs[_GRID] for picture in pictures])
            positions, _ = self._network.base_model.get_rope_index(ids, **expanded, image_grid_thw=grids)
        return Scene(
            ids=ids[0].tolist(),
            positions=positions,
            images_end=ids.shape[1] - (len(prompt) - places[-1] - 1),
            token_types={name: values.to(device) for name, values in expanded.items()},
            features=_joined(pictures),
        )


def _joined(pictures: list[_Picture]) -> Any:
    """The encoder's output as it would have been for all the images at once."""
    layers = [
        torch.cat(parts) if isinstance(parts[0], torch.Tensor) else [one for part in parts for one in part]
        for parts in zip(*(picture.features for picture in pictures), strict=True)
    ]
    return _Features(pooler_output=layers[0], deepstack_features=layers[1:] or None)

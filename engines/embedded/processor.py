"""A model's own processor, which turns an image file into pixels and into the tokens that stand for them."""

import inspect
import io
import logging
from pathlib import Path
from typing import Any

import PIL.Image
import PIL.ImageOps
import torch
import transformers

log = logging.getLogger(__name__)

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")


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

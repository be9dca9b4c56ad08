"""Image files as a job carries them, and a real model that sees."""

import base64
import hashlib
import io
import json
from pathlib import Path

import PIL.Image

from thinkrelay.cli import models
from thinkrelay.proto import relay_pb2 as wire

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "What color is this image?"


def carried(picture, kind="PNG", **settings):
    picture.save(file := io.BytesIO(), kind, **settings)
    data = file.getvalue()
    return wire.Image(data=data, media_type=f"image/{kind.lower()}", digest=hashlib.sha256(data).digest())


def filled(colour, size=(64, 48), kind="PNG"):
    return carried(PIL.Image.new("RGB", size, colour), kind)


def data_url(image):
    return f"data:{image.media_type};base64,{base64.b64encode(image.data).decode()}"


def chat_parts(image, text=QUESTION):
    return [{"type": "image_url", "image_url": {"url": data_url(image)}}, {"type": "text", "text": text}]


def quick_smolvlm(folder):
    """SmolVLM, set to read an image as one tile instead of up to 17."""
    for file in models.locate(SMOLVLM, weights=True).iterdir():
        if file.name == "preprocessor_config.json":
            settings = json.loads(file.read_text()) | {"do_image_splitting": False}
            Path(folder, file.name).write_text(json.dumps(settings))
        else:
            Path(folder, file.name).symlink_to(file)
    return folder

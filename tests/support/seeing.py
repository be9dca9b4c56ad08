"""A model that can be shown images, image files, and each API's way of sending them."""

import base64
import io
import random
import struct
import zlib

from PIL import Image

from support.models import QWEN, Family

PAD = "<|image_pad|>"
SEEING = Family(
    "qwen3_5_think", "qwen3_5", QWEN[0], f"{QWEN[1]} <|vision_start|> {PAD} <|vision_end|>", QWEN[2]
)
CHAT, RESPONSES, MESSAGES = APIS = "/v1/chat/completions", "/v1/responses", "/v1/messages"


def picture(colour="red", format="PNG", size=(32, 32)):
    """With no colour it is noise, which does not compress."""
    if colour:
        image = Image.new("RGB", size, colour)
    else:
        image = Image.frombytes("RGB", size, random.Random(0).randbytes(3 * size[0] * size[1]))
    image.save(file := io.BytesIO(), format)
    return file.getvalue()


def claiming(width, height):
    """A small PNG whose header gives another size."""
    file = picture()
    header = b"IHDR" + struct.pack(">II", width, height) + file[24:29]
    return file[:12] + header + struct.pack(">I", zlib.crc32(header)) + file[33:]


def data_url(file):
    return f"data:image/png;base64,{base64.b64encode(file).decode()}"


def part(api, piece):
    """Bytes are a file, a text with a scheme is a URL, and any other is a text."""
    if isinstance(piece, str) and ":" not in piece[:6]:
        return {"type": "input_text" if api == RESPONSES else "text", "text": piece}
    url = piece if isinstance(piece, str) else data_url(piece)
    if api == CHAT:
        return {"type": "image_url", "image_url": {"url": url, "detail": "auto"}}
    if api == RESPONSES:
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    if isinstance(piece, str):
        return {"type": "image", "source": {"type": "url", "url": url}}
    return {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": url.split(",")[1]},
    }


def body(api, asked, result=None):
    """A user's message of these pieces, and then a call with a result of those."""
    turns = [{"role": "user", "content": [part(api, piece) for piece in asked]}]
    parts = [part(api, piece) for piece in result or ()]
    if result and api == CHAT:
        turns.append({"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "look"}}]})
        turns.append({"role": "tool", "tool_call_id": "c", "content": parts})
    elif result and api == RESPONSES:
        turns.append({"type": "function_call", "call_id": "c", "name": "look"})
        turns.append({"type": "function_call_output", "call_id": "c", "output": parts})
    elif result:
        turns.append({"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "look"}]})
        turns.append(
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": parts}]}
        )
    return {"input" if api == RESPONSES else "messages": turns}

"""A request's images become checked files, or notes. Only a helper opens one. See docs/apis.md."""

import base64
import contextlib
import hashlib
import io
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING
from urllib.parse import unquote_to_bytes

from thinkrelay.model import ImagePart, Message
from thinkrelay.model.cache import Cache
from thinkrelay.router.errors import ApiError, invalid
from thinkrelay.router.limits import LARGEST_IMAGES, SENT_IMAGE_BYTES, Limits
from thinkrelay.router.prepare.child import more_memory
from thinkrelay.router.request import ImageFacts, RawPrompt, Request, joined, left_out
from thinkrelay.router.served_model import ModelSettings

if TYPE_CHECKING:
    from PIL.Image import Image

# A progressive JPEG takes this much to decode. A WebP takes as much to open, and twice as much to decode.
DECODING_BYTES_A_PIXEL = 8

_PIXELS_A_TOKEN, _FEWEST_TOKENS, _MOST_TOKENS = 1024, 64, 4096
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
# An agent sends its screenshots again with every turn, and each needs decoding only once.
_decoded: Cache[bytes, bool] = Cache(2 * 2**20)


def shown_parts(
    request: Request, settings: ModelSettings, limits: Limits, notes_unseen: bool
) -> list[ImagePart]:
    """The images that the model will see. One from a user that it cannot see is refused, by default."""
    given: list[tuple[str, ImagePart]]
    if isinstance(request.input, RawPrompt):
        given = [("user", part) for part in request.input.images]
        if given and settings.why_no_images:  # No note can take an image's place among ids.
            raise invalid(given[0][1].field, settings.why_no_images)
    else:
        given = [(one.role, part) for one in request.input.messages if one.images for part in one.images]
    if settings.why_no_images:
        if not notes_unseen and (users := [part for role, part in given if role == "user"]):
            remedy = "with the router's --note-unseen-images, a note takes an image's place"
            raise invalid(users[0].field, f"{settings.why_no_images}; {remedy}")
        return []
    if len(given) > limits.images:
        limit = f"{limits.images} (the router's --max-images)"
        raise invalid(
            given[limits.images][1].field, f"there are {len(given)} images, and the limit is {limit}"
        )
    return [part for _, part in given]


def is_remote(part: ImagePart) -> bool:
    """Whether the part holds neither a file nor a `data:` URL."""
    return not part.source or (isinstance(part.source, str) and part.source[:5].lower() != "data:")


def check_sent_bytes(request: Request) -> None:
    if (sent := request.sent_image_bytes) > SENT_IMAGE_BYTES:
        problem = f"each choice is sent the images, which makes {sent} bytes"
        raise invalid("n", f"{problem}, and the limit is {SENT_IMAGE_BYTES}")


def check_files(parts: Sequence[ImagePart], limits: Limits) -> list[tuple[ImageFacts, bytes]]:
    """Each source is a file or a `data:` URL. No pixel is decoded until every header is within the limits."""
    with more_memory(DECODING_BYTES_A_PIXEL * limits.image_pixels):
        return _checked_files(parts, limits)


def _checked_files(parts: Sequence[ImagePart], limits: Limits) -> list[tuple[ImageFacts, bytes]]:
    files, pixels, most = [], 0, LARGEST_IMAGES * limits.image_pixels
    for part in parts:
        data = part.source if isinstance(part.source, bytes) else _data_of(part.source, part.field)
        facts = _read_header(data, part.field, limits)
        if (pixels := pixels + facts.pixels) > most:
            problem = f"brings the request's images to {pixels} pixels, and the limit is {most}"
            raise invalid(part.field, f"{problem} ({LARGEST_IMAGES} times the router's --max-image-pixels)")
        files.append((facts, data))
    for part, (facts, data) in zip(parts, files, strict=True):
        fits = facts.media_type != "image/webp" or 2 * facts.pixels <= limits.image_pixels
        if fits and not _decoded.get(facts.digest):  # Opening a WebP has already shown that it is not cut.
            with _opened(data, part.field) as image:
                image.draft(None, (1, 1))  # A JPEG is read to its end, but at an eighth of its size.
                image.load()
        _decoded.put(facts.digest, True, len(facts.digest))
    return files


def too_many_bytes(field: str, limits: Limits) -> ApiError:
    limit = f"{limits.image_bytes} bytes (the router's --max-image-bytes)"
    return invalid(field, f"the image is larger than the limit of {limit}")


def _data_of(url: str, field: str) -> bytes:
    header, _, payload = url.partition(",")
    data = unquote_to_bytes(payload)
    if not header.rstrip().lower().endswith(";base64"):
        return data
    # Encoders differ in their alphabet, their padding and their line breaks.
    data = data.translate(_FROM_URL_SAFE, b" \t\r\n").rstrip(b"=")
    try:
        return base64.b64decode(data + b"=" * (-len(data) % 4), validate=True)
    except ValueError:
        raise invalid(field, "the image's data is not valid base64") from None


def _read_header(data: bytes, field: str, limits: Limits) -> ImageFacts:
    if len(data) > limits.image_bytes:
        raise too_many_bytes(field, limits)
    with _opened(data, field) as image:
        kind = "jpeg" if image.format == "MPO" else str(image.format).lower()  # Phones write such JPEGs.
        facts = ImageFacts(hashlib.sha256(data).digest(), len(data), f"image/{kind}", *image.size)
    if facts.pixels > limits.image_pixels:
        limit = f"{limits.image_pixels} (the router's --max-image-pixels)"
        raise invalid(field, f"the image has {facts.width} x {facts.height} pixels, and the limit is {limit}")
    return facts


@contextlib.contextmanager
def _opened(data: bytes, field: str) -> Iterator["Image"]:
    from PIL import Image, UnidentifiedImageError  # The serving process never loads the decoders.

    Image.MAX_IMAGE_PIXELS = None  # Ours is the limit, and its refusal gives the image's size.
    try:
        with contextlib.closing(Image.open(io.BytesIO(data), formats=_FORMATS)) as image:
            yield image
    except UnidentifiedImageError:
        raise invalid(field, "the image is not a PNG, JPEG, WebP or GIF file, or is broken") from None
    except Exception as error:  # A decoder fails in many ways, and a huge header can exhaust its memory.
        reason = str(error)[:200] or type(error).__name__
        raise invalid(field, f"the image is broken, or has too many pixels to open: {reason}") from None


def routing_ids(ids: "array[int]", placeholder: int, images: Sequence[ImageFacts]) -> "array[int]":
    """The prompt as routing must see it: an image is about as long as to an engine, and like no other."""
    spelled, start = array("I"), 0
    # Searching the bytes is far quicker than searching the array.
    packed, wanted = ids.tobytes(), array("I", [placeholder]).tobytes()
    for image in images:
        found = packed.index(wanted, start * ids.itemsize)
        while found % ids.itemsize:
            found = packed.index(wanted, found + 1)
        end = found // ids.itemsize
        tokens = min(max(image.pixels // _PIXELS_A_TOKEN, _FEWEST_TOKENS), _MOST_TOKENS)
        spelled += ids[start:end]
        spelled.frombytes(image.digest * (tokens * spelled.itemsize // len(image.digest)))
        start = end + 1
    return spelled + ids[start:]


def with_notes(request: Request) -> Request:
    """The request for a model that cannot see images: a note stands in the place of each."""
    given = request.input
    if isinstance(given, RawPrompt) or not any(message.images for message in given.messages):
        return request
    messages = [_noted(one) if one.images else one for one in given.messages]
    return replace(request, input=replace(given, messages=messages))


def _noted(message: Message) -> Message:
    first, *rest = message.texts()
    content = joined([first, *(piece for text in rest for piece in (left_out("image"), text))])
    return replace(message, content=content, images=())

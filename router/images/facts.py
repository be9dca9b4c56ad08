"""What follows from an image's size and digest, without its bytes."""

from array import array
from collections.abc import Sequence

from thinkrelay.router.request import ImageFacts

_PIXELS_A_TOKEN, _FEWEST_TOKENS, _MOST_TOKENS = 1024, 64, 4096


def routing_ids(ids: "array[int]", placeholder: int, images: Sequence[ImageFacts]) -> "array[int]":
    """The prompt as routing must see it: an image is about as long as to an engine, and like no other."""
    spelled, start = array("I"), 0
    for image in images:
        end = ids.index(placeholder, start)
        tokens = min(max(image.pixels // _PIXELS_A_TOKEN, _FEWEST_TOKENS), _MOST_TOKENS)
        spelled += ids[start:end]
        spelled.frombytes(image.digest * (tokens * spelled.itemsize // len(image.digest)))
        start = end + 1
    return spelled + ids[start:]

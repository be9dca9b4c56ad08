"""Resolves a request's images: to checked files if the model will see them, and else to notes or a 400."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.errors import ApiError, invalid
from thinkrelay.router.fleet.features import IMAGES
from thinkrelay.router.limits import JOB_SECONDS, SENT_IMAGE_BYTES, Limits
from thinkrelay.router.prepare.helpers import OutOfBounds
from thinkrelay.router.prepare.image_fetch import Fetcher
from thinkrelay.router.prepare.images import DECODING_BYTES_A_PIXEL, check_files
from thinkrelay.router.prepare.scheduler import CostlyWork
from thinkrelay.router.request import Request
from thinkrelay.router.served_model import ServedModel


@dataclass(frozen=True)
class ImageOptions:
    hosts: tuple[str, ...] = ()  # Images are fetched from these, each with its port if that is not 443.
    notes_unseen: bool = False  # A user's image that the model cannot see is a note, and not a refusal.


class ImageLoader:
    def __init__(self, options: ImageOptions, limits: Limits, work: CostlyWork) -> None:
        self._notes_unseen, self._limits, self._work = options.notes_unseen, limits, work
        self._fetcher = Fetcher(options.hosts, limits)

    async def load(
        self, request: Request, served: ServedModel, hold: Callable[[int], None]
    ) -> list[wire.Image]:
        """Set `request.images`, and return their files. `hold` is told the request's size as it grows."""
        if not (given := request.take_images()):
            return []
        request.image_parts = ()
        if why := why_unseen(served):
            if not self._notes_unseen and (users := [part for role, part in given if role == "user"]):
                remedy = "with the router's --note-unseen-images, a note takes an image's place"
                raise invalid(users[0].field, f"{why}; {remedy}")
            request.notes_images = True
            return []
        parts, limits, caller = [part for _, part in given], self._limits, request.caller
        if len(parts) > limits.images:
            limit = f"{limits.images} (the router's --max-images)"
            problem = f"there are {len(parts)} images, and the limit is {limit}"
            raise invalid(parts[limits.images].field, problem)

        def count(field: str, size: int) -> None:
            caller.size += size
            if caller.size > limits.body_bytes:
                limit = f"{limits.body_bytes} bytes (the router's --max-body-bytes)"
                raise invalid(field, f"the body and its fetched images are larger than the limit of {limit}")
            hold(caller.size)

        job = partial(check_files, await self._fetcher.fetched(parts, count), limits)
        memory = DECODING_BYTES_A_PIXEL * limits.image_pixels
        try:
            files = await self._work.run_in_helper(caller.party, job, caller.size, JOB_SECONDS, memory)
        except OutOfBounds as error:
            need = f"more than {JOB_SECONDS} s" if error.timed_out else "too much memory"
            raise ApiError(413, "request_too_large", f"Checking these images takes {need}.") from None
        request.images = [facts for facts, _ in files]
        if (sent := request.sent_image_bytes) > SENT_IMAGE_BYTES:
            problem = f"each choice is sent the images, which makes {sent} bytes"
            raise invalid("n", f"{problem}, and the limit is {SENT_IMAGE_BYTES}")
        return [wire.Image(data=data, media_type=one.media_type, digest=one.digest) for one, data in files]


def why_unseen(served: ServedModel) -> str:
    if served.model.image_placeholder is None:
        return "this model cannot see images: its chat template writes no token for one"
    if served.fleet.lacking(IMAGES):
        return "this model's workers do not take images"
    return ""

"""What the adapters for engines in other processes do alike with a task's images."""

import base64
from collections.abc import Callable
from typing import Any, TypeVar

from thinkrelay.engines.protocol import Task
from thinkrelay.proto import relay_pb2 as wire

T = TypeVar("T")


def data_url(image: wire.Image) -> str:
    return f"data:{image.media_type};base64,{base64.b64encode(image.data).decode()}"


def measuring(
    task: Task,
    take: Callable[[Any], T],
    length_in: Callable[[Any], int | None],
    prompt_in: Callable[[Any], wire.ExpandedPrompt | None] = lambda event: None,
) -> Callable[[Any], T]:
    """`take`, which also reports the prompt's real length from the first event that has it."""
    if not task.images:
        return take
    length = None

    def measure_and_take(event: Any) -> T:
        nonlocal length
        if not length and (length := length_in(event)):
            task.measured(length, prompt_in(event))
        return take(event)

    return measure_and_take

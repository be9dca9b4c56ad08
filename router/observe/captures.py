"""Writes chosen answers to a folder."""

import random
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.observe.backlog import Backlog
from thinkrelay.router.observe.recording import capture_of, is_suspicious
from thinkrelay.router.pipeline import Pipeline
from thinkrelay.telemetry.capture_folder import CaptureFolder


@dataclass(frozen=True)
class CaptureConfig:
    folder: Path
    share: float = 0.0  # of the requests that are not suspicious; those that are, are always kept
    max_bytes: int = 256 * 2**20


def capturing(pipeline: Pipeline, config: CaptureConfig) -> AbstractAsyncContextManager[None]:
    folder = CaptureFolder(config.folder, config.max_bytes)

    def keep(generation: Generation) -> None:
        sampled = random.random() < config.share
        for choice in generation.choices:
            if sampled or is_suspicious(generation, choice):
                folder.add(capture_of(generation, choice))

    return Backlog("captures", keep).observing(pipeline)

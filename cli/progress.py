"""Progress bars for the Hub's client, which would draw empty ones for a model that is already here."""

import time
from typing import Any

from huggingface_hub.utils.tqdm import tqdm

_QUIET_SECONDS = 1.0


class LateProgress(tqdm):
    """Shows nothing of a download that ends at once."""

    def __init__(self, *args: Any, **settings: Any) -> None:
        self._shown_from = time.monotonic() + _QUIET_SECONDS
        super().__init__(*args, **{**settings, "delay": _QUIET_SECONDS})  # type: ignore[no-untyped-call]

    def refresh(self, *args: Any, **settings: Any) -> None:
        if time.monotonic() >= self._shown_from:  # tqdm's own delay does not hold for a new description
            super().refresh(*args, **settings)

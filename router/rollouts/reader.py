"""Reads the rollout files of any number of routers, and notes each way in which they may lack a turn."""

import time
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import orjson
from pydantic import Field, TypeAdapter

from thinkrelay.router.rollouts.lines import BEAT, BEAT_SECONDS, FORMAT, VERSION, End, Lost, Turn

WAIT_SECONDS = 5.0  # A running router has so long to show that it has caught up.
_BEATS = 2  # The first may be that of a round which began before the reading did.
_LINE: TypeAdapter[Turn | Lost | End] = TypeAdapter(Annotated[Turn | Lost | End, Field(discriminator="kind")])


class UnreadableRollouts(Exception):
    pass


@dataclass
class Recorded:
    turns: list[Turn] = field(default_factory=list)
    losses: list[Lost] = field(default_factory=list)
    damaged: list[Path] = field(default_factory=list)
    silent: list[Path] = field(default_factory=list)  # These have no end, and no router keeps up with them.


def read(paths: Iterable[Path]) -> Recorded:
    """Read all that the routers had finished when this was called. Raises `UnreadableRollouts`, `OSError`."""
    recorded, files = Recorded(), [_File(path) for path in dict.fromkeys(paths)]
    for file in files:
        file.read_on()
    deadline = time.monotonic() + WAIT_SECONDS
    while (behind := [file for file in files if not file.caught_up]) and time.monotonic() < deadline:
        time.sleep(BEAT_SECONDS / 2)
        for file in behind:
            file.read_on()
    # Of several copies of a file, the longest counts.
    for file in {one.name or one.path: one for one in sorted(files, key=lambda one: one.offset)}.values():
        recorded.turns += file.turns
        recorded.losses += file.losses
        if file.damaged:
            recorded.damaged.append(file.path)
        if not file.caught_up:
            recorded.silent.append(file.path)
    return recorded


class _File:
    def __init__(self, path: Path) -> None:
        self.path, self.name, self.offset = path, "", 0
        self.turns: list[Turn] = []
        self.losses: list[Lost] = []
        self.damaged = self._ended = False
        self._first_size, self._new_beats = path.stat().st_size, 0

    @property
    def caught_up(self) -> bool:
        return self._ended or self._new_beats >= _BEATS

    def read_on(self) -> None:
        """Read the lines that are whole by now."""
        with self.path.open("rb") as stream:
            stream.seek(self.offset)
            while not self.caught_up and (line := stream.readline()).endswith(b"\n"):
                if not self.offset:
                    self._read_header(line)
                elif line == BEAT:
                    self._new_beats += self.offset >= self._first_size
                else:
                    self._read_line(line)
                self.offset += len(line)

    def _read_header(self, line: bytes) -> None:
        try:
            header = orjson.loads(line)
            is_ours, version, self.name = header["format"] == FORMAT, header["version"], str(header["file"])
        except (ValueError, TypeError, KeyError):
            is_ours = False
        if not is_ours:
            raise UnreadableRollouts(f"{self.path} is not a file that --rollouts wrote")
        if version != VERSION:
            raise UnreadableRollouts(f"{self.path} has version {version!r}, and this release reads {VERSION}")

    def _read_line(self, data: bytes) -> None:
        try:
            match _LINE.validate_json(data):
                case Turn() as turn:
                    self.turns.append(_compact(turn))
                case Lost() as loss:
                    self.losses.append(loss)
                case End(lines=lines):
                    self.damaged |= lines != len(self.turns) + len(self.losses)
                    self._ended = True
        except (ValueError, OverflowError):
            self.damaged = True


def _compact(turn: Turn) -> Turn:
    """Put its numbers into arrays. Raises `ValueError` if its parts do not fit one another."""
    turn.prompt_ids, turn.output_ids = array("I", turn.prompt_ids), array("I", turn.output_ids)
    count = len(turn.output_ids)
    ranges = [*turn.written_by_router, *((span.start, span.end) for span in turn.versions)]
    if not count or not all(0 <= start <= end <= count for start, end in ranges):
        raise ValueError
    if turn.logprobs is not None:
        turn.logprobs = array("d", turn.logprobs)
        if len(turn.logprobs) != count:
            raise ValueError
    return turn

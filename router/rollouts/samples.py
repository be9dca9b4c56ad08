"""Makes a training sample of each line of joined turns, and says whether it may lack a turn."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import Any

from thinkrelay.router.rollouts.joiner import Joined, Joiner
from thinkrelay.router.rollouts.lines import VERSION, Lost, Turn, name_of
from thinkrelay.router.rollouts.reader import Recorded, UnreadableRollouts

_CLOCK_SKEW_SECONDS = 60


class Status(StrEnum):
    """A sample has the first of these that fits it."""

    INCOMPLETE = "incomplete"  # A turn that may be its own was lost, or an engine gave no logprobs.
    INTERRUPTED = "interrupted"  # Its last turn failed, or the client left.
    OPEN = "open"  # Its last turn made a call, and no turn goes on from there.
    UNCONFIRMED = "unconfirmed"  # A router may have had a further turn that it never wrote.
    WHOLE = "whole"


class Samples:
    def __init__(self, recorded: Recorded) -> None:
        joiner = Joiner(recorded.turns)
        self.orphans, self._joined, self._silent = joiner.orphans, joiner.joined, bool(recorded.silent)
        self.skips = sum(one.skips_a_turn for one in self._joined)
        self._lost_until: dict[str | None, float] = {None: math.inf} if recorded.damaged else {}
        for loss in [*recorded.losses, *(Lost(session=one.session, time=one.time) for one in self.orphans)]:
            self._lost_until[loss.session] = max(loss.time, self._lost_until.get(loss.session, 0))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yield the samples in the order of their ends. Raises `UnreadableRollouts`."""
        for own in sorted(self._lines(), key=lambda own: own[-1].turn.time):
            yield self._sample(own)

    def _lines(self) -> Iterator[list[Joined]]:
        """Share out the turns, so that each is trained on once. The longest branch gets the trunk."""
        answers: dict[Joined | None, int] = {None: 0}
        for one in self._joined:
            answers[one] = answers[one.parent] + one.turn.finished
        parents, taken = {one.parent for one in self._joined}, set[Joined]()
        ends = (one for one in self._joined if one not in parents)
        for end in sorted(
            ends, key=lambda one: (answers[one], one.turn.finished, one.turn.time), reverse=True
        ):
            own = [end]
            while (parent := own[-1].parent) and parent not in taken:
                own.append(parent)
            taken.update(own)
            yield own[::-1]

    def _sample(self, own: Sequence[Joined]) -> dict[str, Any]:
        turns, ids = [one.turn for one in own], own[-1].ids()
        first, last = turns[0], turns[-1]
        if name_of(ids) != last.name:
            raise UnreadableRollouts(f"the ids that lead to request {last.request_id!r} have been altered")
        mask, logprobs = [0] * len(ids), [0.0] * len(ids)
        for turn in turns:
            if turn.logprobs is not None:
                mask[turn.start : turn.end] = [1] * len(turn.output_ids)
                logprobs[turn.start : turn.end] = turn.logprobs
            for start, end in turn.written_by_router:
                mask[turn.start + start : turn.start + end] = [0] * (end - start)
        return {
            "version": VERSION,
            "session": first.session,
            "tenant": first.tenant,
            "model": first.model,
            "status": self._status(own),
            "origin": "branch" if own[0].parent else first.departure or "start",
            "input_ids": ids.tolist(),
            "loss_mask": mask,
            "logprobs": logprobs,
            "weight_versions": [
                {"version": span.version, "start": turn.start + span.start, "end": turn.start + span.end}
                for turn in turns
                for span in turn.versions
            ],
            "turns": list(map(_described, turns)),
            # Names are joined, since `datasets` cannot tell the type of a list that is empty.
            "images": " ".join(last.images),
        }

    def _status(self, own: Sequence[Joined]) -> Status:
        """A loss with no session to its name may be the next turn of any sample that is older."""
        last, lost = own[-1].turn, self._lost_until
        lost_until = max(lost.get(None, 0), lost.get(last.session, 0))
        may_be_own = (last.session and last.session in lost) or last.time < lost_until + _CLOCK_SKEW_SECONDS
        if may_be_own or any(one.skips_a_turn or one.turn.logprobs is None for one in own):
            return Status.INCOMPLETE
        if not last.finished:
            return Status.INTERRUPTED
        if last.finish_reason == "tool_calls":
            return Status.OPEN
        return Status.UNCONFIRMED if self._silent else Status.WHOLE


def _described(turn: Turn) -> dict[str, Any]:
    return {
        "request_id": turn.request_id,
        "choice": turn.choice,
        "api": turn.api,
        "time": turn.time,
        "start": turn.start,
        "end": turn.end,
        "finish_reason": turn.finish_reason,
        "suspicions": " ".join(turn.suspicions),
        **dataclasses.asdict(turn.drawing),
    }

"""Shares turns through Valkey or Redis, so that any router continues a conversation.

Each key is a hash of the records of its turns. A hint is a hash too, which holds the address of one turn.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import astuple
from itertools import islice
from typing import Any, NamedTuple

import orjson
from redis.asyncio import Redis
from redis.exceptions import RedisError

from thinkrelay.model.tokenize.encoder import KnownStart
from thinkrelay.parsers import Closing, ClosingCause, ReasoningPrefill, Thinking
from thinkrelay.router.store.valkey import BRIEF_SECONDS
from thinkrelay.router.turns.keys import DIGEST_BYTES, Head, Hints
from thinkrelay.router.turns.memory import MOST_AGE_SECONDS, MOST_ALIKE, TurnMemory
from thinkrelay.router.turns.turn import Output, Turn

PREFIX = b"thinkrelay:turn:1:"  # The number is the records' version. A router sees only its own.
_ADDRESS = b"latest"
_RENEWAL_SECONDS = 300  # A base is written again after so long, which renews it and mends a loss.
_NAMED_BASES = 16  # A record names so many, so that a long conversation is read in few steps.
_REST_SECONDS = 5  # After a failure no request waits for the store for so long.

Address = bytes  # This is a turn's key, and then its name.


class _Record(NamedTuple):
    turn: Turn  # Its `base` is not set yet.
    bases: list[Address]  # The nearest comes first.


class ValkeyTurns:
    """A store that other routers use too. It fails silently, since a forgotten turn is no error."""

    def __init__(self, client: Redis, memory: TurnMemory) -> None:
        self._client, self._memory = client, memory
        self._rests_until = 0.0
        # What a router has no room for leaves the store too, so that the store's share has a limit.
        self._crowded_out: list[tuple[Address, Hints | None]] = []
        memory.on_crowded_out = self._note_crowded_out

    async def fetch(self, owner: str, keys: Sequence[bytes]) -> None:
        """Bring the turns under these keys or hints into this router's memory."""
        async with self._briefly() as usable:
            if not usable:
                return
            records = await self._records(owner, await self._addresses(keys))
            self._memory.keep(self._linked(owner, records))

    async def publish(self, turns: Sequence[Turn]) -> None:
        """Return once other routers can fetch the turns."""
        now, gone, self._crowded_out = time.monotonic(), self._crowded_out, []
        lines = (one for turn in turns for one in turn.with_bases())
        due = {one: None for one in lines if not one.shared or now - one.shared > _RENEWAL_SECONDS}
        async with self._briefly() as usable:
            if not usable:
                return
            batch = self._client.pipeline(transaction=False)
            for address, hints in gone:
                batch.hdel(PREFIX + address[:DIGEST_BYTES], address[DIGEST_BYTES:])
                if hints:
                    batch.unlink(PREFIX + hints.by_place, PREFIX + hints.by_copy)
            for turn in reversed(due):
                entries = [(turn.key, turn.output.turn, _packed(turn))]
                entries += [(hint, _ADDRESS, _address(turn)) for hint in (turn.hints or ())[:2]]
                for key, field, value in entries:
                    batch.hset(PREFIX + key, field, value)
                    batch.expire(PREFIX + key, MOST_AGE_SECONDS)
            await batch.execute()
            for turn in due:
                turn.shared = now

    def _note_crowded_out(self, turn: Turn) -> None:
        if turn.shared:
            self._crowded_out.append((_address(turn), turn.hints))

    async def _addresses(self, keys: Sequence[bytes]) -> set[Address]:
        """The addresses of the turns under these keys, and those that these hints hold."""
        batch, found = self._client.pipeline(transaction=False), set[Address]()
        for key in keys:
            batch.hrandfield(PREFIX + key, MOST_ALIKE)
        for key, names in zip(keys, await batch.execute(), strict=True):
            if _ADDRESS in names:
                batch.hget(PREFIX + key, _ADDRESS)
            else:
                found |= {key + name for name in names}
        return found | set(filter(None, await batch.execute()))

    async def _records(self, owner: str, wanted: Iterable[Address]) -> dict[Address, _Record]:
        """The records at these addresses and those of their bases, unless this router has them."""
        records: dict[Address, _Record] = {}
        asked: set[Address] = set()
        while due := [one for one in set(wanted) - asked if not self._known(owner, one)]:
            asked.update(due)
            batch = self._client.pipeline(transaction=False)
            for address in due:
                batch.hget(PREFIX + address[:DIGEST_BYTES], address[DIGEST_BYTES:])
            found = zip(due, await batch.execute(), strict=True)
            new = {address: _unpacked(owner, address, data) for address, data in found if data}
            records |= new
            wanted = [base for record in new.values() for base in record.bases]
        return records

    def _known(self, owner: str, address: Address) -> Turn | None:
        return self._memory.named(owner, address[DIGEST_BYTES:])

    def _linked(self, owner: str, records: dict[Address, _Record]) -> list[Turn]:
        """The turns whose bases are all there."""
        whole: dict[Address, Turn] = {}
        for address, (turn, bases) in sorted(records.items(), key=lambda item: item[1].turn.kept):
            if bases:
                turn.base = whole.get(bases[0]) or self._known(owner, bases[0])
            if turn.base or not bases:
                whole[address] = self._known(owner, address) or turn
        return list(whole.values())

    @contextlib.asynccontextmanager
    async def _briefly(self) -> AsyncIterator[bool]:
        """Give whether the store may be used. The block ends if the store fails or takes long."""
        try:
            async with asyncio.timeout(BRIEF_SECONDS):
                yield time.monotonic() > self._rests_until
        except (RedisError, OSError):
            self._rests_until = time.monotonic() + _REST_SECONDS


def _address(turn: Turn) -> Address:
    return turn.key + turn.output.turn


def _packed(turn: Turn) -> bytes:
    """A line of JSON, and then the new ids, the output's ids and the thoughts' digests."""
    output, hints = turn.output, turn.hints
    facts = {
        "bases": [_address(one).hex() for one in islice(turn.with_bases(), 1, 1 + _NAMED_BASES)],
        "kept": turn.kept,
        "first_thought": turn.first_thought,
        "sizes": (len(turn.new_ids), len(output.ids)),
        "thought": output.thought,
        "closings": list(map(astuple, output.closings)),
        "prefill": astuple(output.prefill),
        "setting": output.setting.hex(),
        "garbled": output.garbled,
        "known_start": (output.known_start.digest.hex(), *output.known_start[1:]),
        "hints": hints and [one.hex() for one in (hints.by_place, hints.by_copy, *hints.head)],
    }
    return b"".join((orjson.dumps(facts), b"\n", turn.new_ids, output.ids, turn.thoughts))


def _unpacked(owner: str, address: Address, data: bytes) -> _Record:
    line, _, rest = data.partition(b"\n")
    facts: dict[str, Any] = orjson.loads(line)
    (new, written), (tail, *prefill) = facts["sizes"], facts["prefill"]
    output = Output(
        turn=address[DIGEST_BYTES:],
        ids=rest[new : new + written],
        thought=facts["thought"],
        closings=tuple(Closing(ClosingCause(cause), start, end) for cause, start, end in facts["closings"]),
        prefill=ReasoningPrefill(Thinking(tail), *prefill),
        start=facts["kept"] + new // 4,
        setting=bytes.fromhex(facts["setting"]),
        garbled=facts["garbled"],
        private=False,
        known_start=KnownStart(bytes.fromhex(facts["known_start"][0]), *facts["known_start"][1:]),
    )
    thoughts = facts["first_thought"], rest[new + written :]
    turn = Turn(output, owner, address[:DIGEST_BYTES], None, facts["kept"], rest[:new], *thoughts)
    turn.shared = time.monotonic()
    if facts["hints"]:
        by_place, by_copy, *head = map(bytes.fromhex, facts["hints"])
        turn.hints = Hints(by_place, by_copy, Head(*head))
    return _Record(turn, list(map(bytes.fromhex, facts["bases"])))

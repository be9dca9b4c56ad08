"""The turn memory keeps to its size and its hour, and never holds a turn without all of its prompt."""

import random
import secrets
import time

from thinkrelay.router.turns.memory import MOST_AGE_SECONDS, TurnMemory
from thinkrelay.router.turns.turn import Output, Turn


def new_turn(owner, base=None, tokens=100):
    kept, name = base.output.end if base else 0, secrets.token_bytes(16)
    output = Output(name, bytes(4), 0, (), None, kept + tokens, b"", garbled=False, private=False)
    return Turn(output, owner, name, base, kept, bytes(4 * tokens), 0, b"")


def is_held(memory, turn):
    return memory.named(turn.owner, turn.output.turn) is turn


def test_the_size_counts_every_turn_that_is_kept_alive():
    dice, memory, turns = random.Random(0), TurnMemory(50_000), []
    for _ in range(400):
        base = dice.choice(turns[-30:]) if turns and dice.random() < 0.8 else None
        turns.append(new_turn(base.owner if base else dice.choice("abc"), base, dice.randrange(1, 500)))
        memory.keep([turns[-1], *(one for one in dice.choices(turns, k=2) if one.owner == turns[-1].owner)])
        held = [turn for turn in turns if is_held(memory, turn)]
        alive = {one for turn in held for one in turn.with_bases()}
        assert sum(turn.size for turn in alive) == memory.size <= memory.most_bytes
    assert 10 < len(held) < len(turns)


def test_the_owner_who_holds_the_most_makes_room():
    memory = TurnMemory(50_000)
    memory.keep([modest := new_turn("modest")])
    for _ in range(200):
        memory.keep([greedy := new_turn("greedy")])
    assert is_held(memory, modest) and is_held(memory, greedy)


def test_a_turn_is_forgotten_an_hour_after_its_conversation_last_went_on(monkeypatch):
    memory, began = TurnMemory(50_000), time.monotonic()

    def wait_until(hours):
        monkeypatch.setattr(time, "monotonic", lambda: began + hours * MOST_AGE_SECONDS)
        memory.expire()

    memory.keep([first := new_turn("a"), idle := new_turn("a")])
    wait_until(0.9)
    memory.keep([new_turn("a", first)])
    wait_until(1.1)
    assert is_held(memory, first) and not is_held(memory, idle)
    wait_until(2)
    assert memory.size == 0 and not memory.under(first.key)

"""What prefill writes into the record, and what decode refuses."""

import json

import pytest

from support.deployment import model_folder
from thinkrelay.engines.protocol import Task
from thinkrelay.prefill_worker_shim.role import thinking_after
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay import handoff
from thinkrelay.relay.checkpoint import tokenizer_fingerprint

OPEN, CLOSED, UNDECIDED = wire.THINKING_OPEN, wire.THINKING_CLOSED, wire.THINKING_UNDECIDED


@pytest.mark.parametrize(
    ("before", "tokens", "after"),
    [(OPEN, [4], CLOSED), (OPEN, [9], OPEN), (UNDECIDED, [3], OPEN), (CLOSED, [3], CLOSED), (OPEN, [], OPEN)],
)
def test_prefills_token_advances_the_thinking_state(before, tokens, after):
    task = Task("id", [1], wire.Sampling(), before, True, thought_opener=[3], thought_closer=[4])
    assert thinking_after(task, tokens) == after


@pytest.mark.parametrize(
    "change", [{"version": 99}, {"fingerprint": "theirs/qwen3"}, {"kv_protocol": "theirs"}]
)
def test_a_mismatch_names_both_sides(change):
    ours = {"version": handoff.VERSION, "fingerprint": "ours/qwen3", "kv_protocol": "nixl"}
    assert handoff.mismatch(wire.HandOff(**ours), "ours/qwen3", "nixl") is None
    problem = handoff.mismatch(wire.HandOff(**ours | change), "ours/qwen3", "nixl")
    ((field, theirs),) = change.items()
    assert f"{theirs}, but decode has {ours[field]}" in problem


def test_the_fingerprint_follows_the_vocabulary_and_not_the_files_layout(tmp_path):
    folder = model_folder("qwen3")
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer, sort_keys=True))
    assert tokenizer_fingerprint(tmp_path) == tokenizer_fingerprint(folder)
    assert tokenizer_fingerprint(model_folder("glm-5.3")) != tokenizer_fingerprint(folder)

"""What a live router keeps."""

import asyncio
import errno
import json
import os
import shutil
import stat
import threading

import pytest

from support import turns
from support.captures import MALFORMED, TIDE_TOOLS
from support.deployment import deploy, model_folder, until
from support.processes import thinkrelay
from support.scripted import fail_at
from thinkrelay.diagnostics import capture_folder
from thinkrelay.diagnostics.capture import Capture
from thinkrelay.diagnostics.replay import replay
from thinkrelay.model import Model
from thinkrelay.router.records import recorder
from thinkrelay.router.records.captures import CaptureConfig

HELLO = "Hello." + turns.END


def captures(folder):
    return [Capture.loads(file.read_bytes()) for file in sorted(folder.iterdir())]


async def test_a_malformed_call_is_captured_explained_and_replayed_with_the_servers_off(tmp_path):
    folder = tmp_path / "kept"
    async with deploy("qwen3.5", captures=CaptureConfig(folder)) as live:
        live.write("Easy.\n</think>\n\n" + HELLO)
        await live.chat()
        live.write(MALFORMED, step_tokens=3)
        reply = await live.chat(tools=TIDE_TOOLS)
    message = json.loads(reply.text)["choices"][0]["message"]
    (call,) = message["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"port": "A Coruña", "days": 2}

    (file,) = folder.iterdir()
    assert reply.headers["X-Request-Id"] in file.name
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, file)] == [0o700, 0o600]
    kept = json.loads(file.read_bytes())
    assert kept["suspicious"] == ["closer_recovered"]
    assert kept["returned"]["calls"] == [{"id": call["id"], **call["function"], "complete": True}]
    assert (kept["chunk_ends"][0], kept["chunk_ends"][-1]) == (3, len(kept["tokens"]))
    assert [id for id, _ in kept["tokens"]] == live.encode(MALFORMED)

    explained = json.loads(thinkrelay("explain", file, "--json").stdout)
    assert explained["answer"]["reasoning"] == message["reasoning_content"]
    assert explained["answer"]["calls"][0]["arguments"] == call["function"]["arguments"]
    assert list(explained["suspicious"]) == ["closer_recovered"] and explained["changes"] == []
    replayed = thinkrelay("replay", folder, "--strict")
    assert replayed.returncode == 0 and "1 same" in replayed.stdout


@pytest.mark.parametrize(
    ("output", "request_fields", "step"),
    [
        (turns.turn(), {"stream": True, "n": 2}, None),
        (turns.turn(thought=turns.THOUGHT * 8), {"stream": True, "logprobs": True}, None),
        (turns.turn(), {"include_reasoning": False}, None),
        (turns.turn(), {"max_tokens": 100}, None),
        (turns.turn(), {"stream": True}, fail_at(20)),
        (turns.turn(), {"tool_choice": "required"}, fail_at(100)),
        (turns.turn(), {"thinking_token_budget": 5}, None),
        ("One, two, STOP, three" + turns.END, {"stop": ["STOP"]}, None),
        ("<think>\nI </thi" + "nk> on" + turns.END, {"stream": True, "tool_choice": "required"}, None),
    ],
    ids=["choices", "long", "hidden", "cut", "moved", "rewound", "budget", "stop", "unmet"],
)
async def test_a_capture_holds_what_the_client_got_and_replays_to_it(tmp_path, output, request_fields, step):
    async with deploy(decode=2, captures=CaptureConfig(tmp_path, share=1)) as live:
        live.write(output, step_tokens=1 + ("logprobs" not in request_fields), before_step=step)
        reply = await live.chat(tools=turns.TOOLS, **request_fields)
    kept = captures(tmp_path)
    assert len(kept) == len(reply.choices) > 0
    for capture in kept:
        got, returned = reply.choices[capture.request.choice], capture.returned
        assert (returned.reasoning, returned.content) == (got.reasoning, got.content)
        assert [[call.name, call.arguments] for call in returned.calls] == got.calls
        assert all(call.id in reply.text for call in returned.calls)
        assert capture.request.error == (reply.error and reply.error["code"])
        assert [returned.finish_reason] == (got.finish_reasons or ["unmet"])
        assert step is None or [attempt.outcome for attempt in capture.request.attempts] == [
            "crashed",
            "stop",
        ]
        result = replay(capture)
        assert not result.changes and not result.decision_change


async def test_an_answer_whose_client_left_replays_as_far_as_it_got(tmp_path):
    async def hang(_, position):
        if position == 12:
            await asyncio.Event().wait()

    async with deploy(captures=CaptureConfig(tmp_path, share=1)) as live:
        live.write(turns.turn(), before_step=hang)
        async with live.post(stream=True) as response:
            await response.content.readuntil(b"Step")
            response.close()
        await until(lambda: list(tmp_path.glob("*.json")))
    (capture,) = captures(tmp_path)
    assert (capture.request.error, capture.cut, capture.returned.finish_reason) == ("client_left", None, None)
    assert capture.returned.reasoning.startswith("Step") and not replay(capture).changes


async def test_a_format_of_ones_own_travels_in_the_capture(tmp_path):
    table = tmp_path / "mine.toml"
    table.write_text('extends = "qwen3"\n[thought]\nopen = "[mull]"\nclose = "[/mull]"\n')
    async with deploy(prefill=0, decode=0) as live:
        live.model = Model.load(model_folder("qwen3"), name="mine", format=str(table))
        live.add_shim("plain")
        await live.add_router(captures=CaptureConfig(tmp_path / "kept", share=1))
        live.write("[mull]Hm.[/mull]" + HELLO)
        await live.chat()
    table.unlink()
    (capture,) = captures(tmp_path / "kept")
    assert replay(capture).today.returned.reasoning == "Hm."


async def test_a_sample_keeps_some_and_the_cap_deletes_only_the_oldest_captures(tmp_path):
    sample, capped = tmp_path / "sample", tmp_path / "capped"
    capped.mkdir()
    (capped / "0-notes.json").write_text("mine")
    async with deploy(captures=CaptureConfig(sample, share=0.5)) as live:
        live.write(HELLO)
        await asyncio.gather(*(live.chat() for _ in range(40)))
        for _ in range(2):  # the second router counts what the first has left
            await live.add_router(captures=CaptureConfig(capped, share=1, max_bytes=8000))
            replies = [await live.chat() for _ in range(8)]
            last = replies[-1].headers["X-Request-Id"]
            await until(lambda: list(capped.glob(f"*{last}*")))  # noqa: B023
    assert 0 < len(captures(sample)) < 40
    assert (capped / "0-notes.json").read_text() == "mine"
    ours = list(capped.glob("2*.json"))
    assert len(ours) > 1 and sum(file.stat().st_size for file in ours) <= 8000


async def test_a_full_disk_fails_no_request_and_capturing_goes_on_after_it(tmp_path, monkeypatch, caplog):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    async with deploy(captures=CaptureConfig(tmp_path / "kept", share=1)) as live:
        live.write(HELLO)
        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", full)
            assert (await live.chat()).summary[1] == "Hello."
            await until(lambda: "No space left" in caplog.text)
        assert not list((tmp_path / "kept").iterdir())
        shutil.rmtree(tmp_path / "kept")
        await live.chat()
    assert len(captures(tmp_path / "kept")) == 1


async def test_a_disk_that_hangs_holds_up_no_request_and_the_queue_is_bounded(tmp_path, monkeypatch, caplog):
    woken, write = threading.Event(), capture_folder.write_private
    monkeypatch.setattr(capture_folder, "write_private", lambda *what: woken.wait(60) and write(*what))
    monkeypatch.setattr(recorder, "MOST_WAITING_BYTES", 40_000)
    async with deploy(captures=CaptureConfig(tmp_path, share=1)) as live:
        live.write(HELLO)
        assert [(await live.chat()).status for _ in range(10)] == [200] * 10
        woken.set()
    assert len(captures(tmp_path)) == 3 and caplog.text.count("too many are waiting") == 1


async def test_nothing_is_recorded_or_served_unless_asked_for():
    async with deploy(admin_key="admin") as live:
        ended = []
        live.router.recorder.subscribe(ended.append)
        live.write(HELLO)
        await live.chat()
        assert not ended[0].answer.plan.keeps_output and ended[0].answer.choices[0].recording is None
        assert ended[0].answer.choices[0].recording is None
        async with live.http.get(f"{live.url}/inspector/") as response:
            assert response.status == 404

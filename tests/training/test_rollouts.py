"""From requests to samples, through a router with `--rollouts` and scripted engines."""

import asyncio
import errno
import json
import os
import shutil
import threading

import pytest

from support.agent_apis import called, message_events, post, respond
from support.deployment import HELLO, deploy, until
from support.rollouts import export, masked
from support.scripted import fail_at
from support.seeing import SEEING, data_url, picture
from support.stand_ins.fleet import Bench
from support.token_routes import ROUTES, generate
from support.turns import CUT_OFF, END, TOOLS, turn
from support.valkey import running_valkey
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.rollouts import reader, writer
from thinkrelay.router.store.interface import StoreConfig

FIRST, SECOND = turn("I look.", "one"), turn("I look again.", "two")
ANSWER = f"<think>\nIt worked.\n</think>\n\nAll done.{END}"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "turns"


@pytest.fixture
async def d(folder):
    async with deploy(decode=2, rollouts=folder) as deployment:
        yield deployment


class Agent:
    """Like most clients, it drops thoughts."""

    def __init__(self, d, session="episode", messages=HELLO):
        self.d, self.session, self.messages = d, session, list(messages)

    async def step(self, *outputs, script=None, url=None, choice=0, **body):
        self.d.write(*outputs, **script or {})
        headers = {"X-Session-ID": self.session}
        async with self.d.post(url, headers, messages=self.messages, tools=TOOLS, **body) as response:
            answer = await response.json()
        assert response.status == 200, answer
        message = answer["choices"][choice]["message"]
        self.messages.append(message | {"reasoning_content": None})
        calls = message.get("tool_calls") or ()
        self.messages += [{"role": "tool", "tool_call_id": one["id"], "content": "ok"} for one in calls]
        return answer

    async def loop(self, *outputs):
        for output in outputs or (FIRST, SECOND, ANSWER):
            await self.step(output)


def trained_text(d, sample):
    """The masked tokens, each of which must have its own logprob."""
    assert masked(sample, "logprobs") == [-token / 64 for token in masked(sample)]
    assert len(sample["input_ids"]) == len(sample["loss_mask"]) == len(sample["logprobs"])
    return d.model.decode(masked(sample))


def statuses(samples):
    return [(sample["session"], sample["status"]) for sample in samples]


async def test_a_tool_loop_is_one_sample_of_what_the_engine_saw_and_wrote(d, folder):
    await Agent(d).loop()
    [sample] = await export(folder)
    assert sample["input_ids"] == [*d.script.decodes[-1].prompt, *d.encode(ANSWER)]
    assert trained_text(d, sample) == FIRST + SECOND + ANSWER
    assert (sample["session"], sample["status"], sample["origin"]) == ("episode", "whole", "start")
    assert [one["finish_reason"] for one in sample["turns"]] == ["tool_calls", "tool_calls", "stop"]
    [file] = folder.iterdir()
    assert (folder.stat().st_mode & 0o777, file.stat().st_mode & 0o777) == (0o700, 0o600)
    assert file.read_text().count(json.dumps(sample["input_ids"][:20], separators=(",", ":"))[:-1]) == 1


async def test_every_api_is_recorded(d, folder):
    d.write(ANSWER)
    await d.chat(stream=True)
    await respond(d, stream=True)
    await message_events(d)
    await post(d, "/v1/completions", prompt="Once")
    samples = await export(folder)
    assert len({sample["turns"][0]["api"] for sample in samples}) == 4
    assert [trained_text(d, sample) for sample in samples] == [ANSWER] * 4


@pytest.mark.parametrize("asked", [{}, {"stream": True}, {"logprobs": True, "top_logprobs": 2}])
async def test_the_client_gets_the_answer_that_it_would_get_anyway(d, folder, asked):
    d.write(FIRST, step_tokens=3)
    recorded = await d.chat(tools=TOOLS, **asked)
    await d.add_router()
    usual = await d.chat(tools=TOOLS, **asked)
    assert recorded.choices == usual.choices and ('"logprob"' in recorded.text) == ("logprobs" in asked)
    assert d.script.decodes[-1].sampling.HasField("top_logprobs") == ("logprobs" in asked)
    assert trained_text(d, *await export(folder)) == FIRST


async def test_a_garbled_turn_goes_back_as_it_was_written(d, folder):
    garbled = FIRST.replace("</think>", "")
    await Agent(d).loop(garbled, ANSWER)
    [sample] = await export(folder)
    assert trained_text(d, sample) == garbled + ANSWER
    assert [one["suspicions"] for one in sample["turns"]] == ["calls_in_open_thought", ""]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("forced", [False, True], ids=["resumed", "rewound"])
async def test_a_failover_leaves_each_token_once(d, folder, stream, forced):
    d.write(FIRST, before_step=fail_at(len(d.encode(FIRST)) - 4))
    reply = await d.chat(tools=TOOLS, stream=stream, tool_choice="required" if forced else "auto")
    [sample] = await export(folder)
    assert reply.summary and len(d.script.decodes) == 2
    assert trained_text(d, sample) == FIRST and sample["turns"][0]["grammar"] == forced


async def test_what_the_router_writes_is_not_trained_on_and_an_overruled_end_is_left_out(d, folder):
    agent, thought, call = Agent(d), "<think>\nI look.", called("note", text="one") + END

    async def go_on(engine, position):
        if d.script.decodes:
            written = len(d.script.prefills[-1].prompt) - len(d.script.prefills[0].prompt)
            d.script.outputs = [[0] * written + d.encode(call)]

    await agent.step(thought + END, script={"before_prefill": go_on})
    await agent.step(
        thought * 9, script={"before_prefill": go_on}, thinking_token_budget=len(d.encode(thought))
    )
    await agent.step(ANSWER)
    [sample] = await export(folder)
    assert sample["input_ids"] == [*d.script.decodes[-1].prompt, *d.encode(ANSWER)]
    text = d.model.decode(sample["input_ids"])
    assert f"{thought}\n</think>\n\n{call}" in text and thought + CUT_OFF + call in text
    assert trained_text(d, sample) == (thought + call) * 2 + ANSWER
    assert [(one["start"], one["end"]) for one in sample["weight_versions"]] == [
        (one["start"], one["end"]) for one in sample["turns"]
    ]


async def test_tokens_after_a_stop_string_are_left_out(d, folder):
    await Agent(d).step(f"One two three four five{END}", script={"step_tokens": 9}, stop=" two")
    assert trained_text(d, *await export(folder)) == "One two"


async def test_choices_and_side_requests_branch_and_no_token_is_trained_on_twice(d, folder):
    agent, other = Agent(d), turn("Or this.", "three")
    await agent.step(FIRST)
    await agent.step(other, SECOND, n=2, choice=1)
    await agent.step(FIRST)
    await agent.step(ANSWER)
    await Agent(d, messages=agent.messages[:3]).step(f"A summary.{END}")
    await Agent(d, messages=[{"role": "user", "content": "A title?"}]).step(f"A title.{END}")
    assert [(one["origin"], one["status"], trained_text(d, one)) for one in await export(folder)] == [
        ("branch", "open", other),
        ("start", "whole", FIRST + SECOND + FIRST + ANSWER),
        ("branch", "whole", f"A summary.{END}"),
        ("start", "whole", f"A title.{END}"),
    ]


@pytest.mark.parametrize("sessions", ["abc", ["", "", ""]], ids=["named", "unnamed"])
async def test_episodes_that_write_the_same_tokens_stay_apart(d, folder, sessions):
    agents = [Agent(d, session) for session in sessions]
    for output in (FIRST, SECOND, ANSWER):
        for agent in agents:
            await agent.step(output)
    samples = await export(folder)
    assert [trained_text(d, sample) for sample in samples] == [FIRST + SECOND + ANSWER] * 3
    assert len({one["request_id"] for sample in samples for one in sample["turns"]}) == 9


async def test_a_prompt_that_leaves_the_last_turn_starts_a_sample_and_says_why(d, folder):
    agent = Agent(d)
    await agent.loop(FIRST, ANSWER)
    agent.messages.append({"role": "user", "content": "And now?"})
    await agent.loop(SECOND, ANSWER)
    assert [(one["origin"], trained_text(d, one)) for one in await export(folder)] == [
        ("start", FIRST + ANSWER),
        ("dropped_thoughts", SECOND + ANSWER),
    ]


@pytest.mark.parametrize("route", ROUTES)
async def test_turns_of_a_token_route_are_joined_by_their_tokens_also_after_an_abort(d, folder, route):
    prompt = d.encode("Once")

    async def step(text, **script):
        d.write(text + END, **script)
        prompt.extend((await generate(d.http, d.url, route, prompt)).ids)

    await step(" upon")
    prompt += d.encode("Go on.")
    await step(" a time there was", before_step=fail_at(2, wire.OUTCOME_ABORTED))
    [sample] = await export(folder)
    assert (sample["status"], sample["turns"][-1]["finish_reason"]) == ("interrupted", "abort")
    await step(" there was")
    [sample] = await export(folder)
    assert (sample["status"], sample["input_ids"]) == ("whole", prompt)
    assert trained_text(d, sample) == f" upon{END} a time there was{END}"


async def test_a_sample_says_which_weights_wrote_which_tokens(folder):
    async with Bench("vllm-http", dev_mode=True) as bench:
        router = await bench.deployment("plain", "plain", rollouts=folder)
        bench.stage.write(ANSWER, stall_at=4)
        reply = asyncio.create_task(router.chat(stream=True, explain=True))
        await until(lambda: bench.stage.stalled and any(w.on_training for w in router.fleet.workers.values()))
        await asyncio.sleep(0.1)
        [other] = (engine for engine in bench.started if engine is not bench.stage.stalled)
        other.weight_version = "v2"
        await bench.stage.stalled.crash()
        start = (await reply).usage["prompt_tokens"]
        [sample] = await export(folder)
    spans = [tuple(span.values()) for span in sample["weight_versions"]]
    assert spans == [("default", start, start + 4), ("v2", start + 4, len(sample["input_ids"]))]


async def test_equal_ids_with_other_images_are_other_turns(folder):
    async with deploy(SEEING, rollouts=folder) as d:
        parts = (
            {"type": "image_url", "image_url": {"url": data_url(picture(one))}} for one in ("red", "blue")
        )
        agents = [Agent(d, "", [{"role": "user", "content": [part]}]) for part in parts]
        call = f"Hm.\n</think>\n\n<tool_call>\n<function=note>\n</function>\n</tool_call>{END}"
        first = [(await agent.step(call))["id"] for agent in agents]
        for agent in agents:
            await agent.step(f"Hm.\n</think>\n\nDone.{END}")
        samples = await export(folder)
    assert all(one["turns"][0]["request_id"] in id for one, id in zip(samples, first, strict=True))
    assert len({sample["images"] for sample in samples}) == 2


async def test_an_answer_that_the_client_left_is_interrupted(d, folder):
    d.write(turn(), pause=0.02)
    async with d.post(stream=True) as response:
        for _ in range(8):
            await response.content.readline()
    await until(lambda: not d.busy())
    [sample] = await export(folder)
    assert (sample["status"], sample["turns"][0]["finish_reason"]) == ("interrupted", "cancelled")


async def test_a_turn_without_logprobs_is_masked_out(d, folder, monkeypatch):
    agent, engines = Agent(d), [shim.engine for shim in d.pool("decode")]
    await agent.step(FIRST)
    for engine in engines:

        def generate(task, prefilled, emit, usual=engine.generate):
            return usual(task, prefilled, lambda ids, logprobs: emit(ids, ()))

        monkeypatch.setattr(engine, "generate", generate)
    await agent.step(ANSWER)
    [sample] = await export(folder, problem="did not give every logprob")
    assert (sample["status"], trained_text(d, sample)) == ("incomplete", FIRST)


async def test_turns_of_several_routers_join_and_a_forgotten_folder_shows(tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    with running_valkey() as valkey:
        async with deploy(rollouts=one, response_store=(store := StoreConfig(valkey.url))) as d:
            urls = d.url, await d.add_router(rollouts=two, response_store=store)
            for session, order in {"middle": (0, 1, 0), "last": (0, 0, 1), "none": (0, 0, 0)}.items():
                agent = Agent(d, session)
                for output, router in zip((FIRST, SECOND, ANSWER), order, strict=True):
                    await agent.step(output, url=urls[router])
    samples = await export(two, one, shutil.copytree(one, tmp_path / "copy"))
    assert [trained_text(d, sample) for sample in samples] == [FIRST + SECOND + ANSWER] * 3
    samples = await export(one, problem="1 turns are left out")
    assert statuses(samples) == [("middle", "incomplete"), ("last", "open"), ("none", "whole")]


async def test_routers_that_share_no_store_join_where_the_template_writes_the_same(tmp_path):
    answers = [f"{word}.{END}" for word in ("One", "Two", "Three")]
    async with deploy("qwen3-instruct-2507", rollouts=tmp_path / "one") as d:
        agent, one, two = Agent(d), d.url, await d.add_router(rollouts=tmp_path / "two")
        for answer, url in zip(answers, (one, two, one), strict=True):
            await agent.step(answer, url=url)
            agent.messages.append({"role": "user", "content": "Next."})
    assert trained_text(d, *await export(tmp_path)) == "".join(answers)
    assert statuses(await export(tmp_path / "one", problem="skip an answer")) == [("episode", "incomplete")]


async def test_a_sample_that_skips_another_router_s_turn_is_not_whole(tmp_path):
    async with deploy(rollouts=tmp_path / "one") as d:
        agent, one, two = Agent(d), d.url, await d.add_router(rollouts=tmp_path / "two")
        for output, url in zip((FIRST, SECOND, ANSWER), (one, two, one), strict=True):
            await agent.step(output, url=url)
    assert [
        (one["status"], trained_text(d, one)) for one in await export(tmp_path, problem="1 turns skip")
    ] == [
        ("open", SECOND),
        ("incomplete", FIRST + ANSWER),
    ]


async def test_a_moved_folder_is_closed_and_recording_goes_on(d, folder, tmp_path):
    await Agent(d, "before").loop()
    assert statuses(await export(folder.rename(tmp_path / "step"))) == [("before", "whole")]
    await Agent(d, "after").loop()
    assert statuses(await export(folder)) == [("after", "whole")]
    shutil.rmtree(folder)
    await until(lambda: folder.exists())
    await Agent(d, "anew").loop()
    assert statuses(await export(folder)) == [("anew", "whole")]


@pytest.mark.parametrize("trouble", ["full", "hung"])
async def test_a_bad_disk_stalls_no_answer_and_hides_no_loss(d, folder, monkeypatch, trouble):
    mended, flush = threading.Event(), writer.RolloutFile.flush

    def bad_flush(file):
        if not mended.wait(60 if trouble == "hung" else 0):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        flush(file)

    cut = Agent(d, "cut")
    await cut.step(f"Yes.{END}")
    await export(folder)
    monkeypatch.setattr(writer.RolloutFile, "flush", bad_flush)
    await Agent(d, "waited").loop()
    with monkeypatch.context() as patch:
        patch.setattr(reader, "WAIT_SECONDS", 1)
        assert statuses(await export(folder, problem="has no end")) == [("cut", "unconfirmed")]
        patch.setattr(writer, "MOST_WAITING_BYTES", 0)
        cut.messages.append({"role": "user", "content": "Sure?"})
        await cut.step(ANSWER)
    mended.set()
    samples = await export(folder, problem="no room")
    assert statuses(samples) == [("cut", "incomplete"), ("waited", "whole")]
    async with d.http.get(f"{d.url}/metrics") as response:
        assert "thinkrelay_unrecorded_turns_total 1.0" in await response.text()


async def test_no_damage_to_a_file_leaves_a_short_sample_whole(folder, monkeypatch):
    async with deploy(rollouts=folder) as d:
        await Agent(d, "").loop()
    monkeypatch.setattr(reader, "WAIT_SECONDS", 0)
    [file] = folder.iterdir()
    lines = [line for line in file.read_bytes().splitlines(keepends=True) if line.strip()]
    for at in range(1, len(lines)):
        for rest in (lines[at + 1 :], [lines[at][:12]], [lines[at][:12] + b"\n", *lines[at + 1 :]]):
            file.write_bytes(b"".join(lines[:at] + rest))
            assert "whole" not in [one["status"] for one in await export(folder, problem=file.name)]
    altered = b"".join(lines).replace(b'"output_ids":[', b'"output_ids":[1', 1)
    for data, problem in {
        altered: "have been altered",
        lines[0].replace(b'"version":1', b'"version":2'): "has version 2",
        b"[]\n": "is not a file that --rollouts wrote",
    }.items():
        file.write_bytes(data)
        assert await export(folder, problem=problem) == []

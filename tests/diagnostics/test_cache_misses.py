"""`explain` and the trace say where a prompt left its conversation's last turn, and why."""

import json
import secrets
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.captures import TIDE_TOOLS, run
from support.collector import collecting
from support.deployment import deploy, until
from support.turns import END, TOOLS, call, turn
from thinkrelay.diagnostics.cache_misses import CAUSES
from thinkrelay.router.records.captures import CaptureConfig
from thinkrelay.router.turns.turn import Cause
from thinkrelay.telemetry.environment import tracer_from_environment

WRITTEN = turn("Hm.", "tide")


@pytest.fixture(scope="module")
async def live(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captures")
    async with collecting() as collector:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.http_url)
            patch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
            with tracer_from_environment("router") as tracer:
                settings = {"captures": CaptureConfig(folder, share=1), "keeps_requests": True}
                async with deploy(tracer=tracer, **settings) as live:
                    live.folder, live.collector = folder, collector
                    yield live


async def two_turns(live, change=lambda body: None, written=WRITTEN, cached_tokens=0):
    """The client drops its thought. Returns both replies, the last turn's ids, and the next prompt's."""
    messages = [
        {"role": "system", "content": "It is noon."},
        {"role": "user", "content": secrets.token_hex()},
    ]
    script = live.write(written)
    first = await live.chat(messages=messages, tools=TOOLS)
    last = [*script.prefills[0].prompt, *live.encode(written)]
    answer = json.loads(first.text)["choices"][0]["message"]
    messages.append({key: answer[key] for key in ("role", "content", "tool_calls")})
    messages.append({"role": "tool", "tool_call_id": answer["tool_calls"][0]["id"], "content": "Noted."})
    change(body := {"messages": messages, "tools": [*TOOLS]})
    script = live.write(f"Done.{END}", cached_tokens=cached_tokens)
    return first, await live.chat(**body), last, list(script.prefills[0].prompt)


async def told(live, reply):
    """What `explain --json` and `explain` say, and the trace's attributes."""
    id, prefix = reply.headers["Request-Id"], "thinkrelay.last_turn."

    def rendering():
        spans = live.collector.spans()
        traces = {span.trace for span in spans if span.attributes.get("thinkrelay.request_id") == id}
        return [span for span in spans if span.trace in traces and span.name == "thinkrelay.render"]

    await until(lambda: rendering() and any(live.folder.glob(f"[!.]*{id}-0.json")))
    command = ("explain", live.folder, "--request-id", id)
    traced = {
        name.removeprefix(prefix): value
        for name, value in rendering()[0].attributes.items()
        if prefix in name
    }
    return json.loads(run(*command, "--json").stdout), " ".join(run(*command).stdout.split()), traced


def test_every_cause_has_words():
    assert CAUSES.keys() == set(Cause)


@pytest.mark.parametrize("cached", [0, 160])
async def test_an_exact_turn_and_its_restored_thought_are_named(live, cached):
    first, second, last, _ = await two_turns(live, cached_tokens=cached)
    explained, screen, traced = await told(live, first)
    assert explained["cache"] is None and " cache " not in screen and not traced

    explained, screen, traced = await told(live, second)
    assert f"cache exact The prompt begins with all {len(last)} tokens" in screen
    assert "restored 1 thought that" in screen and f"reported {cached} of" in screen
    assert bool(explained["cache"]["remedy"]) == ("prefix caching" in screen) == (not cached)
    assert traced == {"verdict": "exact", "shared_tokens": len(last), "restored_thoughts": 1}


def edit_call(body):
    body["messages"][2]["tool_calls"][0]["function"]["arguments"] = '{"text": "ebb"}'


@pytest.mark.parametrize(
    ("cause", "change", "there"),
    [
        ("edited_turn", edit_call, "<tool_call>"),
        ("edited_turn", lambda body: body["messages"][1].update(content="Shorter."), "Shorter."),
        ("changed_tools", lambda body: body["tools"].insert(0, TIDE_TOOLS[0]), "get_tide"),
        ("changed_system_text", lambda body: body["messages"][0].update(content="It is late."), "late."),
        (
            "dropped_thoughts",
            lambda body: body["messages"].append({"role": "user", "content": "So?"}),
            "<tool_call>",
        ),
    ],
)
async def test_a_miss_has_its_token_its_cause_and_what_to_do(live, cause, change, there):
    _, second, last, prompt = await two_turns(live, change)
    token = next(index for index, id in enumerate(last) if id != prompt[index])
    explained, screen, traced = await told(live, second)
    assert f"cache {cause} The prompt leaves the conversation's last turn at token {token}." in screen
    assert f"remedy {CAUSES[cause][1]}" in screen
    before, after = explained["request"]["last_turn"]["parting"]
    assert live.model.decode(prompt[:token]).endswith(before) and after.lstrip().startswith(there)
    assert (traced["verdict"], traced["shared_tokens"]) == (cause, token)
    assert CAUSES[cause][1] in traced["advice"]


async def test_a_turn_that_the_router_never_knew_has_no_token(live):
    def replace_history(body):
        body["messages"][1:] = [{"role": role, "content": "Hi."} for role in ("user", "assistant", "user")]

    _, screen, traced = await told(live, (await two_turns(live, replace_history))[1])
    assert "cache forgotten_turn The prompt was made without" in screen and "--turn-memory" in screen
    assert traced["verdict"] == "forgotten_turn" and "shared_tokens" not in traced


async def test_a_garbled_turn_is_written_afresh_with_its_thought(live):
    garbled = f"<think>\nHm.\n</think>\n\n{call('tide').removesuffix('</tool_call>')}{END}"
    _, screen, traced = await told(live, (await two_turns(live, written=garbled))[1])
    assert "cache recovered_turn" in screen and traced["restored_thoughts"] == 1


async def test_exact_turns_restored_thoughts_and_each_cause_are_counted(live):
    async def counts():
        async with live.http.get(f"{live.url}/metrics") as response:
            families = text_string_to_metric_families(await response.text())
        counted = Counter()
        for family in families:
            if family.name.endswith(("exact_turns", "restored_thoughts")):
                counted.update({one.labels.get("cause", family.name): one.value for one in family.samples})
        return counted

    before = await counts()
    for change in (lambda body: None, edit_call, edit_call, lambda body: body["tools"].extend(TIDE_TOOLS)):
        await told(live, (await two_turns(live, change))[1])
    assert await counts() - before == {
        "thinkrelay_exact_turns": 1,
        "thinkrelay_restored_thoughts": 1,
        "edited_turn": 2,
        "changed_tools": 1,
    }


async def test_no_more_of_a_prompt_is_kept_unless_requests_are(tmp_path):
    async with deploy(captures=CaptureConfig(tmp_path, share=1)) as live:
        id = (await two_turns(live, lambda body: body["messages"][0].update(content="A secret.")))[1].headers[
            "Request-Id"
        ]
    (file,) = tmp_path.glob(f"*{id}-0.json")
    assert "changed_system_text" in file.read_text() and "A secret" not in file.read_text()

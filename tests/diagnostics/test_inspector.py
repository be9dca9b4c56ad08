"""The inspector's routes. test_inspector_page.py drives its page."""

import asyncio
import io
import json
import random

import pytest

from support import turns
from support.captures import MALFORMED, TIDE_TOOLS, pasted
from support.deployment import deploy, loaded
from thinkrelay.cli.capture_flags import local_inspector
from thinkrelay.router.api.inspector import recent
from thinkrelay.router.api.inspector.recent import annotated, file_summary
from thinkrelay.router.api.inspector.routes import thinking_effects
from thinkrelay.router.errors import ApiError

ADMIN_KEY = "admin-3f9c"
ADMIN, CLIENT = {"Authorization": f"Bearer {ADMIN_KEY}"}, {"Authorization": "Bearer client"}


@pytest.fixture
async def live():
    keys = {"admin_key": ADMIN_KEY, "api_keys": ("client",)}
    async with deploy("qwen3.5", inspector=True, keeps_requests=True, **keys) as live:
        yield live


async def listed(live, done):
    async with asyncio.timeout(30):
        while True:
            async with live.http.get(f"{live.url}/inspector/api/answers", headers=ADMIN) as response:
                if done(answers := (await response.json())["answers"]):
                    return answers
            await asyncio.sleep(0.02)


async def test_all_but_the_empty_page_needs_the_admin_key(live):
    live.write(MALFORMED)
    await live.chat(headers=CLIENT)
    (answer,) = await listed(live, len)
    one = f"answers/{answer['key']}"
    reads = [("GET", path) for path in ("fleet", "answers", one, f"{one}/capture")]
    for method, path in [*reads, ("POST", "answers"), ("POST", "chat")]:
        for headers in ({}, CLIENT):
            url = f"{live.url}/inspector/api/{path}?key={ADMIN_KEY}"
            async with live.http.request(method, url, headers=headers) as response:
                assert response.status == 401
    async with live.http.get(f"{live.url}/inspector") as response:
        policy = response.headers["Content-Security-Policy"]
        assert (
            response.url.path == "/inspector/" and "default-src 'none'" in policy and "unsafe" not in policy
        )


async def test_the_list_is_bounded_and_ordinary_traffic_leaves_suspicious_answers_in_it(live, monkeypatch):
    monkeypatch.setattr(recent, "MOST_ANSWERS", 2)
    for output in (MALFORMED, *(f"</think>{n}{turns.END}" for n in range(4))):
        live.write(output)
        await live.chat(headers=CLIENT, tools=TIDE_TOOLS)
    answers = await listed(live, lambda answers: answers and answers[0]["preview"] == "3")
    assert [answer["suspicious"] or answer["preview"] for answer in answers] == [
        "3",
        "2",
        ["closer_recovered"],
    ]


async def test_a_large_request_costs_a_capture_its_body_and_no_more(live, monkeypatch):
    monkeypatch.setattr(recent, "MOST_BYTES", 80_000)
    live.write(MALFORMED)
    for padding in ("", "x" * 100_000):
        await live.chat(headers=CLIENT, user=padding)
    kept = []
    for answer in await listed(live, lambda answers: len(answers) == 2):
        url = f"{live.url}/inspector/api/answers/{answer['key']}/capture"
        async with live.http.get(url, headers=ADMIN) as response:
            capture = await response.json()
        kept.append((bool(capture["body"]), "Hello" in capture["prompt"]))
    assert kept == [(False, True), (True, True)]


async def upload(live, data):
    url = f"{live.url}/inspector/api/answers"
    async with live.http.post(url, data=io.BytesIO(data), headers=ADMIN) as response:
        return response.status, await response.json()


def edited(**edits):
    return json.dumps(json.loads(pasted("qwen3.5", MALFORMED).dumps()) | edits).encode()


def origin(**edits):
    usual = {"id": "a", "choice": 0, "time": "2026-01-05T09:15:02Z", "api": "chat", "streamed": True}
    return usual | {"prompt_tokens": 1} | edits


async def test_a_file_that_is_no_capture_is_refused_with_the_cause_and_is_not_kept(live):
    for data, status, cause in [
        (b"", 400, "not JSON"),
        (b"\x89PNG\xff", 400, "not JSON"),
        (b"[" * 100_000, 400, "not JSON"),
        (b'{"messages": []}', 400, "not a capture"),
        (edited(thinkrelay_capture=99), 400, "version 99"),
        (edited(tokens=[[1]]), 400, "tokens.0"),
        (edited(format="own.toml"), 400, "format_table"),
        (edited(format="x" * 9000), 400, "format"),
        (edited(format="\ud800"), 400, "format"),
        (b" " * (recent.MOST_BYTES + 1), 413, "larger than"),
    ]:
        answered, body = await upload(live, data)
        message = body["error"]["message"]
        assert answered == status and cause in message and len(message) < 400, message
    assert await listed(live, lambda _: True) == []


async def test_odd_values_in_a_file_spoil_neither_the_list_nor_its_own_view(live):
    attempt = {"prefill": None, "decode": "d", "position": 0, "outcome": "stop", "queued": 0, "started": 0}
    files = [
        b"\xef\xbb\xbf" + edited(),
        edited(tokens=[], chunk_ends=[]),
        edited(request=origin(id="i" * 100_000, error="e" * 100_000), model="m" * 100_000),
        edited(request=origin(attempts=[attempt | {"ended": float("nan"), "first_token": float("inf")}])),
        edited(returned={"content": "\ud800", "finish_reason": "stop"}, prompt_tail="\udc00"),
        edited(tokens=[[2**70, "\ud800"]], chunk_ends=[]),
        edited(spec={"tools": [{"name": "a", "parameters": {"not": {"\ud800": 1}}}]}),
    ]
    for data in [*files, files[0]]:
        status, body = await upload(live, data)
        assert status == 200, body
        async with live.http.get(f"{live.url}/inspector/api/answers/{body['key']}", headers=ADMIN) as view:
            assert "tokens" in json.loads(await view.read(), parse_constant=pytest.fail)
    answers = await listed(live, len)
    assert len(answers) == len(files) and len(json.dumps(answers, allow_nan=False)) < 1000 * len(files)


def test_a_capture_with_any_one_value_changed_is_read_or_refused():
    table = loaded("qwen3.5")[0].format.to_dict()
    text, chance, opened = edited(request=origin(), format_table=table), random.Random(7), 0
    deep = json.loads("[" * 300 + "]" * 300)
    odd = [None, True, -1, 2**70, float("inf"), "", "(", "\ud800", [], [""], {}, {"\ud800": 1}, deep]
    for _ in range(400):
        node = fields = json.loads(text)
        while True:
            name = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not (node[name] and isinstance(node[name], dict | list)) or chance.random() < 0.15:
                break
            node = node[name]
        node[name] = chance.choice(odd)
        try:
            file_summary(data := json.dumps(fields).encode())
        except ApiError as error:
            assert error.status == 400 and error.message.isprintable()
            continue
        opened += "tokens" in json.loads(annotated(data), parse_constant=pytest.fail)
    assert 40 < opened < 360


@pytest.mark.parametrize(
    ("family", "defaults", "level", "same_as", "may_think"),
    [
        ("qwen3", {}, "off", [], False),
        ("qwen3", {}, "low", ["default", "medium", "high"], True),
        ("qwen3", {"enable_thinking": False}, "low", ["medium", "high"], True),
        ("qwen3-thinking-2507", {}, "off", ["default", "low", "medium", "high"], True),
        ("qwen3-coder", {}, "high", ["default", "off", "low", "medium"], False),
        ("gpt-oss", {}, "high", [], True),
    ],
)
def test_a_thinking_level_is_judged_by_the_prompt_that_it_gives(family, defaults, level, same_as, may_think):
    effects = thinking_effects(loaded(family)[0], defaults)["without_tools"]
    assert effects[level] == {"same_as": same_as, "may_think": may_think}


def test_serve_turns_it_on_for_loopback_and_prints_only_a_key_of_its_own():
    def inspector(host="127.0.0.1", inspector=None, admin_key=None):
        return local_inspector({"host": host, "inspector": inspector, "admin_key": admin_key})

    flags, path = inspector()
    key = path.removeprefix("/inspector/#key=")
    assert flags == ["--inspector", f"--admin-key={key}"] and len(key) == 32 and key not in inspector()[1]
    assert inspector(admin_key="mine") == (["--inspector"], "/inspector/")
    assert inspector(host="0.0.0.0") == inspector(inspector=False) == ([], None)
    assert "--inspector" in inspector(host="0.0.0.0", inspector=True)[0]

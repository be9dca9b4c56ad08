"""The probe passes a sound server, and fails a broken one for just what is broken."""

import asyncio
import json
from dataclasses import dataclass

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from click.testing import CliRunner

from support.deployment import deploy
from support.processes import free_port
from support.turns import END
from thinkrelay.cli.main import thinkrelay
from thinkrelay.diagnostics.probe import Target, probe
from thinkrelay.diagnostics.probe_scenarios import Scenario, scenarios

FORECAST = ("get_forecast", '{"city": "Zürich", "days": 3}')
REMINDER = ("set_reminder", '{"weekdays": ["Friday"], "repeat": false}')
ESCAPE = "\x1b]0;title\x07\x1b[2J\x9b\r[red]"


@dataclass
class Turn:
    """An answer on its way out. The fields from `ids` on are ways to spoil its delivery."""

    reasoning: str
    content: str
    calls: list
    finish: str | None
    ids: tuple = ("a", "b")
    first_index: int | None = 0
    last_events: tuple = ("[DONE]",)
    respond: object = None

    def call(self, number):
        name, arguments = self.calls[number]
        return {
            "id": self.ids[number],
            "type": "function",
            "function": {"name": name, "arguments": arguments},
        }

    def whole(self):
        calls = list(map(self.call, range(len(self.calls))))
        message = {"reasoning": self.reasoning, "content": self.content or None, "tool_calls": calls}
        return web.json_response({"choices": [{"message": message, "finish_reason": self.finish}]})

    def streamed(self):
        deltas = [{"reasoning_content": letter} for letter in self.reasoning]
        deltas += [{"content": letter} for letter in self.content]
        for number, (name, arguments) in enumerate(self.calls):
            index = {} if self.first_index is None else {"index": self.first_index + number}
            deltas.append({"tool_calls": [self.call(number) | index | {"function": {"name": name}}]})
            deltas += [{"tool_calls": [index | {"function": {"arguments": piece}}]} for piece in arguments]
        events = [*map(chunk, deltas), chunk({}, self.finish), '{"choices": []}', *self.last_events]
        text = ": ping\r\n\r\n" + "".join(f"data: {event}\r\n\r\n" for event in events)
        return web.Response(text=text, content_type="text/event-stream")


def chunk(delta, finish=None):
    return json.dumps({"choices": [{"delta": delta, "finish_reason": finish}]}, ensure_ascii=False)


class Server:
    def __init__(self):
        self.faults, self.models, self.requests = {}, ["m"], []

    async def list_models(self, request):
        return web.json_response({"data": [{"id": model} for model in self.models]})

    async def complete(self, request):
        body = await request.json()
        self.requests.append((request.headers, body))
        choice = body["tool_choice"]
        calls = [] if choice == "none" else [REMINDER if isinstance(choice, dict) else FORECAST]
        thinks = body.get("chat_template_kwargs", {}).get("enable_thinking")
        thinks = thinks or body.get("reasoning_effort") == "medium"
        sound = {
            "reasoning": "I could use <tool_call>\u2028here." if thinks else "",
            "content": "" if calls else "Mild, with 3 < 4.",
            "calls": calls,
            "finish": "tool_calls" if calls else "stop",
        }
        turn = Turn(**sound | self.faults)
        if turn.respond:
            return await turn.respond(request)
        return turn.streamed() if body["stream"] else turn.whole()


@pytest.fixture(scope="module")
async def listening():
    server, app = Server(), web.Application()
    app.add_routes(
        [web.get("/v1/models", server.list_models), web.post("/v1/chat/completions", server.complete)]
    )
    async with TestServer(app) as running:
        server.url = str(running.make_url(""))
        yield server


@pytest.fixture
def server(listening):
    listening.__init__()
    return listening


async def command(*arguments, **settings):
    return await asyncio.to_thread(CliRunner().invoke, thinkrelay, ["probe", *arguments], **settings)


def says(*arguments, **settings):
    async def respond(request):
        return web.Response(*arguments, **settings)

    return {"respond": respond}


async def hang_up(request):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(f"data: {chunk({'content': 'Hi'})}\n\n".encode())
    request.transport.close()
    return response


async def stay_silent(request):
    await asyncio.Event().wait()


NO_CALL = {"calls": [], "content": "Hello.", "finish": "stop"}
# The check that must fail, the tool choice to try, and what the server does wrong.
BROKEN = [
    ("status", "auto", says(status=500, text="no")),
    ("status", "auto", says(status=307, headers={"Location": "/v1/models"})),
    ("shape", "auto", says(text="<html>")),
    ("shape", "auto", says(text='data: {"choices": 3}\n\n', content_type="text/event-stream")),
    ("finish_reason", "required", {"finish": "stop"}),
    ("finish_reason", "none", {"finish": "tool_calls"}),
    ("finish_reason", "none", {"finish": None}),
    ("finish_reason", "required", {"finish": "length", "calls": [("get_forecast", '{"ci')]}),
    ("tool_choice", "none", {"calls": [FORECAST], "finish": "tool_calls"}),
    ("tool_choice", "required", NO_CALL),
    ("tool_choice", "named", NO_CALL),
    ("tool_choice", "named", {"calls": [FORECAST]}),
    ("calls", "auto", {"calls": [("get_weather", "{}")]}),
    ("calls", "auto", {"ids": [None]}),
    ("calls", "auto", {"calls": [FORECAST] * 2, "ids": ["a", "a"]}),
    ("arguments", "auto", {"calls": [("get_forecast", '{"city": "Oslo"')]}),
    ("arguments", "auto", {"calls": [("get_forecast", '{"city": "Oslo", "days": "3"}')]}),
    ("arguments", "auto", {"calls": [("get_forecast", '{"city": "Z\ufffd\ufffdrich", "days": 3}')]}),
    ("arguments", "required", {"calls": [("get_forecast", '{"city": "Zörich", "days": 3}')]}),
    ("arguments", "named", {"calls": [("set_reminder", '{"repeat": true}')]}),
    ("markers", "none", {"content": "Hm.</think>Mild."}),
    ("markers", "none", {"content": "Mild.<|im_end|>"}),
    ("markers", "auto", NO_CALL | {"content": "<function=get_forecast>"}),
    ("markers", "auto", {"content": "[TOOL_CALLS]"}),
    ("markers", "auto", {"reasoning": "<think>Hm."}),
    ("markers", "auto", {"reasoning": "Hm.</think>\n"}),
    ("markers", "auto", {"calls": [("get_forecast", '{"city": "</arg_value>", "city": "Oslo", "days": 3}')]}),
    ("thinking", "required", {"reasoning": ""}),
    ("answer", "none", {"content": " "}),
    ("connection", "auto", {"respond": hang_up}),
]
BROKEN_STREAMS = [
    ("stream_ending", "auto", {"last_events": []}),
    ("stream_ending", "auto", {"last_events": ["[DONE]", "[DONE]"]}),
    ("stream_ending", "auto", {"last_events": [chunk({}, "tool_calls"), "[DONE]"]}),
    ("stream_ending", "none", {"last_events": [chunk({"content": "More."}), "[DONE]"]}),
    ("status", "auto", {"last_events": ['{"error": {"message": "no"}}', "[DONE]"]}),
    ("shape", "auto", {"first_index": None}),
    ("calls", "auto", {"first_index": 1}),
]


async def failures(server, scenario, **settings):
    report = await probe(Target(server.url, **settings), [scenario])
    failed = {finding.check for finding in report.outcomes[0].findings if finding.level == "fail"}
    assert report.passed == (not failed)
    return failed


@pytest.mark.parametrize(
    ("check", "tool_choice", "faults", "stream"),
    [(*row, stream) for row in BROKEN for stream in (False, True)] + [(*row, True) for row in BROKEN_STREAMS],
)
async def test_each_fault_fails_its_own_check(server, check, tool_choice, faults, stream):
    server.faults = faults
    assert await failures(server, Scenario(tool_choice, True, stream)) == {check}


async def test_the_faults_that_need_other_settings(server):
    server.faults = {"reasoning": "Hm."}
    assert await failures(server, Scenario("auto", False, True)) == {"thinking"}
    assert await failures(server, Scenario("auto", None, True)) == set()
    server.faults = {"calls": [("get_forecast", {"city": "Oslo", "days": 3})]}  # an object, not its text
    assert await failures(server, Scenario("auto", True, False)) == {"shape"}
    server.faults = {"respond": stay_silent}
    assert await failures(server, Scenario("auto", True, True), model="m", timeout=0.1) == {"connection"}


@pytest.mark.parametrize(
    ("tool_choice", "faults", "verdict"),
    [
        ("auto", NO_CALL, "warn"),
        ("auto", {"calls": [("get_forecast", '{"city": "Zörich", "days": 3}')]}, "warn"),
        ("none", {"content": "<tool_call>{}</tool_call>"}, "warn"),
        ("named", {"finish": "stop"}, "pass"),
    ],
)
async def test_what_is_allowed_does_not_fail(server, tool_choice, faults, verdict):
    server.faults = faults
    report = await probe(Target(server.url), [Scenario(tool_choice, True, False)])
    assert (report.outcomes[0].verdict, report.passed) == (verdict, True)


@pytest.mark.parametrize("suffix", ["", "/v1/", "/v1/chat/completions"])
async def test_a_sound_server_passes_all_sixteen(server, suffix):
    result = await command(server.url + suffix, env={"THINKRELAY_API_KEY": "the router's"})
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "16 pass, 0 warn, 0 fail")
    assert len({json.dumps(body) for _, body in server.requests}) == 16
    assert not any("Authorization" in headers for headers, _ in server.requests)


async def test_flags_shape_the_requests(server):
    flags = ["--switch", "effort", "--thinking", "on", "--extra-body", '{"seed": 1, "max_tokens": null}']
    result = await command(server.url, "--json", *flags, env={"THINKRELAY_PROBE_API_KEY": "k"})
    report = json.loads(result.stdout)
    assert (report["passed"], len(report["requests"]), report["model"]) == (True, 8, "m")
    for headers, body in server.requests:
        assert (headers["Authorization"], body["seed"], body["reasoning_effort"]) == ("Bearer k", 1, "medium")
        assert not {"max_tokens", "chat_template_kwargs"} & body.keys()


@pytest.mark.parametrize("flags", [[], ["--json"]])
async def test_what_a_server_sends_stays_text(server, flags):
    server.faults, server.models = says(status=500, text=ESCAPE), [ESCAPE]
    result = await command(server.url, *flags)
    assert result.exit_code == 1
    assert result.stdout.count("[red]") == 17
    assert result.stdout.replace("\n", "").isprintable()


async def test_a_probe_that_cannot_begin_says_why(server):
    server.models = ["a", "b"]
    for url, reason in [
        (server.url, "choose one with --model"),
        (f"{server.url}/elsewhere", "answered 404"),
        (f"127.0.0.1:{free_port()}", "no server answers"),
        ("ftp://127.0.0.1", "not valid"),
    ]:
        result = await command(url)
        assert (result.exit_code, reason in result.stderr) == (2, True), result.stderr


async def test_our_own_router_passes():
    async with deploy() as d:
        for scenario in scenarios([True, False]):
            name, arguments = REMINDER if scenario.tool_choice == "named" else FORECAST
            call = f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'
            thought = "<think>\nHm.\n</think>\n\n" if scenario.thinking else ""
            d.write(thought + ("Mild." if scenario.tool_choice == "none" else call) + END)
            (outcome,) = (await probe(Target(d.url), [scenario])).outcomes
            assert (outcome.findings, len(outcome.request_id)) == ([], 24), scenario

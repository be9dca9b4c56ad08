"""What a collector receives from a router in the test's own loop."""

import contextlib
import os
import subprocess
import sys

import grpc
import pytest

from support.collector import collecting
from support.deployment import MODEL, deploy, until
from support.scripted import fail_at
from support.turns import END, TOOLS, call, turn
from thinkrelay.proto import api_pb2 as api
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.telemetry.context import TraceContext
from thinkrelay.telemetry.environment import tracer_from_environment

TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
SAMPLED, UNSAMPLED = ({"traceparent": f"00-{TRACE}-{CALLER}-{flags}"} for flags in ("01", "00"))
TEXT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@pytest.fixture
async def traced(monkeypatch):
    """Starts a traced deployment with the given variables. Its `collector` has what it has sent."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(variables=(), **settings):
            collector = await stack.enter_async_context(collecting())
            usual = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.http_url, "OTEL_BSP_SCHEDULE_DELAY": "10"}
            for name, value in (usual | dict(variables)).items():
                monkeypatch.setenv(name, value)
            tracer = stack.enter_context(tracer_from_environment("router"))
            d = await stack.enter_async_context(deploy(tracer=tracer, **settings))
            d.collector = collector
            return d

        yield start


async def arrived(d, name, count=1):
    """The spans of this name. A request's last span is the parse of its last choice."""

    def spans():
        return [span for span in d.collector.spans() if span.name == name]

    await until(lambda: len(spans()) >= count)
    return spans()


async def test_a_failover_stays_in_one_trace(traced):
    d = await traced(decode=2)
    script = d.write(turn(), before_step=fail_at(20, wire.OUTCOME_FAILED))
    await d.chat(tools=TOOLS, stream=True, headers=SAMPLED | {"X-Request-Id": "agent 7"})
    await arrived(d, "thinkrelay.parse")
    (root,), decodes = await arrived(d, f"chat {MODEL}"), await arrived(d, "thinkrelay.decode")
    assert not root.failed and root.attributes["thinkrelay.caller_id"] == "agent_7"
    assert {(span.trace, span.parent) for span in d.collector.spans()} == {(TRACE, CALLER), (TRACE, root.id)}
    assert [(span.failed, span.attributes["thinkrelay.position"]) for span in decodes] == [
        (True, 0),
        (False, 20),
    ]
    assert [task.traceparent for task in script.decodes] == [f"00-{TRACE}-{span.id}-01" for span in decodes]
    relayed = [span.events[0][1] for span in await arrived(d, "thinkrelay.hand_off")]
    assert [record["thinking"] for record in relayed] == ["undecided", "open"]


async def test_refusals_are_traced(traced):
    d = await traced(api_keys=("k",))
    await d.chat(headers=SAMPLED)
    await d.chat(headers={"x-api-key": "k"}, model="other")
    (early,), (render,) = await arrived(d, "thinkrelay.request"), await arrived(d, "thinkrelay.render")
    assert (early.failed, early.parent, early.attributes["error.type"]) == (True, CALLER, "invalid_api_key")
    assert (render.failed, render.attributes["error.type"]) == (True, "model_not_found")


async def test_grpc_calls_are_traced_and_counted_too(traced):
    d = await traced(api_keys=("k",))
    service = next(iter(api.DESCRIPTOR.services_by_name.values()))
    async with grpc.aio.insecure_channel(d.grpc_address) as channel:
        method = channel.unary_unary(f"/{service.full_name}/{service.methods[0].name}")
        with pytest.raises(grpc.aio.AioRpcError):
            await method(b"", metadata=tuple(SAMPLED.items()))
    (span,) = await arrived(d, "thinkrelay.request")
    assert (span.parent, span.attributes["error.type"]) == (CALLER, "invalid_api_key")
    labels = f'api="{span.attributes["thinkrelay.api"]}",ending="invalid_api_key"'
    async with d.http.get(f"{d.url}/metrics") as response:
        assert f"thinkrelay_requests_total{{{labels}}} 1.0\n" in await response.text()


@pytest.mark.parametrize("asked", [False, True])
async def test_text_is_opt_in(traced, asked):
    d = await traced({TEXT: "true"} if asked else {}, decode=0, prefill=0, plain=1)
    await d.chat(messages=[{"role": "SECRET-role", "content": "Hi"}], tool_choice="SECRET-choice")
    d.write(turn("SECRET-thought").replace('"note"', '"SECRET-tool"'))
    await d.chat(tools=TOOLS, messages=[{"role": "user", "content": "SECRET-question"}])
    d.write(f"SECRET-stop{END}")
    continued = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "SECRET-start"}]
    await d.chat(messages=continued, continue_final_message=True, stop=["SECRET-stop"])
    await arrived(d, "thinkrelay.parse", 2)
    assert len(await arrived(d, "thinkrelay.generate")) == 2
    sent = b"".join(d.collector.payloads)
    assert (b"SECRET" in sent) == asked
    assert all(f"SECRET-{part}".encode() in sent for part in ("thought", "tool", "stop", "start")) == asked


async def test_events_are_bounded_and_the_telling_ones_stay(traced):
    d = await traced({"OTEL_SPAN_EVENT_COUNT_LIMIT": "8"})
    d.write(call("a") * 30 + call("a").replace('"note"', '"other"') + END, step_tokens=100)
    await d.chat(tools=TOOLS)
    (parse,) = await arrived(d, "thinkrelay.parse")
    rules = [event["rule"] for _, event in parse.events]
    assert (len(rules), rules[-2:]) == (8, ["unknown_tool", "turn_ended"])
    assert parse.attributes["thinkrelay.decisions_left_out"] == 1 + 31 * 2 + 2 - 8
    assert parse.attributes["thinkrelay.suspicious"] == ["unknown_tool"]


async def test_the_sampler_decides_for_router_and_workers_alike(traced):
    d = await traced({"OTEL_TRACES_SAMPLER": "parentbased_always_off"})
    script = d.write(f"Hi{END}")
    for headers in ({}, UNSAMPLED, SAMPLED):
        await d.chat(headers=headers)
    assert [task.traceparent[-3:] for task in script.decodes] == ["-00", "-00", "-01"]
    await arrived(d, "thinkrelay.parse")
    assert len(await arrived(d, f"chat {MODEL}")) == 1


async def test_without_a_tracer_a_valid_context_still_reaches_the_engines():
    async with deploy() as d:
        script = d.write(f"Hi{END}")
        for headers in (SAMPLED, {"traceparent": "nonsense"}, {}):
            await d.chat(headers=headers)
    for tasks in (script.prefills, script.decodes):
        assert [task.traceparent for task in tasks] == [SAMPLED["traceparent"], "", ""]


@pytest.mark.parametrize(
    ("header", "valid"),
    [
        (f"01-{TRACE}-{CALLER}-03-later", True),
        (f"00-{TRACE}-{CALLER}-01-later", False),
        (f"ff-{TRACE}-{CALLER}-01", False),
        (f"00-{'0' * 32}-{CALLER}-01", False),
        (f"00-{TRACE}-{'0' * 16}-01", False),
        (f"00-{TRACE.upper()}-{CALLER}-01", False),
    ],
)
def test_traceparent_is_read_as_the_standard_says(header, valid):
    assert TraceContext.parse(header).traceparent == (SAMPLED["traceparent"] if valid else "")


@pytest.mark.parametrize("off", [{}, {"OTEL_SDK_DISABLED": "true"}, {"OTEL_TRACES_EXPORTER": "none"}])
def test_no_sdk_is_loaded_unless_traces_have_somewhere_to_go(off):
    program = """if True:
        import sys
        from thinkrelay.telemetry.environment import tracer_from_environment
        with tracer_from_environment("test"):
            sys.exit("opentelemetry" in sys.modules)"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    destination = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://collector.invalid"} if off else {}
    assert (
        subprocess.run([sys.executable, "-c", program], env=environment | destination | off).returncode == 0
    )

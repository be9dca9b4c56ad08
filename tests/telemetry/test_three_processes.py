"""One request through a real router and two real shims: its trace and its log lines."""

import asyncio
import json
from types import SimpleNamespace

import aiohttp
import pytest

from support.collector import collecting
from support.deployment import Reply
from support.live_fleet import ADMIN_KEY, API_KEY, LiveFleet, up
from support.processes import Processes

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
SECRET = "a-private-remark"


@pytest.fixture(scope="module")
async def run():
    """Nothing is due for export before the processes stop, so what arrives was sent on the way out."""
    headers = {"traceparent": f"00-{TRACE}-{CALLER}-01"}
    async with collecting() as collector, aiohttp.ClientSession(headers=headers) as http:
        with Processes() as processes:
            live, flags = LiveFleet(processes, http, 0.001), ("--log-level", "debug")
            slow = ["env", "OTEL_BSP_SCHEDULE_DELAY=3600000"]
            by_http = [*slow, f"OTEL_EXPORTER_OTLP_ENDPOINT={collector.http_url}"]
            by_grpc = [*slow, f"OTEL_EXPORTER_OTLP_ENDPOINT={collector.grpc_url}"]
            by_grpc += ["OTEL_EXPORTER_OTLP_PROTOCOL=grpc", "OTEL_SERVICE_NAME=my-decode"]
            live.add_shim("prefill", *flags, prefix=by_http)
            live.add_shim("decode", *flags, prefix=by_grpc)
            router = live.add_router(*flags, "--served-model-name", "m", prefix=by_http)
            await live.until(up)
            async with live.post(router, 1, 3, f"{SECRET} ", stream=False, max_tokens=500) as response:
                reply = Reply(response.status, response.headers, await response.read())
            for member in (router, *live.shims):
                member.process.terminate()
            statuses = [await asyncio.to_thread(process.wait, 60) for process in processes.started]
            assert statuses == [0, 0, 0]
            logs = [process.output() for process in processes.started]
    return SimpleNamespace(reply=reply, spans={span.name: span for span in collector.spans()}, logs=logs)


def test_one_trace_joins_the_caller_the_router_and_both_shims(run):
    names = {span.id: name for name, span in run.spans.items()} | {CALLER: "caller"}
    tree = {name: (span.service, names[span.parent]) for name, span in run.spans.items()}
    tree.pop("thinkrelay.queue", None)
    steps = [f"thinkrelay.{step}" for step in ("render", "prefill", "hand_off", "decode", "parse")]
    assert tree == {
        "chat m": ("thinkrelay-router", "caller"),
        **dict.fromkeys(steps, ("thinkrelay-router", "chat m")),
        "thinkrelay.shim.prefill": ("thinkrelay-prefill", "thinkrelay.prefill"),
        "thinkrelay.shim.decode": ("my-decode", "thinkrelay.decode"),
    }
    root = run.spans["chat m"]
    for span in run.spans.values():
        assert (span.trace, span.failed) == (TRACE, False)
        assert root.start <= span.start <= span.end <= root.end


def test_the_request_has_the_genai_names(run):
    attributes, usage = run.spans["chat m"].attributes, run.reply.usage
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "thinkrelay",
        "gen_ai.request.model": "m",
        "gen_ai.request.stream": False,
        "gen_ai.request.max_tokens": 500,
        "gen_ai.response.finish_reasons": ["tool_calls"],
        "gen_ai.usage.input_tokens": usage["prompt_tokens"],
        "gen_ai.usage.output_tokens": usage["completion_tokens"],
        "thinkrelay.request_id": run.reply.headers["X-Request-Id"],
    }
    assert {name: attributes[name] for name in expected} == expected


def test_events_tell_what_was_decided_and_relayed(run):
    ((_, prefill),) = run.spans["thinkrelay.render"].events
    assert (prefill["tail"], prefill["expects_reasoning"], prefill["rule"]) == (
        "undecided",
        True,
        "may_think",
    )
    ((_, relayed),) = run.spans["thinkrelay.hand_off"].events
    assert (relayed["thinking"], relayed["require_reasoning"]) == ("undecided", True)
    assert run.spans["thinkrelay.shim.decode"].events == [("thinkrelay.relayed", relayed)]
    decisions = [event for _, event in run.spans["thinkrelay.parse"].events]
    assert [(event["rule"], event["before"], event["after"]) for event in decisions] == [
        ("thought_opened", "start", "reasoning"),
        ("thought_closed", "reasoning", "content"),
        ("call_started", "content", "call"),
        ("call_ended", "call", "content"),
        ("turn_ended", "content", "end"),
    ]
    usage = run.reply.usage
    assert decisions[1]["position"] == usage["completion_tokens_details"]["reasoning_tokens"] - 1
    assert decisions[-1]["position"] == usage["completion_tokens"] - 1


def test_every_process_logs_json_with_the_ids_and_no_secret(run):
    for log in run.logs:
        entries = [json.loads(line) for line in log.splitlines()]
        (entry,) = [entry for entry in entries if "request_id" in entry]
        assert (entry["request_id"], entry["trace_id"]) == (run.reply.headers["X-Request-Id"], TRACE)
        assert entry["span_id"] in {span.id for span in run.spans.values()}
        assert not any(secret in log for secret in (SECRET, API_KEY, ADMIN_KEY))

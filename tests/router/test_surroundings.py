"""Logs, connections, secrets and collectors that misbehave."""

import asyncio
import json
import logging
import os
import threading
from unittest import mock

import click
import pytest

from support.deployment import deploy, until
from support.turns import END
from thinkrelay.cli.router import router
from thinkrelay.cli.shims import decode
from thinkrelay.relay.security import LinkSecurity
from thinkrelay.router.limits import Limits
from thinkrelay.telemetry import log_writer, otlp
from thinkrelay.telemetry.context import NO_TRACE
from thinkrelay.telemetry.logs import JsonFormatter
from thinkrelay.telemetry.tracing import Span

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: router\r\n\r\n"


def test_a_log_that_nobody_reads_holds_up_no_one_and_says_what_it_dropped(monkeypatch):
    monkeypatch.setattr(log_writer, "MOST_WAITING_BYTES", 100_000)
    reading, writing = os.pipe()
    writer = log_writer.LogWriter(writing)
    writer.setFormatter(JsonFormatter())
    writer.start()
    for _ in range(3000):  # This is many times what the pipe and the queue hold.
        writer.handle(logging.makeLogRecord({"msg": "x" * 1000}))
    messages = []
    with open(reading) as pipe:
        reader = threading.Thread(target=lambda: messages.extend(json.loads(one)["message"] for one in pipe))
        reader.start()
        monkeypatch.setattr(log_writer, "_FLUSH_SECONDS", 60)
        writer.flush()
        writer.handle(logging.makeLogRecord({"msg": "last"}))
        writer.flush()
        os.close(writing)
        reader.join()
    dropped = [int(message.split()[0]) for message in messages if "were dropped" in message]
    assert dropped and sum(dropped) + messages.count("x" * 1000) == 3000
    assert messages[-1] == "last"


async def connect(address, sending=b""):
    reader, writer = await asyncio.open_connection("127.0.0.1", int(address.rpartition(":")[2]))
    writer.write(sending)
    return reader, writer


async def is_answered(reader, writer):
    writer.write(HEALTH)
    return b"200 OK" in await reader.readuntil(b"}")


async def until_closed(reader, writer):
    await asyncio.gather(reader.read(), return_exceptions=True)
    writer.close()


async def test_connections_that_bring_no_request_are_closed_and_idle_ones_stay(caplog):
    async with deploy(limits=Limits(reader_timeout=0.5)) as d:
        idle, stalling = await connect(d.url, HEALTH), await connect(d.url, HEALTH)
        for reader, _ in (idle, stalling):
            await reader.readuntil(b"}")
        stalling[1].write(HEALTH[:20])
        silent = [await connect(d.url), await connect(d.url, HEALTH[:20]), await connect(d.grpc_address)]
        await asyncio.wait_for(asyncio.gather(*(until_closed(*one) for one in (stalling, *silent))), 30)
        assert await is_answered(*idle)
        idle[1].close()
    assert "sent no request in time" in caplog.text


async def test_silent_connections_give_way_before_the_files_run_out(caplog):
    go_on = asyncio.Event()
    with mock.patch("thinkrelay.router.server.share_of_files", return_value=4):
        async with deploy() as d:
            d.write(f"Hi{END}", before_step=lambda *_: go_on.wait())
            answer = asyncio.create_task(d.chat())
            await until(d.busy)
            silent = [await connect(d.url) for _ in range(10)]
            await asyncio.wait_for(asyncio.gather(*(until_closed(*one) for one in silent[:7])), 30)
            newest = await connect(d.url)
            assert await is_answered(*newest)
            go_on.set()
            assert (await answer).status == 200
            for _, writer in (*silent, newest):
                writer.close()
    assert "limit on open files" in caplog.text


def flags_of(command, monkeypatch, *arguments, **variables):
    for name, value in variables.items():
        monkeypatch.setenv(f"THINKRELAY_{name}", value)
    return command.make_context("test", ["--model", "m", *arguments]).params


def test_a_newline_after_a_key_is_no_part_of_it(monkeypatch):
    flags = flags_of(router, monkeypatch, "--api-key", "one\r\n", ADMIN_KEY="admin\n")
    assert (flags["api_key"], flags["admin_key"]) == (("one",), "admin")


@pytest.mark.parametrize(("ours", "theirs"), [("s\n", "s"), ("s", "s\n")])
async def test_a_newline_after_the_link_secret_is_no_part_of_it(ours, theirs):
    async with deploy(prefill=0, decode=0) as d:
        d.add_shim("plain", security=LinkSecurity(theirs))
        await d.add_router(link=LinkSecurity(ours))
        d.write(f"Hi{END}")
        assert (await d.chat()).status == 200


@pytest.mark.parametrize("value", ["", "\n"])
@pytest.mark.parametrize(
    ("command", "name"), [(router, "API_KEY"), (router, "ADMIN_KEY"), (decode, "LINK_SECRET")]
)
def test_an_empty_secret_is_refused(monkeypatch, command, name, value):
    with pytest.raises(click.UsageError, match="empty"):
        flags_of(command, monkeypatch, f"--{name.lower().replace('_', '-')}={value}")
    with pytest.raises(click.UsageError, match="empty"):
        flags_of(command, monkeypatch, **{name: value})


def test_shutdown_does_not_wait_for_a_collector_that_hangs(monkeypatch, caplog):
    released, returned = threading.Event(), []
    exporter = mock.Mock(shutdown=lambda: None, export=lambda spans: returned.append(released.wait(60)))
    monkeypatch.setattr(otlp, "_exporter", lambda: exporter)
    monkeypatch.setattr(otlp, "CLOSING_SECONDS", 0.05)
    tracer = otlp.OtlpTracer("test")
    context = tracer.enter(NO_TRACE)
    tracer.export([Span("request", context, NO_TRACE, 1, 2, {})])
    tracer.close()
    assert not returned and "last spans are dropped" in caplog.text
    released.set()

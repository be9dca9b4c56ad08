"""Logs name the request, and hold its text only when told to."""

import asyncio
import io
import json
import logging

import pytest

from support.deployment import deploy
from support.turns import END
from thinkrelay.engines.protocol import EngineError
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.prepare import render
from thinkrelay.telemetry.logs import JsonFormatter, TextFormatter

SECRET = "a-private-remark"
formats = pytest.mark.parametrize("formatter", [JsonFormatter, TextFormatter])


@pytest.fixture
def log_with(caplog):
    caplog.set_level(logging.DEBUG, "thinkrelay")
    handler = logging.StreamHandler(io.StringIO())

    def start(formatter):
        handler.setFormatter(formatter)
        logging.root.addHandler(handler)
        return handler.stream

    yield start
    logging.root.removeHandler(handler)


@pytest.mark.parametrize("with_text", [False, True])
async def test_errors_that_quote_a_request_are_withheld(log_with, monkeypatch, with_text):
    def broken(*arguments, **settings):
        raise KeyError(SECRET)

    async def fail_once(engine, position):
        if len(d.script.decodes) == 1:
            raise EngineError(wire.OUTCOME_FAILED, f"cannot continue {SECRET}")

    log = log_with(JsonFormatter(with_text))
    async with deploy() as d:
        d.write(f"Hi{END}", before_step=fail_once)
        replies = [await d.chat(), await d.chat(model=SECRET)]
        monkeypatch.setattr(render, "_prompt", broken)
        replies.append(await d.chat())
    assert [reply.status for reply in replies] == [200, 404, 500]
    entries = [json.loads(line) for line in log.getvalue().splitlines()]
    quoting = {entry["request_id"] for entry in entries if SECRET in json.dumps(entry)}
    assert quoting == {reply.headers["X-Request-Id"] for reply in replies if with_text}
    (crash,) = [entry["exception"] for entry in entries if "exception" in entry]
    assert "KeyError" in crash and "in broken" in crash


async def test_a_key_in_a_malformed_request_is_not_logged(log_with):
    log = log_with(JsonFormatter())
    async with deploy() as d:
        reader, writer = await asyncio.open_connection("127.0.0.1", int(d.url.rpartition(":")[2]))
        writer.write(f"GET /v1/models HTTP/1.1\r\nAuthorization: Bearer {SECRET}\n\0\r\n\r\n".encode())
        assert b" 400 " in await reader.readline()
        writer.close()
    assert "aiohttp" in log.getvalue() and SECRET not in log.getvalue()


@formats
def test_causes_groups_and_libraries_own_words_are_withheld(log_with, formatter):
    log = log_with(formatter())
    error = ExceptionGroup(SECRET, [ValueError(SECRET)])
    error.__cause__ = OSError(SECRET)
    error.add_note(SECRET)
    logging.getLogger("asyncio").error("A task failed\nfuture: %r", error, exc_info=error)
    logging.getLogger("grpc").error("Exception calling application: %s", error, exc_info=error)
    assert SECRET not in log.getvalue()
    assert all(
        word in log.getvalue() for word in ("A task failed", "ExceptionGroup", "ValueError", "OSError")
    )


@formats
def test_a_record_is_one_line_of_plain_text(formatter):
    # Not through a logger: pytest would capture the surrogate, and its workers cannot report one.
    nasty = "a\nERROR forged\x1b[2J\x9b\udc80"
    parts = {"name": "thinkrelay.test", "msg": nasty, "fields": {"worker": nasty}, "quote": nasty}
    line = formatter(with_text=True).format(logging.makeLogRecord(parts))
    assert line.isprintable()
    assert line.count("forged") == 3

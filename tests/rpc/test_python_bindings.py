"""The Python bindings, blocking and asyncio."""

import asyncio
import pickle
import shutil
import sys
from pathlib import Path

import pytest

from support.deployment import HELLO, MODEL, until
from support.processes import free_port
from support.rpc import idle
from support.tools import ROOT, run
from support.turns import END, THOUGHT, TOOLS, turn
from thinkrelay.client import (
    CallEnd,
    Cancelled,
    Client,
    ContextOverflow,
    DeadlineExceeded,
    Finish,
    InvalidRequest,
    ModelNotFound,
    Reasoning,
    Unavailable,
)


@pytest.fixture
def blocking(d):
    with Client(d.grpc_address) as client:
        yield client


async def test_a_stream_that_was_partly_read_collects_into_the_whole_answer(d, blocking):
    def read():
        with blocking.stream("Hello", tools=TOOLS) as stream:
            assert isinstance(next(stream), Reasoning)
            answer = stream.answer()
        assert stream.answer() == answer
        return answer, list(blocking.stream("Hello", tools=TOOLS))

    d.write(turn(), pause=0.001)
    answer, events = await asyncio.to_thread(read)
    assert (answer.model, answer.message.reasoning, answer.message.tool_calls[0].complete) == (
        MODEL,
        THOUGHT,
        True,
    )
    assert events[-2:] == [CallEnd(0), Finish("tool_calls")]


async def test_a_choice_goes_back_into_the_conversation_with_its_reasoning(d, client):
    d.write(turn())
    first = (await client.chat(HELLO, tools=TOOLS)).message
    script = d.write(f"Done.{END}")
    await client.chat(
        [*HELLO, first, {"role": "tool", "tool_call_id": first.tool_calls[0].id, "content": "ok"}]
    )
    assert turn() in d.model.decode(script.decodes[0].prompt)


async def test_leaving_a_stream_frees_the_engines_and_gives_no_answer(d, client, blocking):
    def leave():
        with blocking.stream(HELLO) as stream:
            next(stream)
        stream.answer()

    d.write("Hi there", pause=60)
    with pytest.raises(Cancelled):
        await asyncio.to_thread(leave)
    async with client.stream(HELLO) as stream:
        await anext(stream)
    with pytest.raises(Cancelled) as raised:
        await stream.answer()
    assert raised.value.partial.message.content == "Hi"
    await until(lambda: idle(d))


async def test_cancelling_the_reader_cancels_the_call_but_closing_the_call_spares_the_reader(d, client):
    d.write(turn(), pause=60)
    reader = asyncio.create_task(client.chat(HELLO))
    await until(d.busy)
    reader.cancel()
    await until(lambda: reader.cancelled() and idle(d))

    stream = client.stream(HELLO)
    reader = asyncio.create_task(stream.answer())
    await until(d.busy)
    stream.close()
    with pytest.raises(Cancelled):
        await reader
    await until(lambda: idle(d))


async def test_a_parser_that_is_dropped_or_closed_gives_up_its_call(d, blocking):
    def abandon():
        prepared = blocking.prepare(HELLO)
        blocking.parser(prepared).feed([100])
        with blocking.parser(prepared) as parser:
            parser.feed([100])
        parser.feed([100])

    with pytest.raises(Cancelled):
        await asyncio.to_thread(abandon)
    await until(lambda: idle(d))
    async with d.http.get(f"{d.url}/metrics") as metrics:
        assert (
            'requests_total{api="grpc_parse",ending="cancelled",model="test-model"} 2' in await metrics.text()
        )


@pytest.mark.parametrize(
    ("options", "kind", "field"),
    [
        ({"model": "other"}, ModelNotFound, "model"),
        ({"messages": " a" * 140_000}, ContextOverflow, "messages"),
        ({"temperature": 3}, InvalidRequest, "sampling.temperature"),
        ({"timeout": 0.2}, DeadlineExceeded, None),
        ({"max_tokens": -1}, InvalidRequest, "max_tokens"),
        ({"tool_choice": "note"}, InvalidRequest, "tool_choice"),
        ({"tools": TOOLS, "allowed_tools": []}, InvalidRequest, "allowed_tools"),
        ({"tools": [{"name": "a", "input_schema": {}}]}, InvalidRequest, "tools[0]"),
        ({"messages": [{"content": "no role"}]}, InvalidRequest, "messages[0]"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, InvalidRequest, "messages[0]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_errors_say_what_to_do_in_both_clients(d, client, blocking, options, kind, field):
    d.write(turn(), pause=60)
    options = {"messages": HELLO} | options
    for attempt in (client.chat(**options), asyncio.to_thread(blocking.chat, **options)):
        with pytest.raises(kind) as raised:
            await attempt
        assert pickle.loads(pickle.dumps(raised.value)).field == field
    await until(lambda: idle(d))


def test_mistakes_in_the_callers_code_are_told_at_once():
    with pytest.raises(ValueError, match="HOST:PORT"):
        Client("http://127.0.0.1:8000")
    with Client(f"127.0.0.1:{free_port()}") as client:
        with pytest.raises(TypeError, match="temprature"):
            client.chat(HELLO, temprature=0)
        with pytest.raises(InvalidRequest, match="prepare"):
            client.parser(None)
        with pytest.raises(Unavailable):
            client.chat(HELLO)


async def test_importing_them_loads_nothing_of_the_router():
    loaded = (await run(sys.executable, "-c", "import sys, thinkrelay.client; print(*sys.modules)")).split()
    assert not {"torch", "transformers", "pydantic", "aiohttp", "thinkrelay.router"}.intersection(loaded)


async def test_they_install_alone_into_a_clean_environment(d, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    for folder in ("bindings/python", "client", "proto"):  # pip builds in the tree that it is given
        shutil.copytree(ROOT / folder, tmp_path / "source" / folder, ignore=shutil.ignore_patterns("build"))
    python = tmp_path / "env/bin/python"
    await run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    pip = [sys.executable, "-m", "pip", "--python", python]
    await run(*pip, "install", "--no-compile", tmp_path / "source/bindings/python")

    installed = {path.name.partition("-")[0] for path in Path(tmp_path, "env").glob("lib/*/*/*.dist-info")}
    assert installed == {
        "thinkrelay_client",
        "grpcio",
        "protobuf",
        "googleapis_common_protos",
        "typing_extensions",
    }
    d.write(f"Hi.{END}")
    program = (
        f"from thinkrelay.client import Client; print(Client({d.grpc_address!r}).chat('Hi').message.content)"
    )
    assert await run(python, "-c", program, cwd=tmp_path) == "Hi.\n"

    # `pip install --target` gives a folder like this, whose .pth files are not read.
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    where = "import thinkrelay.client, thinkrelay.proto.api_pb2_grpc as stubs; print(stubs.__file__)"
    assert (await run(python, "-S", "-c", where, cwd=site)).startswith(f"{site}/thinkrelay_client/")

    # The full distribution's files are all in folders under thinkrelay/, and win once they are there.
    assert {path.name for path in (site / "thinkrelay").iterdir()} <= {"__init__.py", "__pycache__"}
    for folder in ("client", "proto"):
        shutil.copytree(ROOT / folder, site / "thinkrelay" / folder)
    assert (await run(python, "-c", where, cwd=tmp_path)).startswith(f"{site}/thinkrelay/")

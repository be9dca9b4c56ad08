"""However a request ends, nothing is left running, and a restart fails no one."""

import asyncio
import contextlib
import socket

import aiohttp
import pytest

from support.deployment import HELLO, MODEL, Reply, deploy, model_folder, until
from support.processes import Processes, free_port
from support.scripted import fail_at
from support.turns import END, TOOLS, expected, turn
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.link import Link
from thinkrelay.router.api.chat.request import ChatBody
from thinkrelay.router.errors import ApiError
from thinkrelay.router.event_stream import Collector
from thinkrelay.router.generation.intake import Intake
from thinkrelay.router.generation.thought_closer import ThoughtCloser
from thinkrelay.router.generation.transcript import Transcript
from thinkrelay.router.limits import Limits
from thinkrelay.router.records.progress import Progress
from thinkrelay.router.request import Caller, RawPrompt, Request
from thinkrelay.router.server import RouterConfig, running_router
from thinkrelay.worker.shim import QUIET_SECONDS


async def for_ever(engine, position):
    await asyncio.Event().wait()


def idle(d):
    reserved = sum(worker.active for worker in d.fleet.workers.values())
    return not (reserved or d.router.admission.open_requests or any(shim.engine.running for shim in d.shims))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("role", ["prefill", "decode"])
async def test_a_client_that_leaves_frees_both_engines(stream, role):
    async with deploy() as d:
        d.write(turn(), pause=60, before_prefill=for_ever if role == "prefill" else None)
        answer = asyncio.create_task(d.chat(n=2, stream=stream))
        await until(lambda: d.busy(role))
        answer.cancel()
        await until(lambda: idle(d))


async def test_a_router_that_goes_frees_the_engines():
    async with deploy() as d:
        d.write(turn(), pause=60)
        answer = asyncio.create_task(d.chat(stream=True))
        await until(d.busy)
        await d.fleet.close()
        await until(lambda: not d.busy())
        answer.cancel()


async def test_one_choices_error_ends_the_others():
    async with deploy() as d:
        d.write(turn(), pause=0.005, before_step=fail_at(10, wire.OUTCOME_REJECTED))
        reply = await d.chat(n=3, stream=True)
        assert reply.error and reply.text.count('"error"') == 1
        await until(lambda: idle(d))


async def test_a_rolling_restart_of_the_shims_fails_no_request():
    async with deploy(prefill=2, decode=2) as d:
        d.write(turn(), pause=0.002)
        restarting, answers = True, []

        async def client():
            while restarting:
                answers.append((await d.chat(tools=TOOLS, tool_choice="required", stream=True)).summary)

        clients = asyncio.gather(*(client() for _ in range(6)))
        await until(d.busy)
        for shim in d.shims:
            await shim.drain()
            shim.start()
            await until(lambda shim=shim: d.fleet.workers[shim.address].usable)
        restarting = False
        await clients
        assert answers == [expected()] * len(answers) and len(answers) >= 6


@contextlib.asynccontextmanager
async def draining_with_an_unread_hand_off(lease=900, drain_timeout=900):
    """Decode waits for `may_read`, and then stops at its fifth token until the drain is over."""
    async with deploy(prefill=0, decode=0) as d:
        prefill = d.add_shim("prefill", drain_timeout=drain_timeout)
        prefill.engine.lease_seconds, d.may_read = lease, asyncio.Event()
        d.add_shim("decode")
        await d.add_router()

        async def before_step(_, position):
            await (asyncio.shield(d.drain) if position == 5 else d.may_read.wait())

        d.write(turn(), before_step=before_step)
        d.answer = asyncio.create_task(d.chat(tools=TOOLS))
        await until(d.busy)
        d.drain = asyncio.create_task(prefill.drain())
        yield d
        d.answer.cancel()


@pytest.mark.parametrize("ending", ["read", "released"])
async def test_a_draining_prefill_shim_stays_while_a_hand_off_is_unread(ending):
    async with draining_with_an_unread_hand_off() as d:
        await asyncio.sleep(3 * QUIET_SECONDS)
        assert not d.drain.done()
        if ending == "read":
            d.may_read.set()
            assert (await d.answer).summary == expected()
        else:
            d.answer.cancel()
        await until(d.drain.done)


async def test_a_drain_waits_out_the_lease_if_the_router_does_not_say_what_was_read(monkeypatch):
    monkeypatch.setattr(Link, "taken", lambda *_: None)
    began = asyncio.get_running_loop().time()
    async with draining_with_an_unread_hand_off(lease=3) as d:
        d.may_read.set()
        assert (await d.answer).summary == expected()
        assert asyncio.get_running_loop().time() - began > 3


async def test_an_unread_hand_off_does_not_outlast_the_drain_timeout():
    async with draining_with_an_unread_hand_off(drain_timeout=0.1) as d:
        await until(d.drain.done)


async def test_streams_that_outlast_a_shims_drain_move():
    async with deploy(prefill=0, decode=0) as d:
        d.add_shim("prefill")
        for _ in range(2):
            d.add_shim("decode", drain_timeout=0.1)
        await d.add_router()
        script = d.write(turn(), pause=0.01)
        answer = asyncio.create_task(d.chat(tools=TOOLS, stream=True))
        await until(d.busy)
        await d.busy()[0].drain()
        assert ((await answer).summary, len(script.decodes)) == (expected(), 2)


@pytest.mark.parametrize(("drain_timeout", "error"), [(60, None), (0.1, "shutting_down")])
async def test_a_draining_router_finishes_its_streams_or_says_why_not(drain_timeout, error):
    async with deploy() as d:
        config = RouterConfig([d.model_config()], port=free_port(), drain_timeout=drain_timeout)
        d.write(turn(), pause=0.01)
        async with running_router(config):
            answer = asyncio.create_task(
                d.chat(url=f"http://127.0.0.1:{config.port}", tools=TOOLS, stream=True)
            )
            await until(d.busy)
        reply = await answer
        assert reply.error["code"] == error if error else reply.summary == expected()


def small_window(info):
    connection = socket.socket(*info[:3])
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    return connection


@pytest.fixture
async def slow_client():
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(socket_factory=small_window)) as session:
        yield session


async def test_a_slow_reader_holds_up_no_one_and_loses_nothing(slow_client):
    async with deploy() as d:
        d.write(" word" * 30_000 + END, step_tokens=50)
        other_client, d.http = d.http, slow_client
        async with d.post(stream=True, logprobs=True) as stalled:
            await until(lambda: not d.busy())
            d.http = other_client
            d.write(turn())
            assert (await d.chat(tools=TOOLS, stream=True)).summary == expected()
            assert d.router.admission.open_requests == 1
            reply = Reply(200, stalled.headers, await stalled.read())
        assert reply.summary == ("", (" word" * 30_000).strip(), [], ["stop"])


async def test_a_reader_that_stays_stalled_is_cancelled(slow_client):
    async def then_think_for_ever(engine, position):
        if position >= 40_000:
            await for_ever(engine, position)

    async with deploy(limits=Limits(reader_timeout=0.3)) as d:
        d.write(" word" * 50_000, step_tokens=50, before_step=then_think_for_ever)
        d.http = slow_client
        async with d.post(stream=True, logprobs=True):
            await until(lambda: idle(d))


async def test_a_long_whole_answer_is_open_until_it_is_read_or_its_reader_stalls(slow_client):
    async with deploy(limits=Limits(reader_timeout=2)) as d:
        d.write(" word" * 10_000 + END, step_tokens=1000)
        d.http = slow_client
        async with d.post(logprobs=True, top_logprobs=12) as stalled:
            assert d.router.admission.open_requests == 1
            await until(lambda: idle(d))
            with pytest.raises(aiohttp.ClientError):
                await stalled.read()
        assert (await d.chat()).summary == ("", (" word" * 10_000).strip(), [], ["stop"])


async def test_a_body_that_never_ends_gives_up_its_place():
    async with deploy(limits=Limits(reader_timeout=0.2)) as d:
        reader, writer = await asyncio.open_connection(*d.url.removeprefix("http://").split(":"))
        writer.write(b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{")
        assert b" 408 " in await asyncio.wait_for(reader.readline(), 20)
        assert idle(d)
        writer.close()


async def prepared(d, request):
    pipeline, progress = d.router.pipeline, Progress(request.caller)
    progress.models = d.router.models
    return pipeline.place(await pipeline.prepare(progress, b"", lambda _: (request, None)), progress)


class SlowSink(Collector):
    congested = True


async def test_a_catch_up_ends_in_the_turn_in_which_it_has_caught_up():
    """Or tokens that come next start a second one, and the two cancel each other's waits."""
    async with deploy() as d:
        plan = (await prepared(d, Request(Caller("chat"), "", RawPrompt("Hello")))).plan
        transcript, tasks = Transcript(0, plan, SlowSink(1)), set()
        intake = Intake(plan, transcript, ThoughtCloser(plan, transcript), 9)
        for _ in range(5):
            before = asyncio.all_tasks()
            intake.take(d.encode(" word"))
            tasks |= asyncio.all_tasks() - before
            assert sum(not task.done() for task in tasks) == 1
            await asyncio.sleep(0)


async def test_a_choice_whose_wait_is_cancelled_ends_in_an_error():
    class Broken(SlowSink):
        async def drained(self):
            raise asyncio.CancelledError

    async with deploy() as d:
        d.write(turn())
        generation = await prepared(d, Request(Caller("chat"), "", RawPrompt("Hello")))
        with pytest.raises(ApiError):
            await generation.run(Broken(1))


async def test_tokens_wait_for_a_slow_reader_under_a_thinking_budget_too():
    room = asyncio.Event()

    class Stalled(SlowSink):
        async def drained(self):
            await room.wait()

    async with deploy() as d:
        script, sink, whole = d.write(turn()), Stalled(1), Collector(1)

        async def answer(sink):
            body = ChatBody(messages=HELLO, thinking_token_budget=10)
            await (await prepared(d, body.request(Caller("chat")))).run(sink)

        slow = asyncio.create_task(answer(sink))
        await until(lambda: script.decodes and idle(d))
        assert not sink.events(0)
        room.set()
        await asyncio.gather(slow, answer(whole))
        assert sink.message(0) == whole.message(0) and len(script.decodes) == 4


async def test_a_router_process_finishes_its_stream_and_exits_on_sigterm():
    async with deploy(prefill=0, decode=0) as d:
        shim, port = d.add_shim("plain"), free_port()
        flags = [f"--model={model_folder('qwen3')}", f"--served-model-name={MODEL}", f"--port={port}"]
        d.write(turn(), pause=0.005)
        with Processes() as processes:
            router, url = (
                processes.start("router", *flags, f"--worker={shim.address}"),
                f"http://127.0.0.1:{port}",
            )
            await asyncio.to_thread(processes.wait_until_ready, url)
            async with d.post(url, tools=TOOLS, stream=True) as response:
                router.terminate()
                assert Reply(200, response.headers, await response.read()).summary == expected()
            assert await asyncio.to_thread(router.wait, 60) == 0
            assert "Traceback" not in router.output()

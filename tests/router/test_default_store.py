"""The default store, with routers as real processes."""

import asyncio
import contextlib
import os
from pathlib import Path

import openai
import pytest

from support.agent_apis import last_prompt
from support.deployment import MODEL, deploy, model_folder
from support.processes import Processes, free_port, thinkrelay
from support.turns import END


@pytest.fixture
async def d():
    async with deploy() as deployment:
        deployment.write(f"Hi{END}")
        yield deployment


@pytest.fixture
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return tmp_path


def router_flags(d, port):
    workers = ["--prefill", d.pool("prefill")[0].address, "--decode", d.pool("decode")[0].address]
    return ["--model", model_folder("qwen3"), "--served-model-name", MODEL, "--port", port, *workers]


@contextlib.asynccontextmanager
async def router(d, prefix=()):
    """Gives the process and its client, and ends it with SIGKILL."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    with Processes() as processes:
        process = processes.start("router", *router_flags(d, port), prefix=prefix)
        await asyncio.to_thread(processes.wait_until_ready, url)
        async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
            yield process, client.responses


async def say(responses, text, after=None, stream=False, on_arrival=lambda: None):
    answer = await responses.create(model=MODEL, input=text, previous_response_id=after, stream=stream)
    if not stream:
        on_arrival()
        return answer
    async with answer:
        async for event in answer:
            if event.type == "response.completed":
                on_arrival()
                return event.response
    pytest.fail("the stream did not complete")


async def test_routers_share_a_private_file_and_a_response_outlives_a_kill(d, state):
    async with router(d) as (one, first), router(d) as (two, second):
        whole = await say(first, "Apples", on_arrival=one.kill)
        streamed = await say(second, "Pears", whole.id, stream=True, on_arrival=two.kill)
    async with router(d) as (three, third):
        for response in (whole, streamed):
            assert (await third.retrieve(response.id)).to_dict() == response.to_dict()
        await say(third, "Plums", streamed.id)
    assert all(fruit in last_prompt(d) for fruit in ("Apples", "Pears", "Plums"))
    assert {path.stat().st_mode & 0o777 for path in state.rglob("*")} == {0o700, 0o600}
    assert whole.id[-24:] not in one.output() + two.output() + three.output()


async def test_a_full_disk_fails_no_answer(d, state):
    mount = f'mount -t tmpfs -o size=1m none "{state}" && exec "$@"'
    prefix = ["unshare", "--mount", "--map-root-user", "sh", "-c", mount, "-"]
    with Processes() as processes:
        if processes.spawn([*prefix, "true"]).wait():
            pytest.skip("a small disk needs a mount namespace")
    async with router(d, prefix) as (process, responses):
        kept = await say(responses, "Apples")
        filler = Path(f"/proc/{process.pid}/root{state}/filler")
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(2**20))
        for after in (None, kept.id):
            for stream in (False, True):
                answer = await say(responses, "Pears", after, stream)
                assert (answer.output_text, answer.store) == ("Hi", False)
        assert "Apples" in last_prompt(d)
        filler.unlink()
        assert (await say(responses, "Plums", kept.id)).store is True
        assert process.output().count("the response store fails") == 1


async def test_a_folder_that_cannot_be_written_stops_the_router_and_names_the_flag(d):
    flags, variables = router_flags(d, free_port()), os.environ | {"XDG_STATE_HOME": os.devnull}
    result = await asyncio.to_thread(thinkrelay, "router", *flags, env=variables)
    assert result.returncode and "--response-store" in result.stderr and "Traceback" not in result.stderr

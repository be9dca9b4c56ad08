"""The manual's snippets work as they are written.

Those of the APIs, gRPC, lost calls, rollouts, format tables and the chart are run by those parts' own tests.
"""

import asyncio
import json
import re
import sys

import aiohttp
import pytest
from tokenizers import Tokenizer

from support.agent_apis import called
from support.deployment import HELLO, deploy, model_folder
from support.manual import PAGES, README, blocks, commands
from support.processes import Processes, free_port
from support.settings import settings
from support.stand_ins.fleet import Bench
from support.tools import run, tool
from support.turns import END
from thinkrelay.cli.tenants import read_tenants
from thinkrelay.parsers import Tool, collect

THOUGHT = "<think>\nHm.\n</think>\n\n"
DEFAULT_PORTS = {"prefill": "8101", "decode": "8102", "worker": "8103", "router": "8000"}


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)
def test_every_command_is_accepted_and_needs_no_other_terminal(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("captures", "cases", "turns"):
        (tmp_path / folder).mkdir()
    for arguments in commands(page):
        with settings(*arguments):
            pass
    assert not re.search(r"\$\{?[A-Z]", "".join(blocks(page, "sh")))


async def test_the_first_request_and_the_tool_loop():
    async def choose(engine, position):
        prompt = d.model.decode(script.prefills[-1].prompt)
        asks = "get_weather" in prompt and "3 degrees and sunny in Oslo" not in prompt
        script.outputs = [d.encode(THOUGHT + (called("get_weather", city="Oslo") if asks else "Cold.") + END)]

    tool("curl")
    [loop], (_, request) = blocks(README, "python"), blocks("docs/install.md", "sh", "First request")
    async with deploy() as d:
        script = d.write("", before_prefill=choose)
        assert await run(sys.executable, "-c", loop.replace("http://127.0.0.1:8000", d.url)) == "Cold.\n"
        assert len(script.prefills) == 2
        answer = await run("sh", "-c", request.replace("http://127.0.0.1:8000", d.url))
    assert json.loads(answer)["choices"][0]["message"]["content"] == "Cold."


@pytest.mark.parametrize(
    ("page", "section", "kind", "field"),
    [
        ("docs/from-vllm.md", "The commands", "vllm-http", "reasoning"),
        ("docs/engines.md", "vLLM", "vllm-http", "reasoning_content"),
        ("docs/engines.md", "SGLang", "sglang-http-incremental", "reasoning_content"),
    ],
)
async def test_an_engines_commands_serve_its_stand_in(page, section, kind, field):
    """Only the model's folder and the ports differ from the page."""
    ports = {usual: str(free_port()) for usual in DEFAULT_PORTS.values()}
    servers = [arguments for arguments in commands(page, section) if arguments[0] in DEFAULT_PORTS]
    async with Bench(kind) as bench, aiohttp.ClientSession() as http:
        bench.stage.write(f"{THOUGHT}Hello.{END}")
        with Processes() as processes:
            for command, *flags in servers:
                if command != "router":
                    engine = await bench.engine(command.replace("worker", "plain"))
                    flags[flags.index("--engine-url") + 1] = engine.url
                flags[flags.index("--model") + 1] = str(bench.stage.folder)
                flags = [re.sub(r"(?<=:)810\d$", lambda port: ports[port[0]], flag) for flag in flags]
                processes.start(command, *flags, "--port", ports[DEFAULT_PORTS[command]])
            url = f"http://127.0.0.1:{ports['8000']}"
            await asyncio.to_thread(processes.wait_until_ready, url)
            async with http.post(f"{url}/v1/chat/completions", json={"messages": HELLO}) as reply:
                message = (await reply.json())["choices"][0]["message"]
    assert (message[field], message["content"]) == ("Hm.", "Hello.")


def test_the_file_of_tenants_is_read(tmp_path):
    [example] = blocks("docs/configuration.md", "toml", "Tenants")
    (file := tmp_path / "tenants.toml").write_text(example)
    assert [tenant.name for tenant in read_tenants(file, (), None)] == ["search"]


def test_the_parser_reads_a_stream():
    tokenizer = Tokenizer.from_file(str(model_folder("qwen3") / "tokenizer.json"))
    ids = tokenizer.encode(THOUGHT + called("get_tide", days=2) + END, add_special_tokens=False).ids
    events = []
    given = {"tokenizer": tokenizer, "end_ids": ids[-1:], "tail": "<|im_start|>assistant\n"}
    given |= {"steps": [[id] for id in ids], "send": events.extend, "tide": Tool("get_tide")}
    exec(blocks("docs/internals.md", "python")[1], given)
    answer = collect(events)
    assert (answer.reasoning, answer.calls[0].arguments) == ("Hm.", '{"days": 2}')

"""The commands of docs/lost-calls.md run, and print what the page shows."""

import asyncio
import json
import re
import shlex
import subprocess
from pathlib import Path

from support.captures import run
from support.deployment import deploy, model_folder, until
from support.processes import Processes, free_port
from support.syntaxes import qwen_xml
from support.turns import END

PAGE = Path(__file__).parents[2] / "docs" / "lost-calls.md"


def execute(code):
    if not code.startswith("thinkrelay"):
        return subprocess.check_output(code, shell=True, text=True)
    results = [run(*shlex.split(line)[1:]) for line in code.splitlines()]
    assert all(result.exit_code < 2 for result in results), results[-1].output
    return results[-1].stdout


async def test_the_page_leads_from_a_stopped_agent_to_a_regression_case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    port = free_port()
    page = PAGE.read_text().replace(":8000", f":{port}")
    (_, serve), *blocks = re.findall(r"```(sh|text)\n(.*?)```", page, re.DOTALL)
    async with deploy(prefill=0, decode=0) as live:
        live.write(
            f"<think>\nI need the tide.\n</think>\n\n{qwen_xml('get_tide', {'port': 'Brest'}, 0)}{END}"
        )
        # `serve` passes these flags to its router. Here the router has a scripted engine in place of weights.
        flags = shlex.split(serve.replace("--model", "--served-model-name"))[2:]
        flags += [
            "--model",
            model_folder("qwen3"),
            "--worker",
            live.add_shim("plain").address,
            "--port",
            port,
        ]
        with Processes() as processes:
            router = processes.start("router", *flags)
            await asyncio.to_thread(processes.wait_until_ready, f"http://127.0.0.1:{port}")
            printed = ""
            for language, code in blocks:
                if language == "text":
                    assert " ".join(code.split()) in " ".join(printed.split())
                    continue
                printed = await asyncio.to_thread(execute, code)
                await until(lambda: list(tmp_path.glob("captures/*.json")))
            (line,) = [line for line in router.output().splitlines() if "agent-7" in line]
    assert json.loads(line)["suspicious"] == "call_as_text"
    (case,) = (file.read_text() for file in tmp_path.glob("cases/*.json"))
    assert json.loads(case)["returned"]["calls"][0]["name"] == "get_tide" and "high tide" not in case

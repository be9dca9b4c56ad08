"""Codex, Claude Code and the Vercel AI SDK, set up as the docs say. Only `make test-agents` runs this."""

import asyncio
import io
import json
import os
import socket
from pathlib import Path

import pytest
from PIL import Image

from support.agent_apis import called
from support.deployment import MODEL, deploy
from support.manual import blocks
from support.rollouts import export, masked
from support.seeing import PAD, SEEING, picture
from support.turns import END

THOUGHT = "<think>\nI should look first.\n</think>\n\n"
ANSWER = f"<think>\nIt worked.\n</think>\n\nAll done.{END}"
CODEX_OFFLINE = """
[analytics]
enabled = false
[feedback]
enabled = false
[otel]
exporter = "none"
metrics_exporter = "none"
trace_exporter = "none"
[features]
plugins = false
apps = false
"""
CLAUDE_OFFLINE = ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER"]


@pytest.fixture(autouse=True)
def alone():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this with `make test-agents`"


def documented(d, language):
    (setup,) = blocks("docs/agents-and-training.md", language, "Coding agents")
    return setup.replace("http://localhost:8000", d.url).replace("my-model", MODEL)


def take_turns(d, *turns):
    """The prompts that the engine gets. It writes the next turn for each, and then the last again."""
    prompts = []

    async def choose(engine, position):
        prompts.append(d.model.decode(script.prefills[-1].prompt))
        script.outputs = [d.encode(turns[min(len(prompts), len(turns)) - 1])]

    script = d.write("", before_prefill=choose)
    return prompts


async def run(home, environment, program, *arguments):
    (home / "work").mkdir(exist_ok=True)
    path = f"{os.environ['AGENTS']}/node_modules/.bin:{os.environ['PATH']}"
    process = await asyncio.create_subprocess_exec(
        program,
        *arguments,
        cwd=home / "work",
        env={"PATH": path, "HOME": str(home), **environment},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    try:
        return (await asyncio.wait_for(process.communicate(), 120))[0].decode()
    finally:
        if process.returncode is None:
            process.terminate()


async def codex(d, home, settings=""):
    setup = f"check_for_update_on_startup = false\n{settings}{documented(d, 'toml')}"
    (home / "config.toml").write_text(setup + CODEX_OFFLINE)
    flags = ["--skip-git-repo-check", "--sandbox", "workspace-write"]
    return await run(home, {"CODEX_HOME": str(home)}, "codex", "exec", *flags, "Look around.")


async def claude(d, home):
    environment = dict(line.split("=") for line in documented(d, "dotenv").splitlines())
    environment |= dict.fromkeys(CLAUDE_OFFLINE, "1")
    return await run(home, environment, "claude", "--print", "Look around.")


async def vercel(d, home, call="streamText"):
    script, environment = Path(__file__).with_name("vercel_agent.mjs"), {"AGENTS": os.environ["AGENTS"]}
    return await run(home, environment, "node", script, call, f"{d.url}/v1", MODEL)


async def test_codex_completes_a_tool_loop_and_sends_the_thought_back(d, tmp_path):
    first = THOUGHT + called("exec_command", cmd="echo $((6 * 7))up") + END
    second = THOUGHT + called("goals__get_goal") + END
    prompts = take_turns(d, first, second, ANSWER)
    output = await codex(d, tmp_path)
    assert "All done." in output and len(prompts) == 3, output
    assert prompts[1].startswith(prompts[0] + first) and "42up" in prompts[1]
    assert prompts[2].startswith(prompts[1] + second) and '"goal"' in prompts[2].removeprefix(prompts[1])


async def test_codex_applies_a_patch_through_its_custom_tool(d, tmp_path):
    model = {
        "slug": MODEL,
        "display_name": MODEL,
        "base_instructions": "You edit files.",
        "apply_patch_tool_type": "freeform",
        "shell_type": "shell_command",
        "visibility": "list",
        "priority": 0,
        "supported_in_api": True,
        "support_verbosity": False,
        "supported_reasoning_levels": [],
        "experimental_supported_tools": [],
        "truncation_policy": {"mode": "bytes", "limit": 10000},
    }
    (tmp_path / "models.json").write_text(json.dumps({"models": [model]}))
    patch = '*** Begin Patch\n*** Add File: a.txt\n+say "hi\\n"\n*** End Patch\n'
    first = THOUGHT + called("apply_patch", input=patch) + END
    prompts = take_turns(d, first, ANSWER)
    output = await codex(d, tmp_path, f'model_catalog_json = "{tmp_path}/models.json"\n')
    assert "All done." in output, output
    assert (tmp_path / "work" / "a.txt").read_text() == 'say "hi\\n"\n'
    assert prompts[1].startswith(prompts[0] + first)


async def test_claude_code_completes_a_tool_loop_and_sends_the_thought_back(d, tmp_path):
    first = THOUGHT + called("Bash", command="echo forty-two") + END
    prompts = take_turns(d, first, ANSWER)
    output = await claude(d, tmp_path)
    assert "All done." in output and len(prompts) == 2, output
    assert prompts[1].startswith(prompts[0] + first) and "<tool_response>\nforty-two" in prompts[1]
    assert "x-anthropic-billing-header" not in prompts[0]


@pytest.mark.parametrize(
    ("agent", "tool", "argument"), [(codex, "exec_command", "cmd"), (claude, "Bash", "command")]
)
async def test_a_run_is_one_unbroken_sample(tmp_path, agent, tool, argument):
    """No template would write these turns so: they have odd spaces, two calls and a thought left open."""
    one, two, three = (called(tool, **{argument: f"echo {word}"}) for word in ("one", "two", "three"))
    turns = [
        THOUGHT + one.replace('": ', '":') + END,
        f"<think>Both.</think>Two at once. \n\n{two}\n{three}{END}",
        f"<think>\nOnce more.\n{one}{END}",
        ANSWER,
    ]
    async with deploy(rollouts=tmp_path / "turns") as d:
        take_turns(d, *turns)
        output = await agent(d, tmp_path)
    assert "All done." in output, output
    [sample] = await export(tmp_path / "turns")
    assert (sample["status"], sample["origin"]) == ("whole", "start") and sample["session"]
    assert sample["input_ids"] == [*d.script.decodes[-1].prompt, *d.encode(ANSWER)]
    assert masked(sample) == [token for turn in turns for token in d.encode(turn)]


@pytest.mark.parametrize("call", ["generateText", "streamText"])
async def test_the_vercel_sdk_completes_a_tool_loop_by_referring_to_stored_items(d, tmp_path, call):
    first = THOUGHT + "Noting.\n" + called("note", text="one") + END
    second = THOUGHT + called("note", text="two") + END
    prompts = take_turns(d, first, second, ANSWER)
    output = await vercel(d, tmp_path, call)
    assert "All done." in output and "item_reference" in output and len(prompts) == 3, output
    assert prompts[1].startswith(prompts[0] + first) and "saved one" in prompts[1]
    assert prompts[2].startswith(prompts[1] + second) and "saved two" in prompts[2]


@pytest.mark.parametrize("sees", [True, False], ids=["seeing", "blind"])
@pytest.mark.parametrize(
    ("agent", "tool", "argument"),
    [(codex, "view_image", "path"), (claude, "Read", "file_path"), (vercel, "screenshot", "path")],
)
async def test_a_screenshot_from_a_tool_reaches_the_engine_or_becomes_a_note(
    tmp_path, agent, tool, argument, sees
):
    (file := tmp_path / "work" / "screen.png").parent.mkdir()
    file.write_bytes(picture("red", size=(640, 400)))
    parameter = f"<parameter={argument}>\n{file}\n</parameter>"
    call = f"<tool_call>\n<function={tool}>\n{parameter}\n</function>\n</tool_call>"
    async with deploy(SEEING, engine=None if sees else {"features": []}) as d:
        prompts = take_turns(d, *(f"Hm.\n</think>\n\n{text}{END}" for text in (call, call, "All done.")))
        output = await agent(d, tmp_path)
    assert "All done." in output and len(prompts) == 3, output
    assert [prompt.count(PAD if sees else "[image left out") for prompt in prompts] == [0, 1, 2]
    shown = [Image.open(io.BytesIO(image.data)).convert("RGB") for image in d.script.prefills[-1].images]
    assert [image.getpixel((0, 0)) for image in shown] == [(255, 0, 0)] * (2 if sees else 0)


@pytest.mark.parametrize(("agent", "own_words"), [(codex, "ran out of room"), (claude, "Prompt is too long")])
async def test_an_overflow_is_recognised(tmp_path, agent, own_words):
    async with deploy(engine={"context_length": 500}) as d:
        assert own_words in await agent(d, tmp_path)

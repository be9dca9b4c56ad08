"""`thinkrelay check --engine-url` before real vLLM and a trained model. `make test-vllm` runs this."""

import asyncio

import aiohttp
import pytest
from click.testing import CliRunner

from support.real_engines.fleet import Fleet
from support.real_engines.granite import granite_folder
from support.real_engines.vllm import Vllm
from thinkrelay.cli.main import thinkrelay
from thinkrelay.parsers import load_format

pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(scope="module")
def folder():
    return granite_folder()


@pytest.fixture(scope="module")
async def url(folder):
    async with Fleet(Vllm("http"), folder) as fleet:
        fleet.add_engine("decode")
        [engine] = fleet.processes.started
        while not await is_healthy(fleet.http, fleet.engines["decode"]):
            assert engine.poll() is None, engine.output()
            await asyncio.sleep(1)
        yield fleet.engines["decode"]


async def is_healthy(http, url):
    try:
        async with http.get(f"{url}/health") as response:
            return response.ok
    except aiohttp.ClientConnectionError:
        return False


async def check(*arguments):
    run = await asyncio.to_thread(CliRunner().invoke, thinkrelay, ["check", *map(str, arguments)])
    return run.exit_code, [" ".join(line.split()) for line in run.output.splitlines()]


def with_other_history(folder):
    """The template, with other markers around past calls. Its instructions are as they were."""
    source = (folder / "chat_template.jinja").read_text()
    changed = source.replace("{{- '<tool_call>", "{{- '<summon>").replace("</tool_call>' }}", "</summon>' }}")
    assert changed.count("summon>") == 2
    return changed


async def test_the_model_confirms_its_format(folder, url):
    status, lines = await check(folder, "--engine-url", url)
    assert (status, lines[0], lines[-1]) == (0, "Format qwen3", "OK")
    assert "calls <tool_call> the model wrote it" in lines
    assert any(line.startswith("two calls yes no 2") for line in lines)


async def test_the_model_follows_its_instructions_against_the_history(folder, url, tmp_path):
    (template := tmp_path / "changed.jinja").write_text(with_other_history(folder))
    status, lines = await check(folder, "--chat-template", template, "--engine-url", url)
    assert (status, lines[-1]) == (0, "OK") and "calls <tool_call> the model wrote it" in lines


async def test_a_table_taken_from_the_history_is_mended_by_what_the_model_writes(folder, url, tmp_path):
    changed, wrong, saved = with_other_history(folder), tmp_path / "wrong.toml", tmp_path / "found.toml"
    (template := tmp_path / "changed.jinja").write_text(changed.replace("tool_call>", "summon>"))
    await check(folder, "--chat-template", template, "--write", wrong)
    assert load_format(wrong).calls.open == ("<summon>\n",)

    template.write_text(changed)
    flags = (folder, "--chat-template", template, "--engine-url", url)
    status, lines = await check(*flags, "--format", wrong, "--write", saved)
    assert status == 1 and {r'- "<summon>\n",', r'+ "<tool_call>\n",'} <= set(lines), "\n".join(lines)
    assert load_format(saved).calls.open == ("<tool_call>\n",)
    status, lines = await check(*flags, "--format", saved)
    assert status == 0 and "calls <tool_call> the model wrote it" in lines, "\n".join(lines)

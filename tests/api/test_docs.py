"""The examples in docs/apis.md run, and print what the page shows."""

import asyncio
import io
import re
import subprocess
from functools import partial
from pathlib import Path

import pytest

from support.agent_apis import called
from support.deployment import MODEL
from support.turns import END

DOCS = Path(__file__).parents[2] / "docs"
EXAMPLE = re.compile(r"```(python|sh)\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)


def reply_to(prompt):
    """Stands in for the model that the examples talk to."""
    if not prompt.startswith("<|im_start|>"):
        return f" Paris. It lies on the Seine.{END}"
    if "Sunny, 21" in prompt:
        return f"<think>\nI have it.\n</think>\n\nIt is sunny in Oslo.{END}"
    if "get_weather" in prompt:
        return f"<think>\nI need the weather.\n</think>\n\n{called('get_weather', city='Oslo')}{END}"
    return f"<think>\nSix sevens.\n</think>\n\n42{END}"


@pytest.mark.filterwarnings("ignore:deprecated")  # says the SDK of Completions
async def test_examples(d):
    async def choose(engine, position):
        script.outputs = [d.encode(reply_to(d.model.decode(script.prefills[-1].prompt)))]

    script, names = d.write("", before_prefill=choose), {}
    text = (DOCS / "apis.md").read_text().replace("http://localhost:8000", d.url).replace("my-model", MODEL)
    examples = EXAMPLE.findall(text)
    assert examples
    for language, code, shown in examples:
        if language == "sh":
            printed = await asyncio.to_thread(subprocess.check_output, code, shell=True, text=True)
        else:
            output = io.StringIO()
            names["print"] = partial(print, file=output)
            await asyncio.to_thread(exec, code, names)
            printed = output.getvalue()
        assert printed.strip() == shown.strip(), code
    names["client"].close()

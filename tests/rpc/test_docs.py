"""The examples in docs/grpc.md, run as they are written."""

import json
import os
import re
import sys

import pytest

from support.tools import GO, ROOT, require_go, run, tool
from support.turns import END

THOUGHT = "<think>\nI must look.\n</think>\n\n"
CALL = f'{THOUGHT}<tool_call>\n{{"name": "get_weather", "arguments": {{"city": "Oslo"}}}}\n</tool_call>{END}'
ANSWER = f"{THOUGHT}It rains.{END}"


def examples(language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs/grpc.md").read_text(), re.M | re.S)


@pytest.fixture
def at_the_router(d):
    """The model calls the tool if it has one and no result yet, and otherwise answers."""

    async def choose(engine, position):
        prompt = d.model.decode(script.prefills[-1].prompt)
        script.outputs = [d.encode(CALL if "get_weather" in prompt and "Rain in" not in prompt else ANSWER)]

    script = d.write("", before_prefill=choose)
    return lambda example: example.replace("localhost:9000", d.grpc_address)


@pytest.mark.parametrize("example", examples("python"), ids=lambda _: "")
async def test_python(d, at_the_router, example):
    engine = f"def generate(*_): return [[id] for id in {d.encode(ANSWER)}]\n"
    assert "It rains.\n" in await run(sys.executable, "-c", engine + at_the_router(example))


async def test_go(at_the_router, tmp_path):
    require_go()
    (example,) = examples("go")
    (tmp_path / "main.go").write_text(at_the_router(example))
    assert await run(GO, "run", tmp_path / "main.go") == "It rains.\n"


async def test_grpcurl_lists_the_services_and_holds_a_chat_by_reflection(at_the_router):
    path = os.pathsep.join([os.path.dirname(tool("grpcurl")), os.environ["PATH"]])
    (example,) = examples("sh")
    output = await run("bash", "-ec", at_the_router(example), env=os.environ | {"PATH": path})

    services, _, replies = output.partition("{")
    assert {"thinkrelay.v1.ChatService", "thinkrelay.v1.ParserService"} <= set(services.split())
    health, *responses = json.loads("[{" + replies.replace("}\n{", "},{") + "]")
    assert health == {"status": "SERVING"}
    events = [event for response in responses for event in response.get("events", ())]
    assert "".join(event.get("reasoning", "") for event in events) == "I must look."
    assert '"get_weather"' in json.dumps(events)
    assert events[-1] == {"finish": {"reason": "FINISH_REASON_TOOL_CALLS"}}

"""`thinkrelay serve` with no --model does an agent's work. `make test-model` runs this."""

import json

import pytest
from openai import OpenAI

from support.processes import Processes, free_port

pytestmark = pytest.mark.timeout(900)

MODEL = "ibm-granite/granite-4.0-350m"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = {"name": "get_weather", "description": "Get the current weather in a city.", "parameters": CITY}


@pytest.fixture(scope="module")
def client():
    url = f"http://127.0.0.1:{(port := free_port())}"
    with Processes() as processes, OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        processes.start("serve", "--port", port)
        processes.wait_until_ready(url, 600)
        yield client


@pytest.mark.parametrize(("city", "degrees"), [("Lisbon", 19), ("Oslo", 3)])
def test_it_calls_a_tool_unforced_and_answers_from_the_result(client, city, degrees):
    messages = [{"role": "user", "content": f"What is the weather in {city}?"}]

    def ask():
        tools = [{"type": "function", "function": TOOL}]
        answer = client.chat.completions.create(model=MODEL, messages=messages, tools=tools, temperature=0)
        messages.append(answer.choices[0].message)
        return messages[-1]

    [call] = ask().tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("get_weather", {"city": city})
    messages.append({"role": "tool", "tool_call_id": call.id, "content": f"{degrees} degrees and sunny"})
    assert str(degrees) in ask().content

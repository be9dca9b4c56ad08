"""`thinkrelay demo`: one request's way through a deployment, seen from the public HTTP API."""

import contextlib
import http.client
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from thinkrelay.cli.help import Utility
from thinkrelay.cli.options import model_options, option
from thinkrelay.cli.serve import ENGINE_FLAGS

if TYPE_CHECKING:
    from thinkrelay.cli.serve_fleet import LocalFleet

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL_MODEL_TEMPLATE = Path(__file__).with_name("demo.jinja")  # This gives it a thought and calls.
QUESTION = "I am flying to Lisbon tomorrow. Should I pack an umbrella?"
TOOL = {
    "name": "get_weather",
    "description": "Get the weather forecast for a city.",
    "parameters": {
        "type": "object",
        "properties": {
            "city": {"type": "string", "maxLength": 30},
            "unit": {"enum": ["celsius", "fahrenheit"]},
        },
        "required": ["city", "unit"],
        "additionalProperties": False,
    },
}
# The small model was never trained to think, but it can imitate one earlier turn.
EARLIER_TURN: list[dict[str, Any]] = [
    {"role": "user", "content": "I am going to Oslo tomorrow. Do I need a coat?"},
    {
        "role": "assistant",
        "reasoning_content": "The user is going to Oslo and wants to know if they need a coat. "
        "That depends on the weather, so I should get the forecast for Oslo.",
        "tool_calls": [
            {
                "id": "call_1",
                "type": "function",
                "function": {"name": "get_weather", "arguments": '{"city": "Oslo", "unit": "celsius"}'},
            }
        ],
    },
    {"role": "tool", "tool_call_id": "call_1", "content": "2 degrees, snow"},
    {"role": "assistant", "content": "Yes, it will be 2 degrees with snow."},
]
# Without a system message, some templates add a long one that asks for long thoughts.
SYSTEM_TURN = [{"role": "system", "content": "You are a helpful assistant. Keep your thinking short."}]
_SMALL_BUDGET, _BUDGET = 32, 512
_CALL_TOKENS = 128


@click.command(cls=Utility)
@model_options(f"A Hugging Face Hub name or a folder.  [default: {SMALL_MODEL}, with our template]")
@option("--question", default=QUESTION, help="What to ask. The model has to answer by calling get_weather.")
@option(
    "--thinking-budget",
    type=click.IntRange(0),
    metavar="TOKENS",
    help=f"Tokens after which the thought is closed.  [default: {_SMALL_BUDGET}, or {_BUDGET} with --model]",
)
def demo(model: str | None, question: str, thinking_budget: int | None, **engine: str) -> None:
    """Start a deployment, show one request's way through it, and exit."""
    from rich.live import Live

    from thinkrelay.cli.demo_screen import Screen
    from thinkrelay.cli.serve_fleet import free_ports, local_fleet

    name = model or SMALL_MODEL
    if thinking_budget is None:
        thinking_budget = _BUDGET if model else _SMALL_BUDGET
    request = {
        "model": name,
        "messages": [*(SYSTEM_TURN if model else EARLIER_TURN), {"role": "user", "content": question}],
        "tools": [{"type": "function", "function": TOOL}],
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "thinking_token_budget": thinking_budget,
        "max_tokens": thinking_budget + _CALL_TOKENS,
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
        "explain": True,
    }
    screen = Screen(question, thinking_budget, name, example=[] if model else EARLIER_TURN)
    [port] = free_ports(1)
    template = [] if model else [f"--chat-template={SMALL_MODEL_TEMPLATE}"]
    router_flags = [*template, "--response-store=off"]
    deployment = local_fleet(name, "127.0.0.1", port, router_flags, (), False, **engine)
    with deployment as fleet, Live(screen, refresh_per_second=10):
        try:
            for chunk in _ask(fleet, request):
                screen.take(chunk)
        except (OSError, http.client.HTTPException) as error:
            fleet.check()
            raise click.ClickException(f"the router stopped answering: {error}") from None
    click.echo()


demo.params += ENGINE_FLAGS


def _ask(fleet: "LocalFleet", request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    with contextlib.closing(fleet.connect()) as connection:
        connection.request(
            "POST", "/v1/chat/completions", json.dumps(request), {"Content-Type": "application/json"}
        )
        response = connection.getresponse()
        events = (line.removeprefix(b"data: ") for line in response if line.startswith(b"data: {"))
        for chunk in map(json.loads, events if response.status == 200 else [response.read()]):
            if "error" in chunk:
                fleet.check()
                raise click.ClickException(chunk["error"]["message"])
            yield chunk

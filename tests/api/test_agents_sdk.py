"""The OpenAI Agents SDK runs a tool loop over Responses."""

from support.agent_apis import last_prompt
from support.deployment import MODEL
from support.turns import END, NOTE, turn


async def test_a_tool_loop_ends_and_the_second_prompt_holds_the_first_thought(d, gpt, stream, monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    import agents  # slow, so not while tests are collected

    agents.set_trace_processors([])
    noted = []

    @agents.function_tool
    async def note(text: str) -> str:
        """Keep a note."""
        noted.append(text)
        d.write(f"<think>\nKept.\n</think>\n\nAll done.{END}")
        return "saved"

    d.write(turn())
    agent = agents.Agent(
        name="clerk",
        instructions="Keep notes.",
        tools=[note],
        model=agents.OpenAIResponsesModel(MODEL, gpt),
        model_settings=agents.ModelSettings(store=False),
    )
    config = agents.RunConfig(tracing_disabled=True)
    if stream:
        run = agents.Runner.run_streamed(agent, "Note this.", run_config=config)
        async for _ in run.stream_events():
            pass
    else:
        run = await agents.Runner.run(agent, "Note this.", run_config=config)
    assert (noted, run.final_output) == ([NOTE], "All done.")
    assert f"{turn()}\n<|im_start|>user\n<tool_response>\nsaved" in last_prompt(d)

"""`thinkrelay serve` and `thinkrelay demo`, as a user runs them."""

import contextlib
import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time

import openai
import psutil
import pytest
from embedded import tiny
from rich.console import Console

from support.models import TEMPLATES
from support.processes import COMMAND, Processes, free_port, thinkrelay
from thinkrelay.cli.demo import SMALL_MODEL, SMALL_MODEL_TEMPLATE
from thinkrelay.cli.demo_screen import Screen


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)


def alive(processes):
    def lives(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return list(filter(lives, processes))


@pytest.fixture(scope="module")
def qwen3(tmp_path_factory):
    """Qwen3's architecture, markers and real template, with random weights."""
    folder = tmp_path_factory.mktemp("qwen3")
    tiny.build(folder)
    (folder / "chat_template.jinja").write_text((TEMPLATES / "qwen3.jinja").read_text())
    return folder


@contextlib.contextmanager
def serving(model, *flags, **settings):
    """Yields once the three children exist, and checks afterwards that nothing is left."""
    port = free_port()
    command = [*COMMAND, "serve", f"--model={model}", f"--port={port}", *flags]
    with psutil.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **settings
    ) as parent:
        try:
            wait_until(lambda: sum("serve_child" in str(child.cmdline()) for child in parent.children()) == 3)
            family = parent.children(recursive=True)
            yield parent, port, family
        finally:
            if parent.poll() is None:
                parent.kill()
    wait_until(lambda: not alive(family), 30)


def test_the_quick_demo_shows_its_example_its_forced_closer_and_a_call(tmp_path):
    result = thinkrelay("demo", cwd=tmp_path, env={**os.environ, "COLUMNS": "200"})
    assert result.returncode == 0, result.stderr
    for shown in (
        r"assistant\n<think>\n",
        "starts_in_reasoning=true",
        'thinking="open" require_reasoning=true constraint_mode="deferred"',
        "I should get the forecast for Lisbon.",
        'get_weather({"city": "Lisbon", "unit": "celsius"})',
        "It imitates the example below",
        "thought: The user is going to Oslo",
        "token 43 closer_forced",
    ):
        assert shown in result.stdout
    assert "thought_closed" not in result.stdout


def test_a_named_models_thought_is_its_own_and_is_shown_whole_at_the_end():
    def shown():
        Console(file=(terminal := io.StringIO())).print(screen)
        return terminal.getvalue()

    screen = Screen("Why?", 512, "trained")
    screen.take({"choices": [{"delta": {"reasoning_content": "First. " + "More. " * 200 + "Last."}}]})
    assert ("First." in shown(), "Last." in shown()) == (False, True)
    screen.take({"choices": [{"delta": {}, "finish_reason": "stop"}]})
    assert ("First." in shown(), "imitate" in shown().lower()) == (True, False)


def test_model_output_stays_text_on_the_screen():
    screen, terminal = Screen("[red]why", 1, "small"), io.StringIO()
    screen.take({"choices": [{"delta": {"reasoning_content": "[/bold]\x1b[2J\x9b\r."}}]})
    Console(file=terminal).print(screen)
    assert "[red]why" in terminal.getvalue()
    assert r"[/bold]\x1b[2J\x9b\r" in terminal.getvalue()


def test_serve_passes_its_flags_on_and_drains_on_ctrl_c(qwen3):
    environment = {**os.environ, "THINKRELAY_SERVED_MODEL_NAME": "tiny"}
    flags = ["--api-key=open,sesame", "--admin-key=boss", "--dtype=bfloat16"]
    with serving(qwen3, *flags, env=environment) as (parent, port, family):
        url = f"http://127.0.0.1:{port}/v1"
        assert parent.stdout.readline() == f"Serving tiny at {url}\n"
        admin = openai.OpenAI(base_url=url.removesuffix("/v1"), api_key="boss")
        workers = admin.get("/admin/workers", cast_to=object)["workers"]
        assert [worker["engine"] for worker in workers] == [f"embedded ({tiny.DEVICE.type}, bfloat16)"] * 2
        assert not any("sesame" in str(child.cmdline()) for child in family)
        with pytest.raises(openai.AuthenticationError):
            openai.OpenAI(base_url=url, api_key="open").models.list()

        schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
        stream = openai.OpenAI(base_url=url, api_key="open,sesame").chat.completions.create(
            model="tiny",
            messages=[{"role": "user", "content": "Well?"}],
            response_format={"type": "json_schema", "json_schema": {"name": "verdict", "schema": schema}},
            logit_bias={tiny.OPENER: 100, tiny.ids("}")[0]: 50},
            temperature=0,
            stream=True,
            extra_body={"thinking_token_budget": 200},
        )
        family += parent.children(recursive=True)
        parent.send_signal(signal.SIGINT)
        deltas = [chunk.choices[0].delta for chunk in stream]
        # The first of the budget's tokens opens the thought.
        assert "".join(getattr(delta, "reasoning_content", "") for delta in deltas) == "<think>" * 199
        assert json.loads("".join(delta.content or "" for delta in deltas)).keys() == {"ok"}
        assert parent.wait(60) == 0
        assert "Traceback" not in parent.stderr.read()


def test_the_demos_model_is_held_to_the_grammar_whether_or_not_it_thinks():
    with serving(SMALL_MODEL, f"--chat-template={SMALL_MODEL_TEMPLATE}") as (parent, port, _):
        assert parent.stdout.readline().startswith("Serving ")
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0)
        [model] = client.models.list().data

        def answer(**structure):
            [choice] = client.chat.completions.create(
                model=model.id,
                messages=[{"role": "user", "content": "What is the capital of Italy?"}],
                temperature=0,
                extra_body={"structured_outputs": structure},
            ).choices
            assert choice.finish_reason == "stop"
            return choice.message.content

        assert answer(choice=["Rome", "Oslo"]) in ("Rome", "Oslo")
        assert re.fullmatch(r"\d{3}", answer(regex=r"\d{3}"))
        schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
        assert json.loads(answer(json=schema)).keys() == {"ok"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_a_signal_during_start_up(qwen3, number):
    with serving(qwen3) as (parent, _, family):
        assert len(alive(family)) >= 3
        parent.send_signal(number)
        assert "Traceback" not in parent.communicate(timeout=60)[1]


def test_a_child_that_dies_ends_the_rest(qwen3):
    with serving(qwen3) as (parent, _, family):
        next(child for child in family if child.cmdline()[-1] == "decode").kill()
        errors = parent.communicate(timeout=60)[1]
    assert parent.returncode == 1
    assert errors.splitlines()[-1] == "thinkrelay: the decode process was killed by signal 9"


def test_a_childs_own_error_is_the_one_line(qwen3):
    result = thinkrelay("serve", "--model", qwen3, "--port", free_port(), "--format", "nonesuch")
    _starting, error = result.stderr.splitlines()
    assert (result.returncode, error.count("thinkrelay: "), "nonesuch" in error) == (1, 1, True)


def test_a_missing_model_and_a_busy_port_get_one_line(qwen3, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = thinkrelay("serve", "--model", qwen3, "--port", taken.getsockname()[1])
    missing = thinkrelay("demo", "--model", tmp_path / "nowhere")
    for result, cause in ((busy, "already in use"), (missing, "is not a folder")):
        [line] = result.stderr.splitlines()
        assert (result.returncode, cause in line) == (1, True)


@pytest.mark.parametrize("command", ["serve", "demo"])
def test_help_does_not_import_torch(command):
    arguments = [sys.executable, "-X", "importtime", *COMMAND[1:], command, "--help"]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert "torch" not in imported


def test_a_worker_serves_only_the_router_with_its_secret_and_the_other_says_why(qwen3):
    link, own, other = free_port(), free_port(), free_port()

    def ask(port):
        with openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0) as client:
            return client.completions.create(model="tiny", prompt="Hello", max_tokens=1)

    with Processes() as processes:
        processes.start(
            "worker", f"--model={qwen3}", "--engine=embedded", f"--port={link}", "--link-secret=oats"
        )
        router = ("router", f"--model={qwen3}", "--served-model-name=tiny", f"--worker=127.0.0.1:{link}")
        processes.start(*router, f"--port={own}", "--link-secret=oats")
        stranger = processes.start(*router, f"--port={other}", "--link-secret=barley")
        processes.wait_until_ready(f"http://127.0.0.1:{own}")
        assert ask(own).usage.completion_tokens == 1
        wait_until(lambda: "the shim's --link-secret is not this router's" in stranger.output())
        with pytest.raises(openai.APIStatusError) as refusal:
            ask(other)
        assert refusal.value.status_code == 503
        for process in processes.started:
            assert "oats" not in process.output() and "barley" not in process.output()

"""A mistake on the command line gets one clear line, and help comes at once."""

import contextlib
import os
import socket

import psutil
import pytest

from support.deployment import model_folder
from support.processes import Processes, free_port, thinkrelay
from thinkrelay.cli import main

WORKERS = ("--prefill", f"127.0.0.1:{free_port()}", "--decode", f"127.0.0.1:{free_port()}")


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_help_and_version_import_nothing_heavy(flag):
    imports = thinkrelay(flag, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "click" in modules and not modules & {"torch", "transformers", "grpc"}


@pytest.mark.parametrize("name", ["demo", "serve", "router", "prefill", "decode", "worker"])
def test_every_flag_of_a_command_that_serves_has_a_variable(name):
    assert all(flag.envvar for flag in main.thinkrelay.get_command(None, name).params)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("router", "--modle", "x"), "--modle"),
        (("router", "--model", "x"), "--prefill and --decode"),
        (("router", "--model", "x", "--worker", "nowhere"), "HOST:PORT"),
        (("router", "--model", "./missing", *WORKERS), "not a folder"),
        (("router", "--model", ".", *WORKERS), "tokenizer.json"),
        (("router", "--model", "x", *WORKERS, "--host", "0.0.0.0"), "--allow-unauthenticated"),
        (("router", "--model", "x", *WORKERS, "--link-cert", __file__), "--link-ca"),
        (("router", "--model", "x", *WORKERS, "--tls-cert", __file__, "--tls-key", __file__), "PEM"),
        (("decode", "--model", "x", "--host", "0.0.0.0"), "--link-secret"),
        (("decode", "--model", "x", "--engine", "sglang"), "--engine-url"),
    ],
)
def test_a_mistake_gets_one_line(arguments, words):
    result = thinkrelay(*arguments, "--port", free_port())
    assert result.returncode != 0
    assert words in result.stderr and result.stderr.count("\n") == 1, result.stderr


@pytest.mark.parametrize("command", [("router", *WORKERS), ("prefill",)])
def test_a_busy_port_gets_one_line(command):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        result = thinkrelay(*command, "--model", "x", "--port", port)
    assert result.stderr == f"thinkrelay: cannot listen on 127.0.0.1 port {port}: Address already in use\n"


def is_alive(process):
    """An orphan stays a zombie where nothing reaps it."""
    with contextlib.suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
        process.wait(2)
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def test_a_router_set_up_by_variables_serves_without_torch_and_ends_on_sigterm():
    port, shims = free_port(), [f"127.0.0.1:{free_port()}" for _ in range(2)]
    variables = {
        "MODEL": model_folder("qwen3"),
        "PORT": port,
        "WORKER": ",".join(shims),
        "ADMIN_KEY": "admin",
    }
    environment = os.environ | {f"THINKRELAY_{name}": str(value) for name, value in variables.items()}
    with Processes() as processes:
        router = processes.start("router", env=environment)
        while not (shown := thinkrelay("status", "--url", f"127.0.0.1:{port}", env=environment).stdout):
            assert router.poll() is None
        assert all(shim in shown for shim in shims)
        assert not [
            mapped for mapped in psutil.Process(router.pid).memory_maps() if "libtorch" in mapped.path
        ]
        children = psutil.Process(router.pid).children(recursive=True)
        router.terminate()
        assert router.wait(60) == 0
        assert children and not any(map(is_alive, children))

"""A router and both shims on this machine, as child processes that end with this one."""

import contextlib
import http.client
import json
import os
import secrets
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import click
from rich.console import Console

from thinkrelay.cli import models, process
from thinkrelay.engines.embedded.engine import dtype_for_pair
from thinkrelay.engines.protocol import EngineError
from thinkrelay.relay.addresses import join_address

_POLL_SECONDS = 0.1
_LAST_WORDS = "thinkrelay: "  # how a command's own error begins


class Child:
    def __init__(self, command: str, flags: Sequence[str]) -> None:
        # The parent has read the variables and passes on what applies; it has also fetched the model.
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("THINKRELAY_")
        }
        environment["HF_HUB_OFFLINE"] = "1"
        if sys.stderr.isatty():  # a child sees only a pipe, and would write JSON
            environment["THINKRELAY_LOG_FORMAT"] = "text"
        self.command = command
        self.log: deque[str] = deque(maxlen=1000)
        self._last_line = ""
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "thinkrelay.cli.serve_child", command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            text=True,
            errors="replace",
            start_new_session=True,  # Ctrl-C reaches only the parent, which stops them in order
        )
        print(json.dumps(flags), file=self._process.stdin, flush=True)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def check(self) -> None:
        """Raises if it has ended."""
        if (status := self._process.poll()) is None:
            return
        self.kill()
        if self._last_line.startswith(_LAST_WORDS):
            raise click.ClickException(self._last_line.removeprefix(_LAST_WORDS))
        if status < 0:
            raise click.ClickException(f"the {self.command} process was killed by signal {-status}")
        raise click.ClickException(
            f"the {self.command} process exited with status {status}: {self._last_line}"
        )

    def reload(self) -> None:
        """Have it read its files again."""
        self._process.send_signal(signal.SIGHUP)

    def drain(self) -> None:
        """Let its open requests finish."""
        self._process.terminate()
        self._process.wait()

    def kill(self) -> None:
        if self._reader.is_alive() or self._process.poll() is None:  # else the group's id is free for others
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._reader.join(1)

    def _read(self) -> None:
        for line in self._process.stdout or ():
            if line := line.rstrip():
                self._last_line = line
                self.log.append(line)


@dataclass(frozen=True)
class LocalFleet:
    host: str  # where this machine reaches the router
    port: int
    tls: bool
    children: dict[str, Child]  # by command

    @property
    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://{join_address(self.host, self.port)}"

    def connect(self, timeout: float | None = None) -> http.client.HTTPConnection:
        if not self.tls:
            return http.client.HTTPConnection(self.host, self.port, timeout)
        context = ssl.create_default_context()  # of our own child, whose certificate is for its public name
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return http.client.HTTPSConnection(self.host, self.port, timeout=timeout, context=context)

    def check(self) -> None:
        for child in self.children.values():
            child.check()

    def wait_until_ready(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            self.check()
            with contextlib.suppress(OSError, http.client.HTTPException):
                with contextlib.closing(self.connect(timeout=2)) as connection:
                    connection.request("GET", "/readyz")
                    ready = connection.getresponse().status == 200
                if ready:
                    return

    def show_logs(self) -> None:
        """Returns never. Raises when a child ends."""
        while True:
            self.check()
            for child in self.children.values():
                while child.log:
                    line = child.log.popleft()  # a line of JSON has to stay one
                    click.echo(line if line.startswith("{") else f"{child.command:7} {line}", err=True)
            time.sleep(_POLL_SECONDS)


@contextlib.contextmanager
def local_fleet(
    model: str,
    host: str,
    port: int,
    router_flags: Sequence[str],
    shim_flags: Sequence[str] = (),
    tls: bool = False,
    *,
    revision: str | None = None,
    dtype: str = "auto",
    device: str = "auto",
) -> Iterator[LocalFleet]:
    """Yields once it can serve. Within it, SIGTERM raises `KeyboardInterrupt` as Ctrl-C does."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    process.require_free_port(host, port)
    folder = models.locate(model, revision, weights=True)
    models.fingerprint(folder)
    try:
        dtype = dtype_for_pair(folder, dtype, device)
    except EngineError as error:
        raise click.ClickException(str(error)) from None
    shim_flags = [*shim_flags, f"--dtype={dtype}", f"--device={device}"]
    router_flags = [*router_flags, *([f"--revision={revision}"] if revision else [])]

    link = f"--link-secret={secrets.token_hex(16)}"  # other users of this machine can reach loopback
    shims = dict(zip(("prefill", "decode"), free_ports(2), strict=True))
    workers = [f"--{role}=127.0.0.1:{number}" for role, number in shims.items()]
    commands = {
        "router": [f"--model={model}", f"--host={host}", f"--port={port}", *workers, *router_flags],
        **{role: [f"--model={folder}", f"--port={number}", *shim_flags] for role, number in shims.items()},
    }
    fleet = LocalFleet({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port, tls, {})
    with contextlib.ExitStack() as stack:
        for command, flags in commands.items():
            child = fleet.children[command] = Child(command, [*flags, link])
            stack.callback(child.kill)
        click.echo(f"Starting router, prefill and decode for {model} in {dtype}", err=True)
        with Console(stderr=True).status("Loading the weights"):
            fleet.wait_until_ready()
        yield fleet


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in held]

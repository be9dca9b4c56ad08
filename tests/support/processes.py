"""Real `thinkrelay` processes on loopback."""

import contextlib
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request

COMMAND = [sys.executable, "-m", "thinkrelay.cli"]
_handed_out = set()


def free_port():
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        if port not in _handed_out:
            _handed_out.add(port)
            return port


def thinkrelay(*arguments, **settings):
    """Run a command to its end."""
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, **settings)


class Process(subprocess.Popen):
    def __init__(self, command, **settings):
        self._log = tempfile.NamedTemporaryFile("a")  # noqa: SIM115 - it lives as long as the process
        super().__init__([str(word) for word in command], stdout=self._log, stderr=self._log, **settings)

    def output(self):
        with open(self._log.name, errors="replace") as log:
            return log.read()


class Processes(contextlib.AbstractContextManager):
    """Whatever was started is killed at the end, and its output shown if the block failed."""

    def __init__(self):
        self.started = []

    def start(self, *arguments, prefix=(), **settings):
        return self.spawn([*prefix, *COMMAND, *arguments], **settings)

    def spawn(self, command, **settings):
        self.started.append(Process(command, **settings))
        return self.started[-1]

    def wait_until_ready(self, url, seconds=180):
        deadline = time.monotonic() + seconds
        running = [process for process in self.started if process.poll() is None]
        while True:
            with contextlib.suppress(OSError), urllib.request.urlopen(f"{url}/readyz", timeout=5):
                return
            for process in running:
                assert process.poll() is None, f"{process.args} ended: {process.output()}"
            assert time.monotonic() < deadline, "the deployment never became ready"
            time.sleep(0.1)

    def __exit__(self, kind, *_):
        for process in self.started:
            process.kill()
            process.wait()
            if kind:
                print(f"--- {' '.join(process.args)}\n{process.output()[-3000:]}")

"""A real Valkey server on loopback."""

import contextlib
import socket
import tempfile
import time

from support.processes import Processes, free_port
from support.tools import tool

PASSWORD = "open-sesame"


class Valkey:
    def __init__(self, processes, folder):
        self._processes, self._folder, self.port = processes, folder, free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
        self.start()

    def start(self):
        settings = ["--bind", "127.0.0.1", "--port", self.port, "--requirepass", PASSWORD, "--save", ""]
        self.process = self._processes.spawn([tool("valkey-server"), *settings], cwd=self._folder)
        while True:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            assert self.process.poll() is None, self.process.output()
            time.sleep(0.01)

    def stop(self):
        self.process.kill()
        self.process.wait()


@contextlib.contextmanager
def running_valkey():
    with tempfile.TemporaryDirectory() as folder, Processes() as processes:
        yield Valkey(processes, folder)

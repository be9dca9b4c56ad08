"""A real Valkey server on loopback."""

import contextlib
import socket
import tempfile
import time
from pathlib import Path

from redis import Redis

from support.processes import Processes, free_port
from support.tools import tool

PASSWORD = "open-sesame"
_DATA_SERVER = ("--save", "", "--masterauth", PASSWORD, "--repl-diskless-sync-delay", 0)


class Valkey:
    def __init__(self, processes, folder, *settings):
        self._processes, self._settings, self.port = processes, settings, free_port()
        self._folder = tempfile.mkdtemp(dir=folder)
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
        self.start()

    def start(self):
        config = Path(self._folder, "valkey.conf")  # A sentinel needs a file to write to.
        config.write_text(f"bind 127.0.0.1\nport {self.port}\nrequirepass {PASSWORD}\n")
        command = [tool("valkey-server"), config, *(self._settings or _DATA_SERVER)]
        self.process = self._processes.spawn(command, cwd=self._folder)
        while True:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            assert self.process.poll() is None, self.process.output()
            time.sleep(0.01)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def run(self, *command):
        with Redis.from_url(self.url, protocol=2, decode_responses=True) as client:
            return client.execute_command(*command)


@contextlib.contextmanager
def running_valkey(*settings):
    with tempfile.TemporaryDirectory() as folder, Processes() as processes:
        yield Valkey(processes, folder, *settings)

"""Runs a `thinkrelay` command for as long as its parent holds the other end of standard input.

The kernel closes that pipe however the parent ends, so not even SIGKILL leaves the command behind.
The flags come down the same pipe, as a line of JSON, which keeps keys out of the process list.
"""

import json
import os
import signal
import sys
import threading


def _end_with_parent() -> None:
    os.read(0, 1)
    os.killpg(os.getpid(), signal.SIGKILL)  # this process leads a group, which holds its own children


if __name__ == "__main__":
    sys.argv += json.loads(sys.stdin.readline() or sys.exit(1))
    threading.Thread(target=_end_with_parent, daemon=True).start()

    from thinkrelay.cli.main import main

    main()

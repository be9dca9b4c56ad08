"""The grammar checker's child: reads a structural tag a line, and writes why it does not compile, or ""."""

import json
import os
import queue
import re
import sys
import threading
from unittest.mock import Mock

LOG_PREFIX = re.compile(r"\[[\d:]+\] \S+:\d+: ")  # xgrammar begins its errors with a time and a place.


def read_until_the_router_is_gone(tags: "queue.SimpleQueue[str]") -> None:
    for line in sys.stdin.buffer:
        tags.put(json.loads(line))
    os._exit(0)  # This ends the process even in the middle of a compilation.


def main() -> None:
    tags: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=read_until_the_router_is_gone, args=[tags], daemon=True).start()
    answers = os.fdopen(os.dup(1), "w")
    # xgrammar prints warnings that quote the client's schema.
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    os.nice(5)  # Streams come first.

    # Compiling needs neither torch nor transformers, and they are most of xgrammar's start-up and memory.
    unused = ("transformers", "xgrammar.contrib", "xgrammar.matcher", "xgrammar.testing")
    sys.modules.update(dict.fromkeys(unused, Mock()), torch=None)  # type: ignore[call-overload]
    import xgrammar

    vocabulary = xgrammar.TokenizerInfo(
        [bytes([byte]) for byte in range(256)] + [b"<end>"], stop_token_ids=[256]
    )
    compiler = xgrammar.GrammarCompiler(vocabulary, max_threads=1, cache_enabled=False)
    fault = ""
    while True:
        print(json.dumps(fault), file=answers, flush=True)  # The first line says that it is ready.
        try:
            compiler.compile_structural_tag(tags.get())
            fault = ""
        except Exception as error:
            fault = " ".join(LOG_PREFIX.sub("", str(error)).split())[:300] or type(error).__name__


if __name__ == "__main__":
    main()

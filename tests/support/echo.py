"""`python -m support.echo ROLE ...` is the real shim command, in front of an engine with a known answer.

The answer follows from the request alone, so that any worker in any process can resume it and
a client can check it. `question` and `answer` are the two sides of that rule.
"""

import asyncio
import os
import re

from tokenizers import Tokenizer

from support.turns import TOOLS, expected, turn
from thinkrelay.engines.protocol import Ending, Prefilled
from thinkrelay.proto import relay_pb2 as wire

STEP_VARIABLE = "ECHO_STEP_SECONDS"


def question(number, length, padding=""):
    return {
        "messages": [{"role": "user", "content": f"{padding}Count {length} from {number}."}],
        "tools": TOOLS,
    }


def _texts(number, length, choice):
    counting = " ".join(str((number + step) % 10) for step in range(length))
    return f"Choice {choice} of {number}: {counting}", f"{counting} é {number}"


def answer(number, length, choice=0):
    return expected(*_texts(number, length, choice))


class EchoEngine:
    def __init__(self, folder):
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._header = self._encode("<|im_start|>assistant\n")
        self._step = float(os.environ[STEP_VARIABLE])
        self._running = {}  # each answer's future, to its remaining tokens and where they go
        self._stepper = asyncio.create_task(self._run_steps())

    async def describe(self):
        return wire.Capabilities(
            engine="echo", kv_protocol="echo", defers_grammar=True, advances_grammar=True
        )

    async def load(self):
        return wire.EngineLoad(running_requests=len(self._running))

    async def prefill(self, task, ready):
        await asyncio.sleep(self._step)
        ready(Prefilled(b"", lease_seconds=30))
        return Ending()

    async def generate(self, task, prefilled, emit):
        prompt = list(task.prompt)
        header = len(prompt) - 1 - prompt[::-1].index(self._header[0])
        length, number = re.search(
            r"Count (\d+) from (\d+)", self._tokenizer.decode(prompt[header - 24 : header])
        ).groups()
        ids = self._encode(turn(*_texts(int(number), int(length), task.id.split("-")[1])))
        done = asyncio.get_running_loop().create_future()
        self._running[done] = iter(ids[len(prompt) - header - len(self._header) :]), emit
        try:
            return await done
        finally:
            del self._running[done]

    async def release(self, prefilled):
        pass

    async def close(self):
        self._stepper.cancel()

    def _encode(self, text):
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    async def _run_steps(self):
        while True:
            await asyncio.sleep(self._step)
            for done, (ids, emit) in self._running.items():
                if (token := next(ids, None)) is not None:
                    emit([token], ())
                elif not done.done():
                    done.set_result(Ending())


if __name__ == "__main__":
    from thinkrelay.cli import main, shims

    shims.make_engine = lambda flags, role, folder: EchoEngine(folder)
    main.main()

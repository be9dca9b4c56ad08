"""Renders with the Python that a checkpoint ships, and keeps that code out of the process that serves.

Only a process that has called `load` runs the code itself. Any other asks a child, which answers each
line of JSON with another.
"""

import ast
import contextlib
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path

from thinkrelay.model.conversation import ModelError
from thinkrelay.model.encoders import deepseek
from thinkrelay.model.template.markup import ABOUT_EFFORT, ABOUT_THOUGHT
from thinkrelay.model.template.renderer import Json, SourceNames

Encode = Callable[[Json], str]

_OWN = ("messages", "tools", "add_generation_prompt")
_DEMANDS = ("tool_choice", "response_format")
# With these, `apply_chat_template` would return something other than the whole prompt's text.
_RESERVED = frozenset(
    {"self", "conversation", "tokenize", "padding", "truncation", "max_length", "tokenizer_kwargs"}
    | {"return_tensors", "return_dict", "return_assistant_tokens_mask"}
)


class CheckpointCode:
    reserved = _RESERVED

    @classmethod
    def find(cls, folder: Path) -> "CheckpointCode | None":
        """Look for DeepSeek's `encoding/encoding_ds*.py`, and then for a tokenizer class."""
        if encoders := sorted(folder.glob("encoding/encoding_ds*.py")):
            return cls(encoders[-1], encoders[-1:], [*deepseek.VARIABLES, "drop_thinking"])
        settings = folder / "tokenizer_config.json"
        files = [file for start in ("tokeniz", "encoding") for file in sorted(folder.glob(f"{start}*.py"))]
        if files and settings.is_file() and json.loads(settings.read_bytes()).get("auto_map"):
            return cls(folder, files)
        return None

    def __init__(self, place: Path, files: list[Path], variables: list[str] | None = None) -> None:
        """`place` is an encoder's file, or the folder of a tokenizer class. `files` are read, and not run."""
        self._place = place
        try:
            self.source = "\n".join(file.read_text(encoding="utf-8-sig") for file in files)
            nodes = [node for file in files for node in ast.walk(ast.parse(file.read_bytes(), file.name))]
        except (OSError, SyntaxError, ValueError) as error:
            raise ModelError(f"cannot read the encoder in {place}: {error}") from None
        texts = list(
            dict.fromkeys(n.value for n in nodes if isinstance(n, ast.Constant) and type(n.value) is str)
        )
        self.names = SourceNames(
            variables or _variables_in(nodes), texts, list(filter(str.isidentifier, texts))
        )
        self._encode: Encode | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._asking = threading.Lock()

    def load(self) -> None:
        """Run the checkpoint's code in this process from now on."""
        self._encode = _load(self._place)

    def close(self) -> None:
        """End the child. A later rendering starts another."""
        if self._child:
            self._end_child()
            self._child = None

    def render(self, variables: Json) -> str:
        # As JSON the request is a copy, which the code is free to change.
        request = json.dumps(
            {name: variables[name] for name in (*_OWN, *self.names.variables) if name in variables}
        )
        reply = _answer(self._encode, request) if self._encode else self._ask_child(request)
        if "text" not in reply:
            raise ValueError(reply["refusal"])
        return str(reply["text"])

    def _ask_child(self, request: str) -> Json:
        with self._asking:
            if not self._child:
                command = [
                    sys.executable,
                    "-P",
                    "-c",
                    f"from {__name__} import serve; serve()",
                    str(self._place),
                ]
                self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
                self._end_child = weakref.finalize(self, _end, self._child)
            assert self._child.stdin and self._child.stdout
            with contextlib.suppress(BrokenPipeError):
                self._child.stdin.write(request.encode() + b"\n")
                self._child.stdin.flush()
            reply: Json = json.loads(self._child.stdout.readline() or '{"failure": "its process ended"}')
            if "failure" in reply:
                self.close()
                raise ModelError(f"cannot run the encoder in {self._place}: {reply['failure']}")
            return reply


def _end(child: "subprocess.Popen[bytes]") -> None:
    child.kill()
    child.communicate()


def _variables_in(nodes: list[ast.AST]) -> list[str]:
    """Return the keywords that a tokenizer class may take for a conversation, or hand on to its encoder."""
    names = []
    for node in nodes:
        match node:
            case ast.FunctionDef("apply_chat_template", arguments):
                names += [one.arg for one in (*arguments.args[2:], *arguments.kwonlyargs)]
            case ast.arg(name) if name in _DEMANDS or ABOUT_THOUGHT.search(name) or ABOUT_EFFORT.search(name):
                names.append(name)
            case ast.Call(ast.Attribute(ast.Name("kwargs"), "get" | "pop"), [ast.Constant(str(name)), *_]):
                names.append(name)
            case ast.Subscript(ast.Name("kwargs"), ast.Constant(str(name))):
                names.append(name)
    return [name for name in dict.fromkeys(names) if name not in _RESERVED]


def _load(place: Path) -> Encode:
    if place.is_file():
        return partial(deepseek.call_encoder, runpy.run_path(str(place))["encode_messages"], place.stem)

    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(place, trust_remote_code=True)

    def encode(variables: Json) -> str:
        text = tokenizer.apply_chat_template(variables.pop("messages"), tokenize=False, **variables)
        if not isinstance(text, str):
            raise TypeError("the tokenizer's apply_chat_template returned no text")
        return text

    return encode


def _answer(encode: Encode, request: str) -> Json:
    try:
        return {"text": encode(json.loads(request))}
    except Exception as error:  # The code may refuse a conversation in any way.
        return {"refusal": str(error) or type(error).__name__}


def serve() -> None:
    """Be the child, for the encoder that the command line names."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # What the code prints is no reply.
    try:
        encode = _load(Path(sys.argv[1]))
    except Exception as error:
        print(json.dumps({"failure": " ".join(f"{type(error).__name__}: {error}".split())}), file=replies)
        return
    for request in sys.stdin:
        print(json.dumps(_answer(encode, request)), file=replies)

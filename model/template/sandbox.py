"""transformers' template sandbox, with short cuts for what a long history makes it do most.

Each short cut gives what the sandbox itself would, and anything else is left to it.
"""

from collections.abc import Callable
from typing import Any

from jinja2 import Template, nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Namespace, missing
from transformers.utils.chat_template_utils import _compile_jinja_template

from thinkrelay.model.cache import OBJECT_BYTES, Cache

DICT_ATTRIBUTES = frozenset(dir(dict))
LOOP_ATTRIBUTES = ("index", "index0", "first", "last", "previtem", "nextitem")
FORMATTERS = ("format", "format_map")  # the sandbox wraps these
JSON_CACHE_BYTES = 4 * 2**20


class _DirectCode(CodeGenerator):
    """Writes `message.role`, `message["role"]` and `loop.last` as look-ups in place."""

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        owner, name = self.temporary_identifier(), node.attr
        if isinstance(node.node, nodes.Name) and node.node.name == "loop" and name in LOOP_ATTRIBUTES:
            self.write(f"({owner}.{name} if type({owner} := ")
            self.visit(node.node, frame)
            self.write(f") is LoopContext else environment.getattr({owner}, {name!r}))")
        elif name in DICT_ATTRIBUTES:
            super().visit_Getattr(node, frame)
        else:
            self._read_key(node.node, name, "getattr", frame)

    def visit_Getitem(self, node: nodes.Getitem, frame: Frame) -> None:
        if isinstance(node.arg, nodes.Const) and isinstance(node.arg.value, str):
            self._read_key(node.node, node.arg.value, "getitem", frame)
        else:
            super().visit_Getitem(node, frame)

    def _read_key(self, of: nodes.Node, key: str, otherwise: str, frame: Frame) -> None:
        owner = self.temporary_identifier()
        self.write(f"({owner}[{key!r}] if type({owner} := ")
        self.visit(of, frame)
        self.write(f") is dict and {key!r} in {owner} else environment.{otherwise}({owner}, {key!r}))")


def compile_template(source: str) -> Template:
    """What `render_jinja_template` would run, without the deep copy that it first makes of every message."""
    sandbox: SandboxedEnvironment = _compile_jinja_template("").environment
    allowed: set[tuple[type, str]] = set()  # the sandbox judges an attribute by its name and its owner's type

    def get_attribute(owner: Any, name: str) -> Any:
        kind = type(owner)
        if kind is dict and name not in DICT_ATTRIBUTES:
            return owner[name] if name in owner else sandbox.undefined(obj=owner, name=name)
        if (kind, name) in allowed:
            if (value := getattr(owner, name, missing)) is not missing:
                return value
        elif (
            issubclass(kind, str | dict | LoopContext | Namespace)
            and name not in FORMATTERS
            and sandbox.is_safe_attribute(owner, name, None)
        ):
            allowed.add((kind, name))
        return sandbox.getattr(owner, name)

    def call(context: Context, callee: Any, /, *args: Any, _loop_vars: Any = None, **kwargs: Any) -> Any:
        if type(callee) is not Macro or kwargs or context.eval_ctx.autoescape:
            return sandbox.call(context, callee, *args, _loop_vars=_loop_vars, **kwargs)
        omitted = len(callee.arguments) - len(args)
        if omitted < 0 or callee.caller or callee.catch_kwargs or callee.catch_varargs:
            return callee(context.eval_ctx, *args)
        return callee._func(*args, *[missing] * omitted)

    lean = sandbox.overlay()
    vars(lean).update(getattr=get_attribute, call=call, code_generator_class=_DirectCode)
    lean.filters = sandbox.filters | {"tojson": _remembering(sandbox.filters["tojson"])}
    return lean.from_string(source)


def _remembering(to_json: Callable[..., str]) -> Callable[..., str]:
    """Tools and past arguments come back as the same objects, which nothing changes."""
    known: Cache[int, tuple[object, str]] = Cache(JSON_CACHE_BYTES)

    def remembered(value: object, *args: object, **options: object) -> str:
        if type(value) is not dict or args or options not in ({}, {"ensure_ascii": False}):
            return to_json(value, *args, **options)
        # An entry keeps its object alive, so no other can take that id.
        entry = known.get(id(value)) or (value, to_json(value))
        known.put(id(value), entry, OBJECT_BYTES * len(entry[1]))
        return entry[1]

    return remembered

"""transformers' template sandbox, with short cuts for the look-ups that a long history makes most.

Each short cut gives what the sandbox itself would, and anything else is left to it.
"""

from typing import Any

from jinja2 import Template, nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Namespace
from transformers.utils.chat_template_utils import _compile_jinja_template

DICT_ATTRIBUTES = frozenset(dir(dict))
FORMATTERS = ("format", "format_map")  # the sandbox wraps these
MISSING = object()


class _DictReadingCode(CodeGenerator):
    """Writes `message.role` as a look-up in place, since most attributes are a plain dict's keys."""

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        if not isinstance(node.node, nodes.Name) or node.attr in DICT_ATTRIBUTES:
            return super().visit_Getattr(node, frame)
        owner, key = frame.symbols.ref(node.node.name), repr(node.attr)
        self.write(f"({owner}[{key}] if type({owner}) is dict and {key} in {owner} else ")
        super().visit_Getattr(node, frame)
        return self.write(")")


def compile_template(source: str) -> Template:
    """What `render_jinja_template` would run, without the deep copy that it first makes of every message."""
    sandbox: SandboxedEnvironment = _compile_jinja_template("").environment
    allowed: set[tuple[type, str]] = set()  # the sandbox judges an attribute by its name and its owner's type

    def get_attribute(owner: Any, name: str) -> Any:
        kind = type(owner)
        if kind is dict and name not in DICT_ATTRIBUTES:
            return owner[name] if name in owner else sandbox.undefined(obj=owner, name=name)
        if (kind, name) in allowed:
            if (value := getattr(owner, name, MISSING)) is not MISSING:
                return value
        elif (
            issubclass(kind, str | dict | LoopContext | Namespace)
            and name not in FORMATTERS
            and sandbox.is_safe_attribute(owner, name, None)
        ):
            allowed.add((kind, name))
        return sandbox.getattr(owner, name)

    def call(context: Context, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(callee) is not Macro:
            return sandbox.call(context, callee, *args, **kwargs)
        kwargs.pop("_loop_vars", None)
        kwargs.pop("_block_vars", None)
        return callee(context.eval_ctx, *args, **kwargs)

    lean = sandbox.overlay()
    vars(lean).update(getattr=get_attribute, call=call, code_generator_class=_DictReadingCode)
    return lean.from_string(source)

"""Compiles the steps that a long history repeats most into plain Python.

Each gives what the sandbox itself would, and any other step is left to the sandbox.
"""

from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame

DICT_ATTRIBUTES = frozenset(dir(dict))
LOOP_ATTRIBUTES = {
    "index": "{0}.index0 + 1",
    "first": "{0}.index0 == 0",
    "previtem": "({0}._before if {0}.index0 else {0}.previtem)",
    **{name: f"{{0}}.{name}" for name in ("index0", "last", "nextitem")},
}
# `{0}` is a variable for the value that stands at `@`, and `{1}` is Jinja's own test.
TESTS = {
    "string": "isinstance(@, str)",
    "defined": "(not isinstance(@, Undefined))",
    "undefined": "isinstance(@, Undefined)",
    "none": "(({0} := @) is None)",
    "mapping": "(type({0} := @) is dict or type({0}) is not str and type({0}) is not list and {1}({0}))",
    **dict.fromkeys(("iterable", "sequence"), "(type({0} := @) is list or type({0}) is str or {1}({0}))"),
}


class DirectCode(CodeGenerator):
    """Writes `message.role`, `loop.last`, `x is string` and `x | trim` in place, with no call of Python."""

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        owner, name = self.temporary_identifier(), node.attr
        if isinstance(node.node, nodes.Name) and node.node.name == "loop" and name in LOOP_ATTRIBUTES:
            self.write(f"({LOOP_ATTRIBUTES[name].format(owner)} if type({owner} := ")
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

    def visit_Test(self, node: nodes.Test, frame: Frame) -> None:
        if node.name not in TESTS or _has_arguments(node):
            return super().visit_Test(node, frame)
        before, after = TESTS[node.name].format(self.temporary_identifier(), self.tests[node.name]).split("@")
        self.write(before)
        self.visit(node.node, frame)
        return self.write(after)

    def visit_Filter(self, node: nodes.Filter, frame: Frame) -> None:
        if node.name != "trim" or node.node is None or _has_arguments(node):
            return super().visit_Filter(node, frame)
        text = self.temporary_identifier()
        self.write(f"({text}.strip() if type({text} := ")
        self.visit(node.node, frame)
        return self.write(f") is str else {self.filters['trim']}({text}))")

    def _read_key(self, of: nodes.Node, key: str, otherwise: str, frame: Frame) -> None:
        owner = self.temporary_identifier()
        self.write(f"({owner}[{key!r}] if type({owner} := ")
        self.visit(of, frame)
        self.write(f") is dict and {key!r} in {owner} else ")
        if otherwise == "getattr":
            own = f"type({owner}) is environment.namespace_class and {key!r} in {owner}.__dict__"
            self.write(f"{owner}.__dict__[{key!r}] if {own} else ")
        self.write(f"environment.{otherwise}({owner}, {key!r}))")


def _has_arguments(node: nodes.Filter | nodes.Test) -> bool:
    return bool(node.args or node.kwargs or node.dyn_args or node.dyn_kwargs)

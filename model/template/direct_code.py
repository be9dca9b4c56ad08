"""Compiles the look-ups that a long history repeats most into plain Python.

Each gives what the sandbox itself would, and any other look-up is left to the sandbox.
"""

from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame

DICT_ATTRIBUTES = frozenset(dir(dict))
LOOP_ATTRIBUTES = ("index", "index0", "first", "last", "previtem", "nextitem")


class DirectCode(CodeGenerator):
    """Writes `message.role`, `message["role"]` and `loop.last` in place, with no call of the sandbox."""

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

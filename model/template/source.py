"""The names and texts in a template's source, which suggest what is worth trying on it."""

import re
from collections.abc import Iterable

from jinja2 import nodes

# The words by which a variable, a field or a marker shows that it concerns the thought.
ABOUT_THOUGHT = re.compile(
    r"think|thought|reason|reflect|deliberat|ponder|inner|scratch|analysis|(?<![a-z])(?:cot|plan)(?![a-z])",
    re.IGNORECASE,
)


class Source:
    def __init__(self, tree: nodes.Template) -> None:
        self.variables = _distinct(name.name for name in tree.find_all(nodes.Name) if name.ctx == "load")
        self.texts = _distinct(_texts(tree))
        attributes = (node.attr for node in tree.find_all(nodes.Getattr))
        self.fields = _distinct([*attributes, *filter(str.isidentifier, self.texts)])
        self.compared: dict[str, list[str]] = {}  # the texts that each variable is compared with
        for comparison in tree.find_all(nodes.Compare):
            for name in comparison.find_all(nodes.Name):
                self.compared.setdefault(name.name, []).extend(_texts(comparison))


def _texts(node: nodes.Node) -> list[str]:
    return [const.value for const in node.find_all(nodes.Const) if isinstance(const.value, str)]


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))

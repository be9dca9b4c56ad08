"""Renders a Jinja template in a sandbox that has the tags, filters and functions of transformers."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.filters import do_items
from jinja2.parser import Parser
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace, missing

from thinkrelay.model.cache import OBJECT_BYTES, Cache
from thinkrelay.model.conversation import ModelError
from thinkrelay.model.template.renderer import Json, SourceNames, Verbatim

DICT_ATTRIBUTES = frozenset(dir(dict))
FORMATTERS = ("format", "format_map")  # The sandbox wraps these.
JSON_CACHE_BYTES = 4 * 2**20


class JinjaRenderer:
    def __init__(self, source: str) -> None:
        try:
            self._compiled = Sandbox().from_string(source)
        except TemplateSyntaxError as error:
            raise ModelError(
                f"the chat template has an error in line {error.lineno}: {error.message}"
            ) from None
        self.source = source
        self.names = _names_in(self._compiled.environment.parse(source))
        self._globals = dict(self._compiled.globals)  # Jinja would copy its chain of them at each render.
        self.reserved = frozenset(self._globals)

    def render(self, variables: Json) -> str:
        context = self._compiled.new_context(self._globals | variables, shared=True)
        text = "".join(self._compiled.root_render_func(context))
        # A macro and its context refer to each other, and would keep the history until a collection.
        context.parent, context.vars = {}, {}
        return text


def _names_in(tree: nodes.Template) -> SourceNames:
    variables = dict.fromkeys(name.name for name in tree.find_all(nodes.Name) if name.ctx == "load")
    texts = dict.fromkeys(_texts(tree))
    attributes = (node.attr for node in tree.find_all(nodes.Getattr))
    fields = dict.fromkeys([*attributes, *filter(str.isidentifier, texts)])
    compared: dict[str, list[str]] = {}
    for comparison in tree.find_all(nodes.Compare):
        for name in comparison.find_all(nodes.Name):
            compared.setdefault(name.name, []).extend(_texts(comparison))
    return SourceNames(list(variables), list(texts), list(fields), compared)


def _texts(node: nodes.Node) -> list[str]:
    return [const.value for const in node.find_all(nodes.Const) if isinstance(const.value, str)]


class Sandbox(ImmutableSandboxedEnvironment):
    """Its `getattr` and its cache of JSON speed up a long history (see `benchmarks/sandbox.py`)."""

    def __init__(self) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols])
        self._safe: set[tuple[type, str]] = set()
        self._json: Cache[int, tuple[object, str]] = Cache(JSON_CACHE_BYTES)
        self.filters.update(tojson=self._remembered_json, items=_items)
        self.globals.update(raise_exception=_raise, strftime_now=_now, dict=_Dict(), namespace=_Namespace)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Jinja judges an attribute by its name and its owner's type, so it is asked only once."""
        kind = type(obj)
        if kind is dict and attribute not in DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if (kind, attribute) in self._safe:
            if (value := getattr(obj, attribute, missing)) is not missing:
                return value
        elif (
            issubclass(kind, str | dict | LoopContext | Namespace)
            and attribute not in FORMATTERS
            and self.is_safe_attribute(obj, attribute, None)
        ):
            self._safe.add((kind, attribute))
        return super().getattr(obj, attribute)

    def _remembered_json(self, value: object, *args: Any, **options: Any) -> str:
        """Tools and past arguments come back as the same objects, which nothing changes."""
        if type(value) is not dict or args or options not in ({}, {"ensure_ascii": False}):
            return _to_json(value, *args, **options)
        # An entry keeps its object alive, so no other can take that id.
        entry = self._json.get(id(value)) or (value, _to_json(value))
        self._json.put(id(value), entry, OBJECT_BYTES * len(entry[1]))
        return entry[1]


class _GenerationTag(Extension):
    """`{% generation %}` marks the text that a model is trained on, and changes nothing in a prompt."""

    tags = {"generation"}  # noqa: RUF012 - Jinja's own declaration is no ClassVar

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


class _Dict:
    """The class itself would let a template change a message, as in `dict.clear(message)`."""

    __call__: Any = staticmethod(dict)
    fromkeys = staticmethod(dict.fromkeys)


class _Namespace(Namespace):
    """Libraries call hooks such as `__html__` outside the sandbox, so a template may not set one."""

    __getattribute__ = object.__getattribute__  # Its values are plain attributes, which are quick to read.

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if isinstance(name, str) and name.startswith("_"):
            raise SecurityError(f"a name in a namespace cannot begin with an underscore, as {name!r} does")
        self.__dict__[name] = value

    def __repr__(self) -> str:
        return f"<Namespace {self.__dict__!r}>"


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes HTML and sorts keys."""
    if isinstance(value, Verbatim):
        return str(value)
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _items(value: Any) -> Iterator[tuple[Any, Any]]:
    return iter(value.items()) if type(value) is dict else do_items(value)


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


def _now(format: str) -> str:
    return datetime.now().strftime(format)

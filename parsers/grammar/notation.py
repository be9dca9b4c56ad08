"""How a call syntax spells values: the description that `values.py` writes a grammar from."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Container:
    open: str
    entry: str  # holds {value} and, in an object, {key}
    separator: str
    close: str
    bare_keys: bool = False  # otherwise a key is spelled as a string is


@dataclass(frozen=True)
class Notation:
    """The defaults describe JSON."""

    object: Container = Container("{", "{key}:{value}", ",", "}")
    array: Container = Container("[", "{value}", ",", "]")
    outermost: Container | None = None  # where the arguments differ from nested objects, as in f(a=1)
    quotes: tuple[str, ...] = ('"',)  # any one of them stands on both sides of a string
    escapes: bool = True  # JSON's, with a backslash; otherwise a string is raw text
    closer: str = ""  # markup that no string may hold, because the parser would end the value there
    true: str = "true"
    false: str = "false"
    null: str = "null"
    spaced: bool = True  # whitespace may stand around punctuation

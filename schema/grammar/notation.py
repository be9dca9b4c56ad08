"""How a call syntax spells values: the description that `values.py` writes a grammar from."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Container:
    open: str
    entry: str  # It holds {value} and, in an object, {key}.
    separator: str
    close: str
    bare_keys: bool = False  # Otherwise a key is spelled as a string is.


@dataclass(frozen=True)
class Notation:
    """The defaults describe JSON."""

    object: Container = Container("{", "{key}:{value}", ",", "}")
    array: Container = Container("[", "{value}", ",", "]")
    outermost: Container | None = None  # Arguments may be unlike nested objects, as in f(a=1).
    quotes: tuple[str, ...] = ('"',)  # Any one of them stands on both sides of a string.
    escapes: bool = True  # Strings have JSON's escapes, where otherwise they are raw text.
    code_escapes: tuple[tuple[str, int], ...] = (("u", 4),)  # Each letter takes so many hexadecimal digits.
    closer: str = ""  # No string may hold this markup, because the parser would end the value there.
    true: tuple[str, ...] = ("true",)
    false: tuple[str, ...] = ("false",)
    null: tuple[str, ...] = ("null",)


JSON = Notation()

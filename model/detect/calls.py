"""Derives a table's [calls] and [arguments] from turns of one call and of two.

Where a probe's name, keys and values land shows how arguments are written, and the rest is the calls' markup.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from thinkrelay.model.detect.lexer import Lexer, common_length, leading_space, trailing_space
from thinkrelay.model.template.markup import closers_of
from thinkrelay.model.template.probes import FIRST, KEYS, SECOND, VALUES, CallWriter, with_arguments
from thinkrelay.model.template.renderer import Json

# Where a template writes only the id, no probe shows how the model names the tool. This is the known way.
_NAME_IN_ID = {"id": "functions.{name}:{index}", "name_prefix": "functions."}
_ARGUMENTS = rf'\{{\s*"{KEYS[0]}"\s*:\s*"{VALUES[0]}"\s*,\s*"{KEYS[1]}"\s*:\s*"{VALUES[1]}"\s*\}}'
_NAME = f"(?:{FIRST.name}|{SECOND.name})"
_PYTHON = rf"""{_NAME}\(\s*{KEYS[0]}\s*=\s*(["']){VALUES[0]}\1,\s*{KEYS[1]}\s*=\s*\1{VALUES[1]}\1\s*\)"""
_DIALECT = rf"\{{{KEYS[0]}:(.+?){VALUES[0]}\1,{KEYS[1]}:\1{VALUES[1]}\1\}}"
_OF_EACH_TYPE = {"integer": 7, "number": 7.5, "boolean": True, "array": [7], "object": {"z": 7}}


def derive_calls(write: CallWriter, lexer: Lexer) -> Json | None:
    text = write([FIRST, SECOND]) or write([FIRST])
    if not (body := find_body(text, write, lexer)):
        return None
    calls, (first, *others) = body.calls, body.spans
    before, after = text[: first[0]], text[body.spans[-1][1] :].rstrip()
    if others:
        before, between = with_placeholders(before, text[first[1] : others[0][0]])
        close, separator, open = lexer.split(between, before, after)
        calls |= {"open": open, "close": close}
        calls |= _section(before.removesuffix(open).lstrip(), after.removeprefix(close))
        if separator.strip("\n") or (separator and calls["body"] == "python"):
            calls["separator"] = separator
    else:
        calls |= {"open": with_placeholders(before)[0].lstrip(), "close": after, "parallel": False}
    if "section_open" not in calls:
        calls |= _section_per_call(calls["open"], calls["close"], lexer)
    calls["close"] = calls["close"] or []
    calls["before"] = leading_space(text)
    if calls["body"] == "tagged" and calls["open"].rstrip().endswith("{name}"):
        calls["body"] = "glm"
    if not re.search(r"[^\s\[]", calls["open"] + calls.get("section_open", "")):
        calls["offered_only"] = True  # nothing but the name tells such a call from an answer
    calls |= _ids(write, text) | _key_order(write)
    return {"calls": calls} | ({"arguments": body.arguments} if body.arguments else {})


def _section(open: str, close: str) -> Json:
    return {"section_open": open, "section_close": close if close.strip() else ""} if open else {}


def _section_per_call(open: str, close: str, lexer: Lexer) -> Json:
    """A pair of tags around each call's own markup is its section, which the model may forget."""
    outer = lexer.marker.match(open)
    closer = outer and next((closer for closer in closers_of(outer[0]) if close.endswith(closer)), "")
    if not (outer and closer):
        return {}
    inner_open, inner_close = open[outer.end() :].lstrip(), close.removesuffix(closer).rstrip()
    if not (inner_open.startswith("<") and "{name}" in inner_open and inner_close.strip()):
        return {}
    section = _section(open.removesuffix(inner_open), close.removeprefix(inner_close))
    return section | {"open": inner_open, "close": inner_close, "section_per_call": True}


def _ids(write: CallWriter, text: str) -> Json:
    if FIRST.name not in text:
        return _NAME_IN_ID
    any_id = write([FIRST._replace(id="call_" + "a" * 24)])
    return {} if any_id else {"id": "{random}", "id_length": len(FIRST.id)}


def _key_order(write: CallWriter) -> Json:
    text = with_arguments(write, probec="x", probeB="x", probea="x")
    order = "".join(dict.fromkeys(re.findall("probe([aBc])", text)))
    return {"key_order": {"Bac": "sorted", "aBc": "sorted-caseless"}.get(order, "schema")}


@dataclass
class Body:
    spans: list[tuple[int, int]]  # of each call's body in the text
    calls: Json  # its keys for the table's [calls]
    arguments: Json = field(default_factory=dict)


def find_body(text: str, write: CallWriter, lexer: Lexer) -> Body | None:
    """`text` holds the call FIRST, and SECOND if the template writes two."""
    if spans := [match.span() for match in re.finditer(_ARGUMENTS, text)]:
        return _object(text, spans) or Body(spans, {"body": "json"})
    if matches := list(re.finditer(_PYTHON, text)):
        notation = {"notation": "python"} if "True" in with_arguments(write, z=True) else {}
        return Body([match.span() for match in matches], {"body": "python"} | notation)
    if matches := list(re.finditer(_DIALECT, text)):
        return Body([match.span() for match in matches], {"body": "dialect", "quote": matches[0][1]})
    return _tagged(text, write, lexer)


def _object(text: str, spans: list[tuple[int, int]]) -> Body | None:
    """One JSON object holds both the name and the arguments."""
    outer = [
        next((o for o in _objects_in(text) if o[0] < start and end < o[1]), None) for start, end in spans
    ]
    objects = [span for span in outer if span]
    if len(set(objects)) < len(spans) or FIRST.name not in text[slice(*objects[0])]:
        return None
    layouts = [re.sub(_ARGUMENTS, "{arguments}", text[slice(*span)]) for span in objects]
    layout = with_placeholders(*layouts)[0]
    if usual := re.fullmatch(r'\{"name": ?"\{name\}", ?"(\w+)": ?\{arguments\}\}', layout):
        return Body(objects, {"body": "object", "arguments_key": usual[1]})
    return Body(objects, {"body": "object", "layout": layout})


def _objects_in(text: str) -> Iterator[tuple[int, int]]:
    for brace in re.finditer(r'\{\s*"', text):
        with suppress(ValueError):
            yield brace.start(), json.JSONDecoder().raw_decode(text, brace.start())[1]


def with_placeholders(*markup: str) -> list[str]:
    """The markup of the first call and of the second, with placeholders for what differs between them."""
    texts = [re.sub(f"{FIRST.id}|{SECOND.id}", "{id}", re.sub(_NAME, "{name}", text)) for text in markup]
    number = r"(?<![0-9])[0-2](?![0-9])"
    last = [re.findall(number, text)[-1:] for text in texts[:2]]
    if len(last) == 2 and all(last) and last[0] != last[1]:
        texts[:2] = [re.sub(f"(?s)(.*){number}", r"\1{index}", text) for text in texts[:2]]
    return texts


def _tagged(text: str, write: CallWriter, lexer: Lexer) -> Body | None:
    """Each argument is an element: an opener that holds its key, the value and a closer."""
    pattern = f"(?s){KEYS[0]}(.+?){VALUES[0]}(.+?){KEYS[1]}\\1{VALUES[1]}"
    if not (matches := list(re.finditer(pattern, text))):
        return None
    first = matches[0]
    before = re.split(f"{_NAME}|{FIRST.id}", text[: first.start()])[-1]
    following = text[first.end() :].replace(KEYS[1], KEYS[0])
    close, after, head = lexer.split(first[2], before, following)
    padding = trailing_space(first[1]) if leading_space(close) else ""
    rest = first[1].removesuffix(padding)
    arguments: Json = {"close": close.strip().replace(KEYS[0], "{key}"), "padding": padding, "after": after}
    rest, types = _typed(rest, write)
    if rest.endswith("<![CDATA["):  # around every string
        rest, arguments["close"] = rest.removesuffix("<![CDATA["), arguments["close"].removeprefix("]]>")
    arguments |= {"open": head + "{key}" + rest, "types": types}
    arguments["python_literals"] = "True" in with_arguments(write, z=True)
    calls: Json = {"body": "qwen-xml" if padding else "tagged"}
    listed = with_arguments(write, **{KEYS[0]: list(VALUES)})
    if "{key}" in arguments["close"]:
        item = re.search(f"(?s).*{re.escape(head)}(\\w+){re.escape(rest)}{VALUES[0]}", listed)
        calls["body"], arguments["item"] = "xml", item[1] if item and item[1] != KEYS[0] else "item"
    elif str(list(VALUES)) in listed:
        calls["notation"] = "python"
    if "<![CDATA[" in with_arguments(write, z="<a>&\nb"):
        arguments["cdata"] = True

    def end(match: re.Match[str]) -> int:
        return match.end() + len(close) + common_length(after, text[match.end() + len(close) :])

    return Body([(match.start() - len(head), end(match)) for match in matches], calls, arguments)


def _typed(for_string: str, write: CallWriter) -> tuple[str, Json]:
    """The markup between a key and its value, with `{type}` for a word that depends on the value's type."""
    ours, types, typed = re.split(r"(\w+)", for_string), {}, for_string
    for type, value in _OF_EACH_TYPE.items():
        theirs = re.split(r"(\w+)", with_arguments(write, **{KEYS[0]: value}).partition(KEYS[0])[2])
        pairs = list(zip(ours[1::2], theirs[1::2], strict=False))
        place = next((n for n, (one, other) in enumerate(pairs) if one != other), None)
        if place is not None and pairs[place][0] != "CDATA":
            types["string"], types[type] = pairs[place]
            typed = "".join([*ours[: 2 * place + 1], "{type}", *ours[2 * place + 2 :]])
    if len(others := {word for type, word in types.items() if type != "string"}) == 1:
        return typed, {"string": types["string"], "other": others.pop()}
    return typed, types

"""Derives a table's [calls] and [arguments] from turns of one call and of two."""

import re

from thinkrelay.model.detect.bodies import find_body, with_placeholders
from thinkrelay.model.detect.call_probes import FIRST, SECOND, CallWriter, with_arguments
from thinkrelay.model.detect.lexer import Lexer, leading_space
from thinkrelay.model.template.markup import closers_of
from thinkrelay.model.template.renderer import Json

# Where a template writes only the id, no probe shows how the model names the tool. This is the known way.
_NAME_IN_ID = {"id": "functions.{name}:{index}", "name_prefix": "functions."}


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

"""Finds a call that went to the client as content.

In every syntax a call is a tool's name, then nothing but markup, then its arguments. So an offered name
is a call where it stands beside a call's marker, or where arguments follow it: as JSON, in tags or as
Python. A name that a sentence leads up to or quotes is prose. Each name costs a bounded look around it.
"""

import re
from collections.abc import Collection, Sequence

from thinkrelay.diagnostics.markers import CALL_MARKER
from thinkrelay.parsers import Tool
from thinkrelay.schema.allowance import Allowance

_BEFORE, _AFTER = 160, 400  # So many characters around a name are read.

_WORD = re.compile(r"[\w-]+")
_BESIDE_MARKUP = re.compile(r"""(?<![\w-])[\w-]++(?=\s{0,64}+(?:["'<>\[({:`]|json|code|commentary))""")
_NAMESPACE = re.compile(r"\b(?:functions|tools|default_api)\.\Z")
_SENTENCE_GOES_ON = re.compile(r"""[\w,] ["'*]{0,2}\Z""")
_TWO_WORDS = re.compile(r"\w,? \w++(?!=)")

_QUOTE = r"""\\?["']"""
_KEY = rf"(?:{_QUOTE})?([\w-]++)(?:{_QUOTE})?\s*+:\s*+"
_OBJECT = rf"\{{\s*+(?:{_KEY}|\}})"
# This is punctuation, a tag, a marker with an id, a fence, an attribute, or what is glued to a tag.
_MARKUP = re.compile(
    r"""(?:[\s"'>`]|:\d*|<[^<>\n]{1,80}>|\[[A-Z_]+\]\w*|json|code|commentary|\w+="[^"\n]*"|[^\s<>{]{1,32}(?=<))*+"""
)
_TAG_OF_KEY = re.compile(r"<[^<>/]*key[^<>]*>[\w-]*|<[^<>]*>")
_ARGUMENTS = re.compile(_OBJECT)
_MEMBER = re.compile(rf"""\s*+,\s*+{_KEY}(?:["']?({_OBJECT})|"(?:[^"\\]|\\.)*+"|'[^']*+'|[\w.-]++)?""")
_AS_VALUE = re.compile(rf"""(\}}\s*+,\s*+)?(?<![\w-]){_KEY}["']\Z""")
_NAMING_KEY = re.compile("name|tool|function|action")
_ARGUMENTS_KEY = re.compile("arg|param|input")
_STATEMENT_BEGINS = re.compile(r"""(?:\A\s*`?|[\[>]\s*|[^\w\s.(=`"']|[.:!] |\), |print\()\Z""")
_PYTHON = re.compile(r"""\(\s*+(?:(?:\{\s*+)?["']?(\w++)["']?\s*+[=:](?!=)|\)(?=[\])<,`]|[ \t]*+$))""", re.M)


def call_as_text(content: str, tools: Sequence[Tool], allowance: Allowance) -> int | None:
    """Where the name of the first such call begins. Raises `TooCostly` if the allowance runs out."""
    if not (tools and ("{" in content or "<" in content or "(" in content)):
        return None
    by_last_word: dict[str, list[Tool]] = {}
    for tool in tools:
        by_last_word.setdefault(_last_word(tool.name), []).append(tool)
    for word in _BESIDE_MARKUP.finditer(content):
        for tool in by_last_word.get(word[0], ()):
            allowance.require()
            end = word.end()
            start = end - len(tool.name)
            if content.endswith(tool.name, 0, end):
                before = _NAMESPACE.sub("", content[max(start - _BEFORE, 0) : start])
                if _is_call(tool, before, content[end : end + _AFTER]):
                    return start
    return None


def _last_word(name: str) -> str:
    return name if name.isidentifier() else "".join(_WORD.findall(name)[-1:])


def _is_call(tool: Tool, before: str, after: str) -> bool:
    line = before.rpartition("\n")[2]
    if _is_quoted(line, after.partition("\n")[0]) or (_SENTENCE_GOES_ON.search(line) and "), " not in line):
        return False
    schema = tool.parameters or {}
    keys = properties if isinstance(properties := schema.get("properties"), dict) else {}

    def fits(key: str | None) -> bool:
        """Whether the tool's arguments can begin with this key, or be empty if it is None."""
        return not schema.get("required") if key is None else key in keys or not keys

    markup = after[: found.end()] if (found := _MARKUP.match(after)) else ""
    if _follows_marker(before) or CALL_MARKER.search(markup):
        return True
    if "<" in markup and line.endswith(("<", ">", "=", '="')) and _has_tag_of(keys, markup):
        return True
    if arguments := _ARGUMENTS.match(after, len(markup)):
        return fits(arguments[1]) and (bool(keys) or arguments[1] is None)
    if python := _PYTHON.match(after):
        return fits(python[1]) and bool(_STATEMENT_BEGINS.search(line))
    return _is_named_in_object(keys, before, after)


def _is_quoted(line: str, rest: str) -> bool:
    """Whether this is inline code with other words on its line."""
    in_code = line.replace("```", "").count("`") % 2 == 1
    return in_code and not (line.lstrip().startswith("`") and rest.rstrip().endswith("`"))


def _follows_marker(before: str) -> bool:
    ends = [marker.end() for marker in CALL_MARKER.finditer(before)]
    between = before[ends[-1] :] if ends else ""
    return bool(ends) and len(between) < 40 and between.count("\n") < 2 and not _TWO_WORDS.search(between)


def _has_tag_of(keys: Collection[str], markup: str) -> bool:
    return any(word in keys for tag in _TAG_OF_KEY.findall(markup) for word in _WORD.findall(tag))


def _is_named_in_object(keys: Collection[str], before: str, after: str) -> bool:
    """Whether the name is one member's value, and the arguments are another or stand beside it."""
    if not (after.startswith(('"', "'")) and (named := _AS_VALUE.search(before))):
        return False
    surely_a_name, at = bool(_NAMING_KEY.search(named[2])), 1
    while member := _MEMBER.match(after, at):
        key, is_object, first_key = member.groups()
        if surely_a_name and key in keys:
            return True
        if key == "description" or (first_key in ("type", "properties") and first_key not in keys):
            return False  # This is the tool's definition.
        if is_object and (first_key in keys or _ARGUMENTS_KEY.search(key)):
            return True
        at = member.end()
    return surely_a_name and bool(named[1])

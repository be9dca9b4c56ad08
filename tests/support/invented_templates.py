"""Chat templates that no model has: each call syntax, in markers drawn at random."""

import json
import re
import string

from support.models import tiny_checkpoint

# In these fragments @A@ is a marker, @/A@ is its closer, and `c` is a call's function.
NAME, ARGUMENTS = "{{ c.name }}", "{{ c.arguments | tojson }}"
OBJECT = '{"name": "' + NAME + '", "@word@": ' + ARGUMENTS + "}"
BARE = "{{ v if v is string else v | tojson }}"
CDATA = "{{ '<![CDATA[' ~ v ~ ']]>' if v is string and ('<' in v or '\\n' in v) else v }}"
TYPE = "{{ 'text' if v is string else 'data' }}"
MACROS = (
    "{% macro nest(k, v) %}@N@<{{ k }}>{% if v is mapping %}{% for a, b in v.items() %}{{ nest(a, b) }}"
    "{% endfor %}{% elif v is iterable and v is not string %}{% for b in v %}{{ nest('@word@', b) }}"
    "{% endfor %}{% else %}" + BARE + "{% endif %}@N@</{{ k }}>{% endmacro %}"
)


def each(element, between=""):
    return "{% for k, v in c.arguments.items() %}" + element + _between(between) + "{% endfor %}"


def _between(text):
    return "{{ '' if loop.last else " + json.dumps(text) + " }}"


PYTHON = NAME + "(" + each("{{ k }}={{ v | tojson }}", ", ") + ")"
PRINTED = NAME + "(" + each("{{ k }}={{ ([v] | string)[1:-1] }}", ", ") + ")"
# Each is the markup before all calls, one call, what stands between two, and the markup after them.
SYNTAXES = {
    "object": ("", f"@C@\n{OBJECT}\n@/C@", "\n", ""),
    "objects with no closer": ("@S@", OBJECT, "", ""),
    "array": ("@S@[", OBJECT, ", ", "]@/S@"),
    "array with no marker": ("[", OBJECT, ", ", "]"),
    "array with the id last": ("@S@[", OBJECT[:-1] + ', "id": "{{ call.id }}"}', ", ", "]"),
    "array with a number first": (
        "@S@[\n  ",
        '{"n": "{{ loop.index0 }}", "tool": "' + NAME + '", "with": ' + ARGUMENTS + "}",
        ",\n  ",
        "\n]@/S@",
    ),
    "name as the key": ("@S@[", '{"' + NAME + '": ' + ARGUMENTS + "}", ", ", "]@/S@"),
    "header and JSON": ("@S@", f"@C@{NAME}@M@{ARGUMENTS}@/C@", "", "@/S@"),
    "header with an id": ("", "@C@{{ call.id }}@K@" + f"{NAME}@M@{ARGUMENTS}", "", ""),
    "Python list": ("@S@[", PRINTED, ", ", "]@/S@"),
    "Python list with no marker": ("[", PYTHON, ", ", "]"),
    "Python lines": ("@S@", PYTHON, "\n", "@/S@"),
    "keys and values": (
        "",
        f"@C@{NAME}\n" + each("@K@{{ k }}@/K@\n@V@" + BARE + "@/V@\n") + "@/C@",
        "\n",
        "",
    ),
    "keys and values in a row": (
        "@S@",
        f"@C@{NAME}@M@" + each("@K@{{ k }}@/K@@V@" + BARE + "@/V@") + "@/C@",
        "",
        "@/S@",
    ),
    "values on their own lines": (
        "",
        f"@S@\n<@c@={NAME}>\n" + each("<@k@={{ k }}>\n" + BARE + "\n</@k@>\n") + "</@c@>\n@/S@",
        "\n",
        "",
    ),
    "typed attributes": (
        "@S@\n",
        f'<@c@ name="{NAME}">\n'
        + each('<@k@ name="{{ k }}" as="' + TYPE + '">' + BARE + "</@k@>\n")
        + "</@c@>",
        "\n",
        "\n@/S@",
    ),
    "Python values": ("@S@", f"<@c@={NAME}>" + each("<@k@={{ k }}>{{ v }}</@k@>") + "</@c@>", "", "@/S@"),
    "CDATA": ("", f'<@c@ id="{NAME}">' + each('<@k@ id="{{ k }}">' + CDATA + "</@k@>") + "</@c@>", "\n", ""),
    "nested XML": (
        "@S@\n",
        f'@N@<@c@ name="{NAME}">' + each("{{ nest(k, v) }}") + "@N@</@c@>",
        "\n",
        "\n@/S@",
    ),
}
# Each is how a turn shows its thought and its answer, and how the prompt ends.
THOUGHT = "{% if m.reasoning_content %}@T@{{ m.reasoning_content }}@/T@{% endif %}"
FRAMINGS = {
    "no thought": ("", "{{ m.content }}", ""),
    "thought": (THOUGHT, "{{ m.content }}", "{% if brief %}@T@@/T@{% endif %}"),
    "opened by the prompt": ("@T@\n{{ m.reasoning_content }}\n@/T@\n\n", "{{ m.content }}", "@T@\n"),
    "marked answer": (THOUGHT, "{% if m.content %}@A@{{ m.content }}@/A@{% endif %}", ""),
    "sentences": (
        THOUGHT.replace("@T@", "I mull it over: ").replace("@/T@", " So I say: "),
        "{{ m.content }}",
        "",
    ),
    "messages": (
        "{% if m.reasoning_content %}@T@{{ m.reasoning_content }}@E@@B@assistant{% endif %}",
        "{% if m.tool_calls %}@F@{% else %}@A@{{ m.content }}{% endif %}",
        "",
    ),
}
SPELLINGS = [
    ("<{}>", "</{}>"),
    ("<|{}_start|>", "<|{}_end|>"),
    ("[{}]", "[/{}]"),
    ("<ns:{}>", "</ns:{}>"),
    ("⟦{}⟧", "⟦{}·⟧"),
    ("##{}##", "##{}_##"),
]


class Invented:
    def __init__(self, rng, syntax, framing):
        self._rng, self._spelling, self.markers = rng, rng.choice(SPELLINGS), {}
        before, call, between, after = SYNTAXES[syntax]
        thought, answer, ending = FRAMINGS[framing]
        calls = "{% if m.tool_calls %}" + before + "{% for call in m.tool_calls %}{% set c = call.function %}"
        calls += call + _between(between) + "{% endfor %}" + after + "{% endif %}"
        role = "" if framing == "messages" else "\n"
        source = MACROS + "{% if tools %}@B@system\n{{ tools | tojson }}<|stop|>{% endif %}"
        source += "{% for m in messages %}@B@{{ m.role }}" + role + "{% if m.role == 'assistant' %}"
        source += thought + answer + calls + "{% else %} {{ m.content }}{% endif %}<|stop|>{% endfor %}"
        source += "{% if add_generation_prompt %}@B@assistant" + role + ending + "{% endif %}"
        # The sandbox would trim a newline that follows a block.
        source = re.sub(r"\n *(?![^{]*\}\})", lambda blank: "{{ " + json.dumps(blank[0]) + " }}", source)
        self.source = re.sub(r"@(/?)([A-Z]|[a-z]+)@", self._marker, source)
        # Markers that are spelled like no tag are always tokens, and the others are in half of the models.
        tokens = self._spelling[0].startswith("#") or rng.random() < 0.5
        spelled = [
            form.format(word)
            for key, word in self.markers.items()
            if key.isupper()
            for form in self._spelling
        ]
        self.checkpoint = tiny_checkpoint(self.source, ["<|stop|>"], spelled if tokens else [])

    def _marker(self, match):
        word = self.markers.setdefault(match[2], "".join(self._rng.choices(string.ascii_lowercase, k=6)))
        return self._spelling[bool(match[1])].format(word) if match[2].isupper() else word

"""Our sandbox gives what transformers' own sandbox does, errors included."""

import pytest
from jinja2.exceptions import SecurityError, UndefinedError
from transformers.utils.chat_template_utils import _compile_jinja_template

from thinkrelay.model.template.jinja import Sandbox

MESSAGES = [
    {"role": "user", "items": 3, "_own": "x", "call": {"function": {"name": "é", "b": [1], "a": None}}},
    {"role": "tool", "first": "no loop"},
    {"role": "tool"},
]
MACRO = "{% macro m(a, b='B') %}[{{ a }}{{ b }}]{% endmacro %}"
EACH_MESSAGE = [
    "{{ x.role }}{{ x['role'] }}{{ x.none is defined }}{{ x['none'] is defined }}{{ x._own }}",
    "{{ x['items'] is number }}{{ x.items is number }}{{ x.get('role') }}{{ x['get']('role') }}",
    "{{ x.call.function.name }}",
    "{{ x['none']['further'] }}",
    "{{ x.role.upper() }}{{ x.role['upper']() }}{{ x.role[0] }}",
    "{{ x.role.__class__.__name__ }}",
    "{{ x['__class__'].__name__ }}",
    "{{ x.update({'a': 1}) }}",
    "{{ x['pop']('role') }}",
    "{{ '{0.__class__.__name__}'.format(x) }}",
    "{{ loop.index }}{{ loop.index0 }}{{ loop.first }}{{ loop.last }}{{ loop.length }}{{ loop['last'] }}",
    "{{ loop.previtem is defined and loop.previtem.role }}{{ (loop.nextitem or {}).role }}",
    "{{ loop._iterator.send }}",
    "{% macro own(loop) %}{{ loop.first }}{% endmacro %}{{ own(x) }}",
    MACRO + "{{ m() }}{{ m(1) }}{{ m(1, 2) }}{{ m(b=x.role) }}{{ m(*[1, 2]) }}",
    MACRO + "{{ m(1, 2, 3) }}",
    MACRO + "{% autoescape true %}{{ m('<') }}{% endautoescape %}",
    "{% macro m(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ m(1) }}{{ m(1, 2) }}{{ m(1, c=3) }}",
    "{% macro m() %}<{{ caller() }}>{% endmacro %}{% call m() %}{{ x.role }}{% endcall %}",
    "{{ x | tojson }}{{ x | tojson(indent=1) }}{{ x | tojson(ensure_ascii=true) }}{{ x | tojson }}",
    "{{ x | tojson(sort_keys=true) }}{{ x | tojson(true) }}{{ x | tojson(ensure_ascii=false) }}",
    "{% for n in range(50) %}{{ {'n': n} | tojson }}{% endfor %}",
    "{{ x | tojson(separators=(',', ':')) }}{{ '<&>' | tojson }}",
    "  {% if loop.first %}\n{% continue %}{% endif %}\n{{ x.role }}{% break %}",
    "{% set a = 1 %}{% generation %}\n{% set a = 2 %}{{ x.role }}{{ a }}{% endgeneration %}{{ a }}",
    "{{ raise_exception('no ' ~ x.role) }}",
    "{{ strftime_now('%%') }}{{ strftime_now('%Y') | length }}",
    "{{ dict(x, a=1).a }}{{ dict.fromkeys('ab') }}",
    "{% set ns = namespace({'a': 1}, self=2) %}{% set ns.a = ns.a + 1 %}{{ ns.a }}{{ ns.self }}{{ ns.b }}",
    "{{ x.role.format() }}{{ '{0.__class__.__name__}'.format(x) }}",
    "{{ x.role is string }}{{ x.items is string }}{{ x.a is undefined }}{{ x.a is not defined or 1 }}",
    "{{ x.role is string(1) }}",
    *(
        f"{{% for y in [x, x.role, x.a, none, 1, [x], (1,), x.keys()] %}}{{{{ y is {test} }}}}{{% endfor %}}"
        for test in ("none", "mapping", "iterable", "sequence")
    ),
    "{{ x | items | map('first') | list }}{{ x.a | items | list }}{{ x.role | items | list }}",
    "{{ loop.previtem.role }}",
    "{% for y in x if y != 'role' %}{{ loop.index }}{{ loop.first }}{{ loop.previtem }}{% endfor %}",
    "{{ (x.role ~ ' ') | trim }}|{{ x.a | trim }}|{{ x.role | trim('tu') }}",
    "{{ loop.index | trim }}{% filter trim %} {{ x.role }} {% endfilter %}",
    "{% autoescape true %}{{ (x.role ~ '< ') | safe | trim }}{{ (x.role ~ '<') | trim }}{% endautoescape %}",
    "{% set ns = namespace(a=x.role) %}{{ ns }}{{ ns['a'] }}{{ ns | attr('a') }}{{ ns.mro is defined }}",
    "{{ [1].index(1) }}{{ [1].append(2) }}",
]


def outcome(template):
    try:
        return template.render(messages=MESSAGES)
    except Exception as error:
        return type(error), str(error)


@pytest.mark.parametrize("body", EACH_MESSAGE)
def test_a_template_runs_as_in_transformers(body):
    source = "{% for x in messages %}" + body + "{% endfor %}"
    ours = Sandbox().from_string(source)
    assert outcome(ours) == outcome(ours) == outcome(_compile_jinja_template(source))


@pytest.mark.parametrize(
    "source",
    [
        "{{ dict.clear(messages[0]) }}",
        "{{ namespace(__html__=1) }}",
        "{{ namespace(a=1).__dict__.a }}",
        "{{ namespace(a=1)['__class__'].__name__ }}",
        "{% set ns = namespace() %}{% set ns.__html__ = 1 %}",
    ],
)
def test_what_transformers_forbids_is_forbidden(source):
    for template in (Sandbox().from_string(source), _compile_jinja_template(source)):
        assert outcome(template)[0] in (SecurityError, UndefinedError)

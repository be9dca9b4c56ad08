"""Small chat templates, each with the demands of a family that trl does not ship."""

# Like Mistral's: it wants ids of nine characters, and turns that alternate.
STRICT = """
{%- for m in messages | rejectattr('tool_calls') | selectattr('role', 'ne', 'tool') %}
{%- if m.role != loop.cycle('user', 'assistant') %}{{ raise_exception('roles must alternate') }}{% endif %}
{%- endfor %}
{%- if tools %}{{ tools | tojson }}{% endif %}
{%- for m in messages %}
{%- if m.role == 'user' %}[INST]{{ m.content }}[/INST]
{%- elif m.role == 'tool' %}[TOOL_RESULTS]{{ m.tool_call_id }}:{{ m.content }}
{%- else %}{{ m.content }}
{%- for c in m.tool_calls %}[TOOL_CALLS]{{ c.function.name }}[CALL_ID]{{ c.id }}[ARGS]
{{- c.function.arguments | tojson }}
{%- endfor %}<|im_end|>
{%- endif %}
{%- endfor %}"""
# Like Kimi K2's: a call's name appears only in its id.
NAME_IN_ID = """
{%- if tools %}{{ tools | tojson }}{% endif %}
{%- for m in messages %}<|im_start|>{{ m.role }} {{ m.tool_call_id }}:{{ m.content }}
{%- if m.tool_calls %}<|tool_calls_section_begin|>
{%- for c in m.tool_calls %}<|tool_call_begin|>{{ c.id }}<|tool_call_argument_begin|>
{{- c.function.arguments | tojson }}<|tool_call_end|>
{%- endfor %}<|tool_calls_section_end|>
{%- endif %}<|im_end|>
{%- endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant :{% endif %}"""
# Like Mistral Small's: it also leaves out the text beside calls, and refuses an empty answer.
DROPS_TEXT = STRICT.replace(
    "{%- else %}{{ m.content }}",
    "{%- elif not m.content and not m.tool_calls %}{{ raise_exception('an answer needs text') }}"
    "{%- else %}{{ '' if m.tool_calls else m.content }}",
)
# Like Command R's and Mistral Nemo's: it shows one result an id, and system text only before a last question.
FORGETFUL = """
{%- set seen = namespace(ids=[]) %}
{%- if tools %}{{ tools | tojson }}{% endif %}
{%- for m in messages if m.role != 'system' or messages[-1].role == 'user' %}
{%- if m.tool_call_id not in seen.ids %}<|im_start|>{{ m.role }} {{ m.content }}
{%- for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}<|im_end|>
{%- endif %}
{%- if m.role == 'tool' %}{% set seen.ids = seen.ids + [m.tool_call_id] %}{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant {% endif %}"""
# Like MiniMax's and SmolLM3's: plain text parts its results, and it takes /think out of any text.
PLAIN_MARKUP = """
{%- if tools %}{{ tools | tojson }}{% endif %}
{%- for m in messages %}
{%- if m.role == 'tool' %}<result>{{ m.content }}</result>
{%- else %}<|im_start|>{{ m.role }} {{ m.content.replace('/think', '').split('<cut>')[-1] }}
{%- for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}<|im_end|>
{%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant {% endif %}"""

WRITTEN = {"strict": STRICT, "name-in-id": NAME_IN_ID, "drops-text": DROPS_TEXT, "forgetful": FORGETFUL}

import json
import re

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from support.conversations import ASK, TIDE, call, chat, result
from support.models import FAMILIES
from thinkrelay.model import Message

TAKE_TEXT_ARGUMENTS = {"deepseek-r1", "deepseek-v3.1"}  # and show no tools
HISTORIES = {
    "question": [ASK],
    "spaces": [Message("system", " Be brief. \n"), Message("user", "\n naïve a<b [x] 潮 <  \n")],
    "empty": [Message("user", "")],
    "repeated": [ASK, Message("assistant", "Noon.", reasoning="Look it up."), ASK],
    "tool loop": [ASK, Message("assistant", reasoning="Look.", calls=(call(port="Å", n=1.0),)), result()],
    "empty result": [ASK, Message("assistant", calls=(call(think=[True, None]),)), result("")],
}


def reference(folder, family, messages, tools, **options):
    def as_dict(message):
        entry = {"role": message.role, "content": message.content}
        for past in message.calls:
            arguments = past.arguments if family in TAKE_TEXT_ARGUMENTS else json.loads(past.arguments)
            function = {"name": past.name, "arguments": arguments}
            entry["tool_calls"] = [{"id": past.id, "type": "function", "function": function}]
        further = {"reasoning_content": message.reasoning, "tool_call_id": message.call_id}
        return entry | {key: value for key, value in further.items() if value}

    settings = json.loads((folder / "tokenizer_config.json").read_text())
    functions = [{"name": t.name, "description": t.description, "parameters": t.parameters} for t in tools]
    [text], _ = render_jinja_template(
        [[as_dict(message) for message in messages]],
        tools=[{"type": "function", "function": function} for function in functions] or None,
        chat_template=(folder / "chat_template.jinja").read_text(),
        **{key: settings[key] for key in ("bos_token", "eos_token") if settings[key]},
        **options,
    )
    return text


@pytest.mark.parametrize("family", FAMILIES)
def test_ids_equal_transformers_own(family, model_of, folder_of):
    model, tools = model_of(family), () if family in TAKE_TEXT_ARGUMENTS else (TIDE,)
    for name, messages in HISTORIES.items():
        for kwargs in ({}, {"enable_thinking": False, "thinking": True}):
            text = reference(folder_of(family), family, messages, tools, add_generation_prompt=True, **kwargs)
            prompt = model.render(chat(*messages, tools=tools, template_kwargs=kwargs))
            # Harmony shows a result as it is, where GPT-OSS's template makes a JSON string of it.
            text = re.sub(
                r'(?<=<\|message\|>)"[^<]*"(?=<\|end\|>)', lambda quoted: json.loads(quoted[0]), text
            )
            assert model.decode(prompt.ids) == text, name
            assert list(prompt.ids) == model.tokenizer.encode(text, add_special_tokens=False).ids, name
            assert text.endswith(prompt.tail)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("start", ["High tide is", "High tide is ", ""])
def test_a_continued_message_equals_transformers_own(family, start, model_of, folder_of):
    model, messages = model_of(family), [ASK, Message("assistant", start)]
    prompt = model.render(chat(*messages, tools=(), continue_final_message=True))
    text = reference(folder_of(family), family, messages, (), continue_final_message=True)
    assert model.decode(prompt.ids) == text

"""Stand-ins for checkpoints that ship Python, written to the interface that vLLM and SGLang call.

Each notes the id of every process that runs its code, in the file `ran` beside it.
"""

import json
from base64 import b64encode

from tokenizers import Tokenizer

from support.models import QWEN, Family, base_tokenizer_file, build_model

NOTE = """
import json, os
def note(folder):
    with open(os.path.join(folder, "ran"), "a") as ran:
        print(os.getpid(), file=ran)
print("A checkpoint's code may print.")
"""
QWEN4 = """
from transformers import TokenizersBackend

class Qwen4Tokenizer(TokenizersBackend):
    def apply_chat_template(self, conversation, tools=None, add_generation_prompt=False, tokenize=True,
                            enable_thinking=None, reasoning_effort=None, preserve_thinking=True):
        note(self.name_or_path)
        import torch, transformers  # Such code often imports late.
        assert isinstance(self, transformers.PreTrainedTokenizerBase)
        effort = reasoning_effort or ("off" if enable_thinking is False else "high")
        if effort not in ("off", "low", "high", "xhigh") or enable_thinking == (effort == "off"):
            raise ValueError(f"unsupported reasoning_effort {effort}")
        text = f"<|im_start|>system\\nReasoning effort is set to {effort}."
        text += "".join(f"\\n{json.dumps(tool)}" for tool in tools or ()) + "<|im_end|>\\n"
        while conversation:
            message = conversation.pop(0)
            role, body = message["role"], message["content"]
            if role == "assistant":
                thought = message.get("reasoning_content", "") if preserve_thinking else ""
                calls = [call["function"] for call in message.get("tool_calls", ())]
                written = "\\n".join(map(write_call, calls))
                body = f"<think>\\n{thought}\\n</think>\\n\\n" + "\\n\\n".join(filter(None, [body, written]))
            elif role == "tool":
                role, body = "user", f"<tool_response>\\n{body}\\n</tool_response>"
            text += f"<|im_start|>{role}\\n" + body + "<|im_end|>\\n"
        if add_generation_prompt:
            text += "<|im_start|>assistant\\n<think>\\n" + "\\n</think>\\n\\n" * (effort == "off")
        return self.encode(text, add_special_tokens=False) if tokenize else text

def write_call(call):
    values = {key: one if isinstance(one, str) else json.dumps(one) for key, one in call["arguments"].items()}
    inside = "".join(f"<parameter={key}>\\n{value}\\n</parameter>\\n" for key, value in values.items())
    return f"<tool_call>\\n<function={call['name']}>\\n{inside}</function>\\n</tool_call>"
"""
KIMI_PIECES = [
    r"[\p{Han}]+",
    r"[\p{L}&&[^\p{Han}]]+",
    r"\p{N}{1,3}",
    r" ?[^\s\p{L}\p{N}]+",
    r"\s+(?!\S)",
    r"\s+",
]
KIMI = f"""
from transformers import PreTrainedTokenizer

class TikTokenTokenizer(PreTrainedTokenizer):
    vocab_files_names = {{"vocab_file": "tiktoken.model"}}
    num_reserved_special_tokens = 32
    pat_str = "|".join({KIMI_PIECES!r})
    vocab_size = 0

    def get_vocab(self):
        return {{}}
"""
KIMI_K3 = """
    def apply_chat_template(self, conversation, tools=None, tokenize=False, add_generation_prompt=True,
                            thinking=True, **kwargs):
        note(self.name_or_path)
        effort = kwargs.get("thinking_effort", "max")
        if effort not in ("low", "high", "max"):
            raise ValueError("unsupported thinking_effort")
        notes = [json.dumps(tools)] * bool(tools) + [f"thinking_effort={effort}"] * bool(thinking)
        late = [f"{key}={json.dumps(kwargs[key])}" for key in kwargs if key == "tool_choice"]
        if kwargs.get("tool_choice") and not isinstance(kwargs["tool_choice"], str):
            late = []
        if response_format := kwargs.get("response_format"):
            late.append(json.dumps(response_format["json_schema"]["schema"]))
        before, after = ([{"role": "system", "content": one} for one in texts] for texts in (notes, late))
        text = "".join(map(write_message, [*before, *conversation, *after]))
        if add_generation_prompt:
            text += opener("message", role="assistant") + opener("think" if thinking else "response")
        return text

def opener(tag, **attributes):
    return f"<|open|>{tag}" + "".join(f' {key}="{value}"' for key, value in attributes.items()) + "<|sep|>"

def element(tag, body, **attributes):
    return opener(tag, **attributes) + body + f"<|close|>{tag}<|sep|>"

TYPES = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}

def write_call(index, call):
    arguments = "".join(
        element("argument", one if isinstance(one, str) else json.dumps(one), key=key, type=TYPES[type(one)])
        for key, one in call["function"]["arguments"].items()
    )
    return element("call", arguments, tool=call["function"]["name"], index=index + 1)

def write_message(message):
    body = message["content"]
    if message["role"] == "assistant":
        thought = message.get("reasoning_content")
        body = (element("think", thought) if thought else "") + element("response", body)
        if calls := message.get("tool_calls"):
            body += element("tools", "".join(write_call(*one) for one in enumerate(calls)))
    return element("message", body, role=message["role"]) + "<|end_of_msg|>"
"""
KIMI_K25_TEMPLATE = """
{%- if tools %}<|im_system|>tool_declare<|im_middle|>{{ tools_ts_str or tools | tojson }}<|im_end|>{% endif %}
{%- for message in messages %}<|im_system|>{{ message.role }}<|im_middle|>{{ message.content }}
    {%- if message.tool_calls %}<|tool_calls_section_begin|>
        {%- for call in message.tool_calls %}<|tool_call_begin|>{{ call.id }}<|tool_call_argument_begin|>
            {{- call.function.arguments | tojson }}<|tool_call_end|>
        {%- endfor %}<|tool_calls_section_end|>
    {%- endif %}<|im_end|>
{%- endfor %}
{%- if add_generation_prompt %}<|im_system|>assistant<|im_middle|>{% endif %}"""
KIMI_K25_TOKENS = (
    "<|im_end|> <|im_system|> <|im_middle|> <|tool_calls_section_begin|> <|tool_calls_section_end|> "
    "<|tool_call_begin|> <|tool_call_argument_begin|> <|tool_call_end|>"
)


def qwen4(folder):
    build_model(Family("qwen3", "qwen4", *QWEN), folder)
    (folder / "chat_template.jinja").unlink()
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    return _with_class(folder, settings, "tokenization_qwen4", "Qwen4Tokenizer", QWEN4)


def kimi_k25(folder):
    _kimi(folder, KIMI_K25_TOKENS, KIMI)
    (folder / "chat_template.jinja").write_text(KIMI_K25_TEMPLATE)
    return folder


def kimi_k3(folder):
    return _kimi(folder, "<|end_of_msg|> <|open|> <|close|> <|sep|>", KIMI + KIMI_K3)


def ranks():
    """Every byte, and then some words of SmolLM2's vocabulary."""
    tokenizer = Tokenizer.from_file(base_tokenizer_file())
    texts = (tokenizer.decode([id]) for id in range(300, 6000))
    words = [bytes([byte]) for byte in range(256)] + [text.encode() for text in texts if text.isascii()]
    return {word: rank for rank, word in enumerate(dict.fromkeys(words))}


def _kimi(folder, tokens, code):
    """The first token ends a turn. The added tokens' ids have gaps, as Kimi's do."""
    words = ranks()
    folder.mkdir(exist_ok=True)
    (folder / "tiktoken.model").write_bytes(
        b"".join(b"%s %d\n" % (b64encode(w), n) for w, n in words.items())
    )
    added = {len(words) + 2 * n: {"content": text, "special": n < 2} for n, text in enumerate(tokens.split())}
    settings = {"added_tokens_decoder": added, "eos_token": tokens.split()[0]}
    return _with_class(folder, settings, "tokenization_kimi", "TikTokenTokenizer", code)


def _with_class(folder, settings, module, name, code):
    (folder / f"{module}.py").write_text(NOTE + code)
    settings |= {"tokenizer_class": name, "auto_map": {"AutoTokenizer": [f"{module}.{name}", None]}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder

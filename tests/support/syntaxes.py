"""Writers of each family's syntax, independent of the format tables that they test."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from xml.sax.saxutils import escape

from thinkrelay.parsers import FORMATS, reasoning_prefill


def as_json(value):
    return json.dumps(value, ensure_ascii=False)


def bare(value):
    return value if isinstance(value, str) else as_json(value)


def each(arguments, element):
    return "".join(element(key, value) for key, value in arguments.items())


def hermes(name, arguments, index, pad="\n"):
    return f"<tool_call>{pad}{as_json({'name': name, 'arguments': arguments})}{pad}</tool_call>"


def qwen_xml(name, arguments, index):
    def element(key, value):
        written = as_json(value) if isinstance(value, dict | list) else value
        return f"<parameter={key}>\n{written}\n</parameter>\n"

    return f"<tool_call>\n<function={name}>\n{each(arguments, element)}</function>\n</tool_call>"


def glm(name, arguments, index, pad=""):
    def element(key, value):
        return f"<arg_key>{key}</arg_key>{pad}<arg_value>{bare(value)}</arg_value>{pad}"

    return f"<tool_call>{name}{pad}{each(arguments, element)}</tool_call>"


def kimi_k2(name, arguments, index):
    id = f"functions.{name}:{index}"
    return f"<|tool_call_begin|>{id}<|tool_call_argument_begin|>{as_json(arguments)}<|tool_call_end|>"


def kimi_k3(name, arguments, index):
    types = {str: "string", bool: "boolean", type(None): "null", list: "array", dict: "object"}

    def element(key, value):
        key, kind = escape(key, {'"': "&quot;"}), types.get(type(value), "number")
        return f'<|open|>argument key="{key}" type="{kind}"<|sep|>{bare(value)}<|close|>argument<|sep|>'

    head = f'<|open|>call tool="{name}" index="{index + 1}"<|sep|>'
    return f"{head}{each(arguments, element)}<|close|>call<|sep|>"


def deepseek_r1(name, arguments, index):
    return deepseek_v3("function", arguments, index, f"{name}\n```json\n{as_json(arguments)}\n```")


def deepseek_v3(name, arguments, index, body=None):
    return f"<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>{body or as_json(arguments)}<｜tool▁call▁end｜>"


def invoke(name, arguments, index, prefix=""):
    def element(key, value):
        marked = f' string="{as_json(isinstance(value, str))}"' if "DSML" in prefix else ""
        return f'<{prefix}parameter name="{key}"{marked}>{bare(value)}</{prefix}parameter>\n'

    inside = each(arguments, element) or "\n" * ("DSML" in prefix)
    return f'<{prefix}invoke name="{name}">\n{inside}</{prefix}invoke>'


def gemma_value(value):
    if isinstance(value, dict):
        return (
            "{" + ",".join(f"{key}:{gemma_value(value[key])}" for key in sorted(value, key=str.lower)) + "}"
        )
    if isinstance(value, list):
        return "[" + ",".join(map(gemma_value, value)) + "]"
    return f'<|"|>{value}<|"|>' if isinstance(value, str) else as_json(value)


def inkling(name, arguments, index):
    compact = json.dumps(arguments, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
    return f'{name}<|content_invoke_tool_json|>{{"name":"{name}","args":{compact}}}'


def muse(name, arguments, index):
    call = invoke(name, arguments, index, "atem:")
    return f" to={name}<|message|><atem:function_calls>\n{call}\n</atem:function_calls>"


@dataclass(frozen=True)
class Syntax:
    name: str
    call: Callable
    tokens: str  # the markers that a real vocabulary has as tokens, separated by spaces
    tail: str = ""  # of a prompt with thinking on
    thought: str = ""  # each of these three holds its text as {}
    text: str = "{}"
    section: str = "{}"
    between: str = ""  # calls
    next_message: str = ""
    value_closer: str = ""
    parallel: bool = True
    template: str = ""  # in the trl package

    @property
    def format(self):
        return FORMATS[self.name]

    @property
    def prefill(self):
        return reasoning_prefill(self.format, self.tail, thinks=True)

    def calls(self, calls):
        written = [self.call(name, arguments, index) for index, (name, arguments) in enumerate(calls)]
        return self.section.format((self.between + self.next_message).join(written)) if calls else ""

    def turn(self, reasoning="", content="", calls=()):
        thought = self.thought.format(reasoning) if reasoning or self.tail else ""
        text = self.text.format(content) if content or not self.next_message else ""
        ending = {"kimi-k3": "<|close|>message<|sep|>", "inkling": "<|end_message|>"}.get(self.name, "")
        return self.next_message.join(filter(None, [thought, text, self.calls(calls)])) + ending


def bound(call, **options):
    return lambda *parts: call(*parts, **options)


# fmt: off
THINK = "<think> </think>"
QWEN = f"{THINK} <tool_call> </tool_call>"
GLM = f"{QWEN} <arg_key> </arg_key> <arg_value> </arg_value>"
DEEPSEEK = (f"{THINK} <｜tool▁calls▁begin｜> <｜tool▁calls▁end｜> "
            "<｜tool▁call▁begin｜> <｜tool▁call▁end｜> <｜tool▁sep｜>")
DEEPSEEK_SECTION = "<｜tool▁calls▁begin｜>{}<｜tool▁calls▁end｜>"
DSML = {"between": "\n", "value_closer": "</｜DSML｜parameter>"}
MUSE = {
    "thought": " to=self<|message|>{}", "text": " to=user<|message|>{}",
    "next_message": "<|eom|><|start|>assistant", "value_closer": "</atem:parameter>",
}
SYNTAXES = [
    Syntax("qwen3", hermes, QWEN, "", "<think>\n{}\n</think>\n\n", section="\n{}", between="\n",
           template="qwen3"),
    Syntax("k-exaone", bound(hermes, pad=""), QWEN, "<think>\n", "{}\n</think>\n\n", between="\n"),
    Syntax("qwen3.5", qwen_xml, QWEN, "<think>\n", "{}\n</think>\n\n", section="\n\n{}", between="\n",
           value_closer="</parameter>", template="qwen3_5_think"),
    Syntax("nemotron-3-nano", qwen_xml, QWEN, "<think>\n", "{}\n</think>\n", section="\n{}\n", between="\n",
           value_closer="</parameter>", template="nemotron_3_nano"),
    Syntax("glm-4.6", bound(glm, pad="\n"), GLM, "", "\n<think>{}</think>\n", section="\n{}", between="\n",
           value_closer="</arg_value>", template="glm4moe"),
    Syntax("glm-5.3", glm, GLM, "<think>", "{}</think>", value_closer="</arg_value>", template="glm5_3"),
    Syntax("kimi-k2", kimi_k2, f"{THINK} <|tool_calls_section_begin|> <|tool_calls_section_end|> "
           "<|tool_call_begin|> <|tool_call_argument_begin|> <|tool_call_end|>", "", "<think>{}</think>",
           section="<|tool_calls_section_begin|>{}<|tool_calls_section_end|>"),
    Syntax("kimi-k3", kimi_k3, "<|open|> <|close|> <|sep|>", "<|open|>think<|sep|>",
           "{}<|close|>think<|sep|>", "<|open|>response<|sep|>{}<|close|>response<|sep|>",
           "<|open|>tools<|sep|>{}<|close|>tools<|sep|>", value_closer="<|close|>argument<|sep|>"),
    Syntax("deepseek-r1", deepseek_r1, DEEPSEEK, "<think>\n", "{}\n</think>\n\n", section=DEEPSEEK_SECTION,
           between="\n", template="deepseekv3"),
    Syntax("deepseek-v3.1", deepseek_v3, DEEPSEEK, "<think>", "{}</think>", section=DEEPSEEK_SECTION,
           template="deepseekv3_v5"),
    Syntax("deepseek-v3.2", bound(invoke, prefix="｜DSML｜"), f"{THINK} ｜DSML｜", "<think>", "{}</think>",
           section="\n\n<｜DSML｜function_calls>\n{}\n</｜DSML｜function_calls>", **DSML),
    Syntax("deepseek-v4", bound(invoke, prefix="｜DSML｜"), f"{THINK} ｜DSML｜", "<think>", "{}</think>",
           section="\n\n<｜DSML｜tool_calls>\n{}\n</｜DSML｜tool_calls>", **DSML),
    Syntax("minimax-m2", invoke, f"{THINK} <minimax:tool_call> </minimax:tool_call>", "<think>\n",
           "{}\n</think>\n\n", section="\n<minimax:tool_call>\n{}\n</minimax:tool_call>", between="\n",
           value_closer="</parameter>"),
    Syntax("gemma-4",
           lambda name, arguments, _: f"<|tool_call>call:{name}{gemma_value(arguments)}<tool_call|>",
           '<|channel> <channel|> <|tool_call> <tool_call|> <|"|>', "", "<|channel>thought\n{}\n<channel|>",
           value_closer='<|"|>', template="gemma4_v10"),
    Syntax("gpt-oss",
           lambda name, arguments, _: f" to=functions.{name}<|channel|>commentary json<|message|>"
           + as_json(arguments),
           "<|start|> <|end|> <|message|> <|channel|> <|constrain|>", "", "<|channel|>analysis<|message|>{}",
           "<|channel|>final<|message|>{}", next_message="<|end|><|start|>assistant", parallel=False,
           template="gptoss"),
    Syntax("muse-spark", muse, "<|start|> <|message|> <|eom|>", **MUSE, template="muse_spark_v3"),
    Syntax("muse-glimmer", muse, "<|start|> <|message|> <|eom|>", **MUSE, template="muse_glimmer_v2"),
    Syntax("inkling", inkling, "<|message_model|> <|content_text|> <|content_thinking|> <|end_message|> "
           "<|content_invoke_tool_json|>", "", "<|content_thinking|>{}", "<|content_text|>{}",
           next_message="<|end_message|><|message_model|>", template="inkling"),
    Syntax("mistral-small-3.2",
           lambda name, arguments, n: f"[TOOL_CALLS]{name}[CALL_ID]abcdefgh{n}[ARGS]{as_json(arguments)}",
           "[TOOL_CALLS] [CALL_ID] [ARGS]"),
    Syntax("llama-3.1", lambda name, arguments, _: as_json({"name": name, "parameters": arguments}),
           "<|python_tag|>", parallel=False, template="llama3_1"),
]
# fmt: on
BY_NAME = {syntax.name: syntax for syntax in SYNTAXES}


def name_of(syntax):
    return syntax.name

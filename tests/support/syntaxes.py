"""Writers of each family's syntax, independent of the format tables that they test."""

import json
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from xml.sax.saxutils import escape

from thinkrelay.parsers import FORMATS, format_from_dict, reasoning_prefill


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


def in_object(build, **options):
    return lambda *call: json.dumps(build(*call), ensure_ascii=False, **options)


def python_call(name, arguments, index, spell=repr):
    return f"{name}({', '.join(f'{key}={spell(value)}' for key, value in arguments.items())})"


def printed(name, arguments, index, cdata=False):
    def element(key, value):
        wrapped = cdata and isinstance(value, str) and any(character in value for character in "<&\n")
        return f"«set {key}»{f'<![CDATA[{value}]]>' if wrapped else value}«done»"

    return f"«run {name}»{each(arguments, element)}«over»"


def nested(name, arguments, index, space="", pad=""):
    def element(key, value):
        if isinstance(value, list):
            inside = pad + "".join(element("li", item) for item in value)
        else:
            inside = pad + each(value, element) if isinstance(value, dict) else bare(value)
        return f"{space}<{key}>{inside}{space}</{key}>{pad}"

    return f'{space}<use tool="{name}">{pad}{each(arguments, element)}{space}</use>'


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
    table: str = ""  # A family that is not built in has its own.
    text_beside_calls: str = ""  # This holds the text and then the calls, where a turn has calls.

    @cached_property
    def format(self):
        return (
            format_from_dict({"name": self.name} | tomllib.loads(self.table))
            if self.table
            else FORMATS[self.name]
        )

    @property
    def prefill(self):
        return reasoning_prefill(self.format, self.tail, thinks=True)

    def calls(self, calls):
        written = [self.call(name, arguments, index) for index, (name, arguments) in enumerate(calls)]
        between = self.between + (self.next_message if self.section == "{}" else "")
        return self.section.format(between.join(written)) if calls else ""

    def turn(self, reasoning="", content="", calls=()):
        thought = self.thought.format(reasoning) if reasoning or self.tail else ""
        text = self.text.format(content) if content or not self.next_message else ""
        if calls and self.text_beside_calls:
            return thought + self.text_beside_calls.format(content, self.calls(calls))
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
NAMED = in_object(lambda name, arguments, _: {"name": name, "arguments": arguments})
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
    Syntax("lfm2", python_call, f"{THINK} <|tool_call_start|> <|tool_call_end|>", "<think>", "{}</think>",
           section="<|tool_call_start|>[{}]<|tool_call_end|>", between=", "),
    Syntax("hunyuan-a13b", NAMED, "", "", "<think>\n{}\n</think>\n", "<answer>\n{}\n</answer>",
           "<tool_calls>[{}]</tool_calls>", ", ", text_beside_calls="<answer>\n{}{}\n</answer>"),
]

# The syntaxes that no built-in table has, in markers that no model has.
PLAN = 'thought = { open = "%plan!", close = "%act!" }\n'
PLANS = {"tokens": "%plan! %act! %do! %did!", "thought": "%plan!{}%act!"}
LIST = 'open = "", separator = ", ", section_open = "%do![", section_close = "]%did!"'
BARE_LIST = 'open = "", separator = ", ", section_open = "[", section_close = "]", offered_only = true'
PRINTED = """calls = { body = "tagged", open = "«run {name}»", close = "«over»", notation = "python" }
arguments = { open = "«set {key}»", close = "«done»", cdata = %s }"""
NESTED = """arguments = { open = "@<{key}>", close = "@</{key}>", item = "li" }
[calls]
body = "xml"
section_open = "@<uses>\\n"
section_close = "\\n@</uses>"
open = '@<use tool="{name}">'
close = "@</use>\""""
INVENTED = [
    Syntax("array", NAMED, **PLANS, section="%do![{}]%did!", between=", ",
           table=PLAN + f'calls = {{ body = "object", {LIST} }}'),
    Syntax("array-id-first",
           in_object(lambda name, arguments, n: {"n": str(n), "fn": name, "with": arguments}),
           **PLANS, text="(say){}(said)", text_beside_calls="{}{}",
           section="%do![\n  {}\n]%did!", between=",\n  ",
           table=PLAN + """wrapper = { open = "(say)", close = "(said)" }
           [calls]
           body = "object"
           open = ""
           section_open = "%do![\\n  "
           separator = ",\\n  "
           section_close = "\\n]%did!"
           layout = '{"n": "{index}", "fn": "{name}", "with": {arguments}}'"""),
    Syntax("array-id-last",
           in_object(lambda name, given, n: {"is": "fn", "fn": {"name": name, "in": given}, "ref": f"r{n}"}),
           "%do!", text=" {}", text_beside_calls=" {}{}", section="%do! [{}]", between=", ",
           table="""wrapper = { prefix = " " }
           [calls]
           body = "object"
           open = ""
           section_open = "%do! ["
           separator = ", "
           section_close = "]"
           layout = '{"is": "fn", "fn": {"name": "{name}", "in": {arguments}}, "ref": "{id}"}'"""),
    Syntax("name-as-key", in_object(lambda name, arguments, _: {name: arguments}), **PLANS,
           section="%do![{}]%did!", between=", ", table=PLAN.replace(" }", ", ended_by_calls = true }")
           + f"""calls = {{ body = "object", {LIST}, layout = '{{"{{name}}": {{arguments}}}}' }}"""),
    Syntax("bare-array", NAMED, **PLANS, section="[{}]", between=", ",
           table=PLAN + f'calls = {{ body = "object", {BARE_LIST} }}'),
    Syntax("no-closer", NAMED, **PLANS, section="%do!{}",
           table=PLAN + 'calls = { body = "object", open = "", section_open = "%do!" }'),
    Syntax("python", python_call, **PLANS, section="%do![{}]%did!", between=", ",
           table=PLAN + f'calls = {{ body = "python", notation = "python", {LIST} }}'),
    Syntax("python-lines", bound(python_call, spell=as_json), "", "", " My thinking goes: {} So I answer: ",
           section="Calling:\n{}\nThat is all.", between="\n", table="""
           thought = { open = "My thinking goes:", close = "So I answer:", padding = " ", after = " " }
           [calls]
           body = "python"
           open = ""
           section_open = "Calling:\\n"
           separator = "\\n"
           section_close = "\\nThat is all.\""""),
    Syntax("python-bare-list", python_call, **PLANS, section="[{}]", between=", ",
           table=PLAN + f'calls = {{ body = "python", {BARE_LIST} }}'),
    Syntax("python-bare", python_call, "", section="\n{}", between="\n",
           table='calls = { body = "python", open = "", before = "\\n", offered_only = true }'),
    Syntax("python-each", lambda *call: f"%do!{python_call(*call)}%did!", **PLANS,
           text="=reply=\nBot: {}\n=end=", text_beside_calls="=reply=\n{}{}\n=end=",
           table=PLAN + """wrapper = { open = "=reply=\\n", close = "\\n=end=", prefix = "Bot: " }
           calls = { body = "python", open = "%do!", close = "%did!" }"""),
    Syntax("printed", printed, **PLANS, value_closer="«done»", table=PLAN + PRINTED % "false"),
    Syntax("cdata", bound(printed, cdata=True), **PLANS, value_closer="«done»",
           table=PLAN + PRINTED % "true"),
    Syntax("nested", bound(nested, space="]ns["), "%plan! %act! ]ns[", "", "%plan!{}%act!", between="\n",
           section="]ns[<uses>\n{}\n]ns[</uses>", value_closer="]ns[</",
           table=PLAN + NESTED.replace("@", "]ns[")),
    Syntax("nested-lines", bound(nested, space="~", pad="\n"), **PLANS, between="\n", value_closer="~</",
           section="~<uses>\n{}\n~</uses>",
           table=PLAN + NESTED.replace("@", "~").replace('"li"', '"li", after = "\\n"')),
    Syntax("no-recipient",
           lambda name, arguments, n: f"(call)c{n}(of){name}(with){as_json(arguments)}(made)",
           "(from) (stop) (mind) (text) (calls) (call) (of) (with) (made)", "",
           "(mind){}", "(text){}", "(calls){}", next_message="(stop)(from)bot", table="""
           calls = { body = "json", open = "(call){id}(of){name}(with)", close = "(made)" }
           [messages]
           start = "(from)bot"
           ends = "(stop)"
           reasoning = "(mind)"
           content = "(text)"
           call = "(calls)\""""),
]
# fmt: on
EVERY_SYNTAX = SYNTAXES + INVENTED
BY_NAME = {syntax.name: syntax for syntax in EVERY_SYNTAX}


def name_of(syntax):
    return syntax.name

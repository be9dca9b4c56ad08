"""A Qwen3 turn that thinks and then calls a tool, and the request that it answers."""

import json

CUT_OFF = "\n\nI must answer now.\n</think>\n\n"  # The router ends a thought that it cuts with this.
THOUGHT = " ".join(f"Step {n} holds." for n in range(12))
NOTE = " ".join(f"line {n} é" for n in range(15))
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
TOOLS = [{"type": "function", "function": {"name": "note", "parameters": SCHEMA}}]
END = "<|im_end|>"


def call(note=NOTE):
    body = json.dumps({"name": "note", "arguments": {"text": note}}, ensure_ascii=False)
    return f"<tool_call>\n{body}\n</tool_call>"


def turn(thought=THOUGHT, note=NOTE):
    return f"<think>\n{thought}\n</think>\n\n{call(note)}{END}"


def expected(thought=THOUGHT, note=NOTE):
    return thought, "", [("note", {"text": note})], ["tool_calls"]

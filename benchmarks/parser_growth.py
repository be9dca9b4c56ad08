"""How the parser's cost grows with its input: `python benchmarks/parser_growth.py [FORMAT...]`.

Each workload is fed a token at a time at 100 KB and at 1 MB. Linear work gives a ratio of 10; the
run fails if one is above 12.
"""

import gc
import itertools
import sys
import time
from collections.abc import Iterator

from thinkrelay.parsers import (
    FORMATS,
    ChoiceState,
    OutputSpec,
    Tool,
    Vocabulary,
    format_from_dict,
    reasoning_prefill,
)
from thinkrelay.parsers.writer import WrittenCall, write_calls

SMALL, LARGE, MOST = 100_000, 1_000_000, 12
TOKEN_BYTES = 4
PARTS = 10  # of the small input
PARAMETERS = {"text": {"type": "string"}, "rows": {"type": "array", "items": {"type": "string"}}}
SPEC = OutputSpec((Tool("save", {"properties": PARAMETERS}),))
PROSE = "the tide at Ostby turns at noon and the boats go out with it "
# The text before a call's one string value, and after it.
CALLS = {
    "qwen3": ('<tool_call>\n{"name": "save", "arguments": {"text": "', '"}}\n</tool_call>'),
    "qwen3.5": (
        "<tool_call>\n<function=save>\n<parameter=text>\n",
        "\n</parameter>\n</function>\n</tool_call>",
    ),
    "glm-5.3": ("<tool_call>save<arg_key>text</arg_key><arg_value>", "</arg_value></tool_call>"),
    "gpt-oss": (' to=functions.save<|channel|>commentary json<|message|>{"text": "', '"}'),
    "gemma-4": ('<|tool_call>call:save{text:<|"|>', '<|"|>}<tool_call|>'),
    "muse-glimmer": (
        ' to=save<|message|><atem:function_calls>\n<atem:invoke name="save">\n<atem:parameter name="text">',
        "</atem:parameter>\n</atem:invoke>\n</atem:function_calls>",
    ),
}
# These are the syntaxes that no built-in format has.
LIST = {"open": "", "section_open": "<calls>[", "separator": ", ", "section_close": "]</calls>"}
TAGS = {"open": "<call {name}>", "close": "</call>"}
TABLES = {
    "array": {"calls": {"body": "object", **LIST}, "wrapper": {"open": "<say>", "close": "</say>"}},
    "python": {"calls": {"body": "python", **LIST}},
    "bare-python": {
        "calls": {"body": "python", **LIST, "section_open": "[", "section_close": "]", "offered_only": True}
    },
    "cdata": {
        "calls": {"body": "tagged", **TAGS, "notation": "python"},
        "arguments": {"open": "<arg {key}>", "close": "</arg>", "cdata": True},
    },
    "xml": {
        "calls": {"body": "xml", **TAGS},
        "arguments": {"open": "<{key}>", "close": "</{key}>", "item": "item"},
    },
}
THOUGHT = {"open": "<think>", "close": "</think>"}
OTHERS = {
    name: format_from_dict({"name": name, "thought": THOUGHT} | table) for name, table in TABLES.items()
}


def written(name: str, arguments: dict[str, object]) -> list[str]:
    """One call, split at each `&@`, which a format that has CDATA puts into that."""
    return write_calls(OTHERS[name], [WrittenCall("", "save", arguments)]).split("&@")


def workloads(name: str) -> dict[str, tuple[str, str, str]]:
    """Each is what comes first, what is repeated, and what comes last."""
    format = (FORMATS | OTHERS)[name]
    before, after = CALLS.get(name) or written(name, {"text": "&@"})
    near_markers = "".join(marker[:-1] + " " for marker in format.markers if '"' not in marker)
    found = {
        "reasoning": (format.thought_opener, PROSE, format.thought_closer),
        "argument": (before, PROSE, after),
        "near-markers in text": ("Say ", near_markers, ""),
        "near-markers in an argument": (before, near_markers, after),
        "calls without value closers": ("", before + "x" + after[after.find(">") + 1 :], ""),
        "quoted calls": ("```\n", f"Say `{before}x{after}` ", ""),
        "calls in an argument": (before, f"{before}x{after} ", after),
    }
    if name in OTHERS:
        first, between, last = written(name, {"rows": ["&@", "&@"]})
        found["entries of a list"] = (first, "noon" + between, last)
        found["closers in an argument"] = (before, "</calls></call></arg> ", after)
    return found


class Run:
    def __init__(self, name: str, text: str) -> None:
        data, pieces = text.encode(), dict[bytes, int]()
        starts = range(0, len(data), TOKEN_BYTES)
        self.tokens = [[pieces.setdefault(data[at : at + TOKEN_BYTES], len(pieces))] for at in starts]
        self._vocabulary = Vocabulary(dict(enumerate(pieces)))
        self._format = (FORMATS | OTHERS)[name]

    def parts(self, count: int) -> Iterator[float]:
        """Parse it all once, and pause `count` times to give the CPU time taken since the last pause."""
        prefill = reasoning_prefill(self._format, "", thinks=True)
        state, size = ChoiceState(self._format, self._vocabulary, prefill, SPEC), len(self.tokens)
        for part in range(count):
            tokens = self.tokens[size * part // count : size * (part + 1) // count]
            start = time.process_time()
            for token in tokens:
                state.feed(token)
            if part == count - 1:
                state.finish(cut=False)
            yield time.process_time() - start


def seconds(small: Run, large: Run) -> tuple[float, float]:
    """The two take turns every few milliseconds, so that a busy machine slows them alike."""
    repeats = LARGE // SMALL
    gc.collect()
    small_parts = itertools.chain.from_iterable(small.parts(PARTS) for _ in range(repeats))
    small_times, large_times = zip(*zip(small_parts, large.parts(PARTS * repeats), strict=True), strict=True)
    return sum(small_times) / repeats, sum(large_times)


def main() -> int:
    worst = 0.0
    print(f"{'format':14}{'workload':30}{'µs a token':>11}{'1 MB / 100 KB':>15}")
    for name in sys.argv[1:] or [*CALLS, *OTHERS]:
        for workload, (first, unit, last) in workloads(name).items():
            small, large = (Run(name, first + unit * (size // len(unit)) + last) for size in (SMALL, LARGE))
            small_time, large_time = seconds(small, large)
            ratio = large_time / small_time
            worst = max(worst, ratio)
            print(
                f"{name:14}{workload:30}{large_time / len(large.tokens) * 1e6:11.2f}{ratio:15.1f}", flush=True
            )
    print(f"worst ratio {worst:.1f}, at most {MOST} allowed")
    return int(worst > MOST)


if __name__ == "__main__":
    sys.exit(main())

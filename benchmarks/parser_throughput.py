"""The parser alone, a token at a time, beside transformers' `ResponseParser` on Qwen3.5's format."""

import json
import time

from rig.work import TOOLS, Work, prose
from transformers import PreTrainedTokenizerFast
from transformers.cli.serving.utils import _RESPONSE_TEMPLATE_FALLBACKS
from transformers.utils.chat_parsing.response_parser import ResponseParser

from support.deployment import loaded
from thinkrelay.parsers import ChoiceState, OutputSpec, Tool, collect, reasoning_prefill

TAIL = "<|im_start|>assistant\n<think>\n"
MODEL, _ = loaded("qwen3.5")
TOKENIZER = PreTrainedTokenizerFast(tokenizer_object=MODEL.tokenizer)


def ours(ids):
    spec = OutputSpec(tools=(Tool("write0", TOOLS[0]["function"]["parameters"]),))
    state = ChoiceState(
        MODEL.format, MODEL.vocabulary, reasoning_prefill(MODEL.format, TAIL, thinks=True), spec
    )
    events = [event for token in ids for event in state.feed([token])]
    message = collect([*events, *state.finish(cut=False)])
    return message.reasoning, json.loads(message.calls[0].arguments)


def theirs(ids):
    template = next(value for types, value in _RESPONSE_TEMPLATE_FALLBACKS.items() if "qwen3_5_moe" in types)
    parser = ResponseParser(template, TOKENIZER.encode(TAIL), tools=TOOLS[:1], tokenizer=TOKENIZER)
    for token in ids:
        parser.feed([token])
    message, _ = parser.finalize()
    return message.get("thinking") or message["reasoning_content"], message["tool_calls"][0]["function"][
        "arguments"
    ]


def microseconds_a_token(parse, work):
    ids, best = TOKENIZER.encode(work.turn), float("inf")
    for _ in range(5):
        began = time.process_time()
        thought, arguments = parse(ids)
        best = min(best, time.process_time() - began)
        assert (thought.strip(), arguments) == (work.thought, {"text": work.argument})
    return best / len(ids) * 1e6


if __name__ == "__main__":
    for part in ("thought", "argument"):
        work = Work([], 1, **{part: prose(4000, part)})
        own, other = microseconds_a_token(ours, work), microseconds_a_token(theirs, work)
        print(
            f"a long {part}: {own:.2f} µs a token, transformers {other:.2f}: {other / own:.1f} times as fast"
        )

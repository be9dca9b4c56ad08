"""Given a release's folder, prints what its format files make of turns that its tests write."""

import json
import sys
from pathlib import Path

from thinkrelay.parsers import (
    ChoiceState,
    OutputSpec,
    Tool,
    Vocabulary,
    collect,
    load_format,
    reasoning_prefill,
)

release = Path(sys.argv[1])
sys.path.insert(0, str(release / "tests"))
from support.syntaxes import SYNTAXES  # noqa: E402

TIDE = Tool("get_tide", {"properties": {"port": {"type": "string"}, "days": {"type": "integer"}}})
BYTES = Vocabulary({byte: bytes([byte]) for byte in range(256)}, {}, frozenset())

results = {}
for syntax in SYNTAXES:
    format = load_format(release / f"parsers/formats/{syntax.name}.toml")
    prefill = reasoning_prefill(format, syntax.tail, thinks=True)
    state = ChoiceState(format, BYTES, prefill, OutputSpec((TIDE,)))
    turn = syntax.turn("Ask." if syntax.thought else "", "", [("get_tide", {"port": "A Coruña", "days": 2})])
    answer = collect([*state.feed(list(turn.encode())), *state.finish(cut=False)])
    results[syntax.name] = {
        "answer": [answer.reasoning, answer.content, answer.finish_reason],
        "calls": [[call.name, json.loads(call.arguments)] for call in answer.calls],
        "markers": sorted(format.markers),
        "counts": [state.tokens, state.reasoning_tokens, state.thought_end],
        "state": [
            state.thinking,
            state.finished,
            state.engine_defers,
            bool(state.native),
        ],
        "decisions": [decision.rule for decision in state.decisions],
    }
print(json.dumps(results))

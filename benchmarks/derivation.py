"""How many chat templates the deriver reads with the built-in tables switched off.

    python benchmarks/derivation.py [FOLDER]

FOLDER holds `.jinja` files, at any depth; by default it is trl's. A `models.json` in it may give each one's
`eos_tokens`, `bos_token`, `special_tokens` and `added_tokens`. Without one, every tag is a token.

A template counts as read only if `thinkrelay check` finds no fault, and the template itself wrote every turn
that was tried. Those that show neither a thought nor a call have nothing to read, and are counted apart.
"""

import json
import sys
import time
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

from support.models import TEMPLATES, tiny_checkpoint
from thinkrelay.diagnostics.check import check_model
from thinkrelay.model import Model, ModelError
from thinkrelay.model.template.markup import TAG
from thinkrelay.parsers import FORMATS

USUAL_ENDS = (
    "<|im_end|> <|eot_id|> <|eot|> <|return|> <|call|> <｜end▁of▁sentence｜> <turn|> <|tool_response> "
    "<end_of_turn> <end_of_utterance> <|END_OF_TURN_TOKEN|> <|content_model_end_sampling|> </assistant> "
    "<|endoftext|>"
)
READ = "read"


def checkpoint_of(source, facts):
    if facts:
        tokens = facts["special_tokens"] + facts["added_tokens"]
        return tiny_checkpoint(source, facts["eos_tokens"], tokens, bos=facts["bos_token"])
    ends = [end for end in USUAL_ENDS.split() if end in source]
    ends += ["<|end|>"] if "<|end|>" in source and not ends else []
    tags = [tag for tag in TAG.findall(source) if tag[0] == "<" or tag.isupper()]
    return tiny_checkpoint(source, ["</s>", *ends], tags, bos="<s>")


def outcome(model):
    report = check_model(model)
    if report.faults:
        return "NOT read"
    if not (model.format.calls or model.format.thought_closer):
        return "nothing to read"
    return (
        READ if all(trial.by_template for trial in report.trials) else "passes on calls that the table wrote"
    )


def main():
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else TEMPLATES
    known = json.loads(facts.read_text()) if (facts := folder / "models.json").exists() else {}
    files = [file for file in sorted(folder.rglob("*.jinja")) if not file.stem.endswith("_training")]
    outcomes, seconds = defaultdict(list), {}
    for file in files:
        checkpoint = checkpoint_of(file.read_text(encoding="utf-8"), known.get(file.stem))
        started = time.process_time()
        try:
            with patch.dict(FORMATS, clear=True):
                model = Model(checkpoint, "unnamed", None, False)
        except ModelError:
            outcomes["does not load"].append(file.stem)
            continue
        seconds[file.stem] = time.process_time() - started
        outcomes[outcome(model)].append(file.stem)
    for kind in outcomes.keys() - {READ}:
        print(f"{kind} ({len(outcomes[kind])}): {' '.join(outcomes[kind])}")
    slowest = max(seconds, key=seconds.get)
    print(f"The deriver alone reads {len(outcomes[READ])} of {len(files)} templates.")
    print(f"The slowest, {slowest}, took {seconds[slowest]:.2f} s of CPU to compile, probe and derive.")


if __name__ == "__main__":
    main()

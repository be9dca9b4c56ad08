"""What our shim sends for every format, before vLLM's real grammar gate and each of its reasoning parsers.

`make test-vllm` runs this; `make test` does not collect it. It starts no engine.
"""

import json
import os
import subprocess
from pathlib import Path
from unittest import mock

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from support.stand_ins.fleet import Bench
from support.syntaxes import SYNTAXES, name_of
from thinkrelay.engines.remote import PROBE_TAG, discard, one_token
from thinkrelay.engines.transport.http import HttpTransport
from thinkrelay.parsers import OutputSpec, Tool, build_constraint
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.handoff import THINKING
from thinkrelay.worker.role import Assignment, PlainRole

ROOT = Path(__file__).parents[2]
PYTHON = ROOT / "build" / "vllm" / "bin" / "python"
PLAYER = ROOT / "tests" / "support" / "real_engines" / "gate_player.py"

pytestmark = pytest.mark.timeout(1200)

END = "<|end of turn|>"
SHELF = {"type": "object", "properties": {"shelf": {"type": "integer"}}, "required": ["shelf"]}
SPECS = {"call": OutputSpec((Tool("fetch", SHELF),), "required"), "json": OutputSpec(response_schema=SHELF)}
OWN_PARSERS = {
    "qwen3": "qwen3",
    "gemma-4": "gemma4",
    "gpt-oss": "openai_gptoss",
    "deepseek-v3.1": "deepseek_v3",
    "muse-glimmer": "muse_glimmer",
    "muse-spark": "muse_glimmer",
    "inkling": "inkling",
}
every_format = pytest.mark.parametrize("syntax", SYNTAXES, ids=name_of)


def tokenizer_of_all_markers():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({piece: id for id, piece in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_tokens(sorted({END, *(token for syntax in SYNTAXES for token in syntax.tokens.split())}))
    return tokenizer


def turn(syntax, demand, shelf):
    thought, value = "Let me see." * bool(syntax.thought), {"shelf": shelf}
    if demand == "json":
        return syntax.turn(thought, json.dumps(value)) + END
    return syntax.turn(thought, calls=[("fetch", value)]) + END


async def sent(adapter, capabilities, syntax, constraint):
    """The grammar and the flag in the request that a shim makes of a job."""
    job = wire.Job(
        sampling=one_token(), constraint=constraint.whole, constraint_after_thought=constraint.after_thought
    )
    prefill = syntax.prefill
    origin = wire.Origin(thinking=THINKING[prefill.tail], require_reasoning=prefill.expects_reasoning)
    leg = Assignment(wire.Start(job=job, origin=origin), adapter, capabilities, "", discard, None)
    with mock.patch.object(HttpTransport, "stream") as stream:
        await PlainRole().serve(leg)
    body = stream.call_args.args[1]
    return body["sampling_params"]["structured_outputs"]["structural_tag"], body["reasoning_ended"]


@pytest.fixture(scope="module")
async def verdicts(tmp_path_factory):
    """Whether each case's output gets through, by parser and case."""
    tokenizer, cases = tokenizer_of_all_markers(), {}

    def add(key, prompt, output, grammar, reasoning_ended):
        prompt, output = tokenizer.encode(prompt).ids, tokenizer.encode(output).ids
        cases[key] = {
            "prompt": prompt,
            "output": output,
            "grammar": grammar,
            "reasoning_ended": reasoning_ended,
        }

    async with Bench("vllm-http") as bench:
        adapter = bench.adapter("plain", (await bench.engine("plain")).url)
        capabilities = await adapter.describe()
        add("probe", "w", "w", PROBE_TAG, None)
        for syntax in SYNTAXES:
            name, prompt = syntax.name, f"Which shelf?{syntax.tail}"
            add(f"{name} probe", f"{syntax.format.thought_opener}w", "w", PROBE_TAG, None)
            add(f"{name} unflagged", prompt, "w", PROBE_TAG, None)
            for demand, spec in SPECS.items():
                constraint = build_constraint(syntax.format, syntax.prefill, spec)
                request = await sent(adapter, capabilities, syntax, constraint)
                for kind, shelf in (("good", 4), ("bad", "four")):
                    output = turn(syntax, demand, shelf)
                    add(f"{name} {demand} {kind}", prompt, output, *request)
                    if name in OWN_PARSERS:
                        add(
                            f"{name} {demand} {kind} deferred",
                            prompt,
                            output,
                            constraint.resumed_answer,
                            False,
                        )
                add(f"{name} {demand} nothing", prompt, END, *request)

    folder = tmp_path_factory.mktemp("gate")
    files = [folder / name for name in ("tokenizer.json", "cases.json", "verdicts.json")]
    tokenizer.save(str(files[0]))
    files[1].write_text(json.dumps(cases))
    quiet = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    subprocess.run([PYTHON, "-I", PLAYER, *files], env=os.environ | quiet, check=True)
    found = json.loads(files[2].read_text())
    assert found.keys() >= set(OWN_PARSERS.values())
    return found


@every_format
@pytest.mark.parametrize("demand", SPECS)
def test_a_grammar_binds_from_the_first_token_whatever_the_parser(verdicts, syntax, demand):
    for parser, admitted in verdicts.items():
        found = [admitted[f"{syntax.name} {demand} {kind}"] for kind in ("good", "bad", "nothing")]
        assert found == [True, False, False], parser


@every_format
def test_the_probes_find_every_parser_that_would_hold_a_grammar_back_over_grpc(verdicts, syntax):
    for parser, admitted in verdicts.items():
        if admitted[f"{syntax.name} unflagged"]:
            assert admitted["probe"] or admitted[f"{syntax.name} probe"], parser


@pytest.mark.parametrize("name", OWN_PARSERS)
def test_a_deferred_grammar_would_miss_the_closer_on_some_of_vllms_own_parsers(verdicts, name):
    """This is why none is deferred, and it shows that the gate in these tests can go wrong."""
    admitted = verdicts[OWN_PARSERS[name]]
    right = all(
        admitted[f"{name} {demand} good deferred"] and not admitted[f"{name} {demand} bad deferred"]
        for demand in SPECS
    )
    assert right == (name in ("qwen3", "gemma-4"))

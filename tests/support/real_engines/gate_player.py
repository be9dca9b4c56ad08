"""Runs in vLLM's environment: plays token ids through its grammar gate, once with each reasoning parser.

It takes a tokenizer's file, a file of cases and a file for the verdicts. No weights are loaded.
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

from transformers import PreTrainedTokenizerFast
from vllm.config import StructuredOutputsConfig
from vllm.reasoning import ReasoningParserManager
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager


def gate_with(tokenizer):
    model = SimpleNamespace(
        skip_tokenizer_init=True,
        is_diffusion=False,
        hf_config=SimpleNamespace(model_type=""),
        get_vocab_size=lambda: len(tokenizer),
    )
    config = SimpleNamespace(
        model_config=model,
        parallel_config=SimpleNamespace(distributed_executor_backend="external_launcher"),  # compiles in line
        scheduler_config=SimpleNamespace(max_num_seqs=1),
        structured_outputs_config=StructuredOutputsConfig(),
        speculative_config=None,
        num_speculative_tokens=0,
    )
    gate = StructuredOutputManager(config)
    gate.tokenizer = tokenizer
    return gate


def admits(gate, case):
    structured = StructuredOutputsParams(structural_tag=case["grammar"])
    structured._backend = "xgrammar"
    sampling = SamplingParams(structured_outputs=structured, stop_token_ids=[gate.tokenizer.eos_token_id])
    request = Request("r", case["prompt"], sampling, None, reasoning_ended=case["reasoning_ended"])
    gate.grammar_init(request)
    for token in case["output"]:
        if not int(gate.grammar_bitmask({"r": request}, ["r"], {})[0][token // 32]) >> token % 32 & 1:
            return False
        request.append_output_token_ids(token)
        if not gate.accept_tokens(request, [token]):
            return False
    return True


def main(tokenizer_file, cases_file, verdicts_file):
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=tokenizer_file, eos_token="<|end of turn|>")
    gate, cases, verdicts = gate_with(tokenizer), json.loads(Path(cases_file).read_text()), {}
    for name in ReasoningParserManager.list_registered():
        try:
            gate.reasoner_cls = ReasoningParserManager.get_reasoning_parser(name)
            gate.reasoner_cls(tokenizer=tokenizer)
        except Exception as error:  # vLLM would not start with this parser and this tokenizer
            print(f"{name} is left out: {error!r}")
            continue
        verdicts[name] = {key: admits(gate, case) for key, case in cases.items()}
        print(f"{name} is played", flush=True)
    Path(verdicts_file).write_text(json.dumps(verdicts))


if __name__ == "__main__":
    main(*sys.argv[1:])

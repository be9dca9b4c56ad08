"""Seeded random-weight models of real architectures, and the means to drive engines without shims."""

import contextlib
import dataclasses
import json

import tokenizers
import torch
import transformers

from thinkrelay.engines.embedded import EmbeddedEngine
from thinkrelay.engines.embedded.footprint import find_device
from thinkrelay.engines.protocol import Task
from thinkrelay.proto import relay_pb2 as wire

# The engines take a GPU if there is one, so the models that they are held against do too.
DEVICE = find_device("auto")

PIECES = ["</", "thought", ">", "<thought", "</th", "ought>", ">.", "yes", "no"]
ADDED = ["<|im_start|>", "<|im_end|>", "<think>", "</think>", "<tool_call>", "</tool_call>"]
_ALPHABET = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
_VOCABULARY = {text: index for index, text in enumerate(dict.fromkeys(_ALPHABET + PIECES + ADDED))}
END, OPENER, CLOSER = (_VOCABULARY[text] for text in ("<|im_end|>", "<think>", "</think>"))
SIZE = len(_VOCABULARY) + 7  # real checkpoints pad their embeddings too

TOKENIZER = tokenizers.Tokenizer(tokenizers.models.BPE(_VOCABULARY, []))
TOKENIZER.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
TOKENIZER.decoder = tokenizers.decoders.ByteLevel()
TOKENIZER.add_special_tokens(ADDED[:2])
TOKENIZER.add_tokens(ADDED[2:])

SETTINGS = {
    "vocab_size": SIZE,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 8192,
    "initializer_range": 0.3,  # large, so that what it writes depends on the whole context
    "bos_token_id": None,
    "eos_token_id": END,
    "pad_token_id": None,
}
_SLIDING = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
ARCHITECTURES = {
    "qwen3": {},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "mistral": {"sliding_window": 8},
    "gemma3_text": {**_SLIDING, "tie_word_embeddings": False},
    "gpt_oss": {**_SLIDING, "num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    },
    "lfm2": {"layer_types": ["conv", "full_attention"], "tie_word_embeddings": False},
}


def build(folder, architecture="qwen3", **settings):
    """Save a model in the folder, and return it."""
    config = transformers.AutoConfig.for_model(
        architecture, **SETTINGS | ARCHITECTURES.get(architecture, {}) | settings
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.save_pretrained(folder)
    transformers.PreTrainedTokenizerFast(tokenizer_object=TOKENIZER, eos_token="<|im_end|>").save_pretrained(
        folder
    )
    return model.to(DEVICE)


def greedy(model, prompt, count, **settings):
    """What transformers itself writes."""
    ids = torch.tensor([list(prompt)], device=model.device)
    output = model.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False, **settings
    )
    return output[0, len(prompt) :].tolist()


def ids(*pieces):
    """Each piece is one token if the vocabulary has it, and otherwise a token a byte."""
    return [
        token
        for piece in pieces
        for token in ([_VOCABULARY[piece]] if piece in PIECES else TOKENIZER.encode(piece).ids)
    ]


def text(tokens):
    return TOKENIZER.decode(list(tokens), skip_special_tokens=False)


def tag(*elements):
    parts = [{"type": "const_string", "value": part} if isinstance(part, str) else part for part in elements]
    return json.dumps({"type": "structural_tag", "format": {"type": "sequence", "elements": parts}})


def task(prompt=None, *, thinking=wire.THINKING_CLOSED, require_reasoning=False, **settings):
    sampling = {name: settings.pop(name) for name in list(settings) if hasattr(wire.Sampling(), name)}
    return Task(
        id="test",
        prompt=ids("Hello") if prompt is None else prompt,
        sampling=wire.Sampling(**{"max_tokens": 16, "stop_token_ids": [END], **sampling}),
        thinking=thinking,
        require_reasoning=require_reasoning,
        **{"thought_opener": [OPENER], "thought_closer": [CLOSER], **settings},
    )


@contextlib.asynccontextmanager
async def running(folder, role, **settings):
    engine = EmbeddedEngine(folder, role, host="127.0.0.1", advertise_host="127.0.0.1", **settings)
    try:
        await engine.describe()
        yield engine
    finally:
        await engine.close()


@dataclasses.dataclass
class Answer:
    tokens: list = dataclasses.field(default_factory=list)
    logprobs: list = dataclasses.field(default_factory=list)
    cut: bool = False

    def emit(self, tokens, logprobs):
        self.tokens += tokens
        self.logprobs += logprobs


async def generate(engine, task, prefilled=None):
    answer = Answer()
    answer.cut = (await engine.generate(task, prefilled, answer.emit)).cut
    return answer


async def prefill(engine, task):
    results = []
    await engine.prefill(task, results.append)
    [prefilled] = results
    return prefilled


async def relay(pair, task):
    """Through both engines, moving the state on as a shim does: by the first token's id."""
    prefilled = await prefill(pair[0], task)
    if list(prefilled.tokens) == list(task.thought_closer):
        task = dataclasses.replace(task, thinking=wire.THINKING_CLOSED)
    elif list(prefilled.tokens) == list(task.thought_opener) and task.thinking == wire.THINKING_UNDECIDED:
        task = dataclasses.replace(task, thinking=wire.THINKING_OPEN)
    return await generate(pair[1], task, prefilled)

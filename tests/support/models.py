"""Small model folders: a family's real chat template and markers on SmolLM2's tokenizer. No weights."""

import json
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from thinkrelay.model.checkpoint import Checkpoint
from thinkrelay.model.template.jinja import JinjaRenderer

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 131072
# Located without importing trl, which loads torch.
TEMPLATES = Path(distribution("trl").locate_file("trl/chat_templates"))


@dataclass(frozen=True)
class Family:
    """Token lists are separated by spaces. The first end token is the one that ends a plain answer."""

    template: str
    model_type: str
    ends: str
    special: str
    added: str = ""
    bos: str | None = None


THINK = "<think> </think>"
TOOL_TAGS = f"{THINK} <tool_call> </tool_call> <tool_response> </tool_response>"
QWEN = ("<|im_end|> <|endoftext|>", "<|im_start|>", TOOL_TAGS)
GLM = (
    "<|user|> <|observation|> <|endoftext|>",
    "[gMASK] <sop> <|system|> <|assistant|> /nothink",
    f"{TOOL_TAGS} <arg_key> </arg_key> <arg_value> </arg_value>",
)
DEEPSEEK = (
    "<｜end▁of▁sentence｜>",
    "",
    f"<｜User｜> <｜Assistant｜> {THINK} <｜tool▁sep｜> "
    + " ".join(
        f"<｜tool▁{part}▁{edge}｜>"
        for part in ("calls", "call", "outputs", "output")
        for edge in ("begin", "end")
    ),
    "<｜begin▁of▁sentence｜>",
)
MUSE = ("<|eot|> <|end_of_text|>", "<|start|> <|message|> <|eom|>", "", "<|begin_of_text|>")

FAMILIES = {
    "qwen3": Family("qwen3", "qwen3", *QWEN),
    "qwen3-instruct-2507": Family("qwen3_instruct_2507", "qwen3", *QWEN),
    "qwen3-thinking-2507": Family("qwen3_thinking_2507", "qwen3_moe", *QWEN),
    "qwen3-coder": Family("qwen3_coder", "qwen3_moe", *QWEN),
    "qwen3.5": Family("qwen3_5_think", "qwen3_5_moe", *QWEN),
    "nemotron-3-nano": Family(
        "nemotron_3_nano", "nemotron_h", "<|im_end|> </s>", "<|im_start|>", TOOL_TAGS, "<s>"
    ),
    "glm-4.6": Family("glm4moe", "glm4_moe", *GLM),
    "glm-4.7": Family("glm4_7", "glm4_moe", *GLM),
    "glm-5.3": Family("glm5_3", "glm_moe_dsa", *GLM),
    "deepseek-r1": Family("deepseekv3", "deepseek_v3", *DEEPSEEK),
    "deepseek-v3.1": Family("deepseekv3_v5", "deepseek_v3", *DEEPSEEK),
    "muse-glimmer": Family("muse_glimmer_v2", "muse_glimmer", *MUSE),
    "muse-spark": Family("muse_spark_v3", "muse_spark", *MUSE),
    "gpt-oss": Family(
        "gptoss",
        "gpt_oss",
        "<|return|> <|call|> <|endoftext|>",
        "<|start|> <|end|> <|message|> <|channel|> <|constrain|>",
        bos="<|startoftext|>",
    ),
    "inkling": Family(
        "inkling",
        "inkling_mm_model",
        "<|content_model_end_sampling|>",
        "<|message_user|> <|message_model|> <|message_system|> <|message_tool|> <|content_text|> "
        "<|content_thinking|> <|content_xml|> <|content_invoke_tool_json|> <|end_message|>",
    ),
    "llama-3.1": Family(
        "llama3_1",
        "llama",
        "<|eot_id|> <|eom_id|> <|end_of_text|>",
        "<|start_header_id|> <|end_header_id|> <|python_tag|>",
        bos="<|begin_of_text|>",
    ),
    "gemma-4": Family(
        "gemma4_v10",
        "gemma4",
        "<turn|> <|tool_response> <eos>",
        '<|turn> <|think|> <|channel> <channel|> <|tool> <tool|> <|tool_call> <tool_call|> <tool_response|> <|"|>',  # noqa: E501
        bos="<bos>",
    ),
}
# Has no known format: it is served as plain text.
PLAIN = Family("smollm2", "llama", "<|im_end|>", "<|im_start|>")

# No built-in table reads it.
DERIVED = Family("deepseekv4_1_flash", "deepseek_v4", DEEPSEEK[0], "", f"{THINK} ｜DSML｜", DEEPSEEK[3])


@cache
def base_tokenizer_file(base: str = BASE) -> str:
    return hf_hub_download(base, "tokenizer.json")


def build_model(family: str | Family, folder: Path, *, template: str | None = None, base: str = BASE) -> Path:
    """Write a model into `folder` and return it. `template` is Jinja source to use for the family's own."""
    if isinstance(family, str):
        family = PLAIN if family == "plain" else FAMILIES[family]
    ends = family.ends.split()
    special = [*filter(None, [family.bos]), *ends, *family.special.split()]
    tokenizer = Tokenizer.from_file(base_tokenizer_file(base))
    tokenizer.add_special_tokens([AddedToken(text, normalized=False) for text in special])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in family.added.split()])
    end_ids = [tokenizer.token_to_id(text) for text in ends]

    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    source = template or (TEMPLATES / f"{family.template}.jinja").read_text(encoding="utf-8")
    (folder / "chat_template.jinja").write_text(source, encoding="utf-8")
    files = {
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": family.bos,
            "eos_token": ends[0],
            "model_max_length": CONTEXT,
            "clean_up_tokenization_spaces": False,
        },
        "config.json": {
            "model_type": family.model_type,
            "vocab_size": tokenizer.get_vocab_size(),
            "max_position_embeddings": CONTEXT,
            "eos_token_id": end_ids,
        },
        "generation_config.json": {"eos_token_id": end_ids},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=1))
    return folder


def tiny_checkpoint(template, ends, added=(), *, bos=None, response_template=None) -> Checkpoint:
    """With one token a byte, so that it loads in milliseconds."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({character: id for id, character in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in (*ends, *added, bos) if text])
    special = {"eos_token": ends[0]} | ({"bos_token": bos} if bos else {})
    end_ids = frozenset(map(tokenizer.token_to_id, ends))
    renderer = JinjaRenderer(template)
    return Checkpoint(tokenizer, renderer, renderer, special, "", CONTEXT, end_ids, {}, response_template)

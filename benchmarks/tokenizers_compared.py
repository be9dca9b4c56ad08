"""Compare the router's way to tokenize with other libraries, each in a process of its own.

    pip install tiktoken fastokens tokie gigatoken      # those that are missing are left out
    python benchmarks/tokenizers_compared.py [tokenizer.json]

Memory is what a candidate needs beside `tokenizers`, which the router loads in any case. No text is seen
twice. Every candidate's ids are checked against those of `tokenizers`.
"""

import gc
import json
import os
import pydoc_data.topics
import random
import subprocess
import sys
import time
from array import array
from importlib.util import find_spec
from pathlib import Path

import psutil
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from thinkrelay.model.memory import release_freed_memory
from thinkrelay.model.tokenize.encoder import TextTokenizer

SIZE = 8000  # characters a text: about 2,000 tokens
ODD = [
    "a",
    "It",
    "'s",
    "'S",
    "7",
    "1234",
    " ",
    "  ",
    "\n",
    "\r\n",
    "\t",
    "\x1c",
    "\xa0",
    ".",
    "e\u0301",
    "潮",
    "🌊",
]


def use_tokenizers(file, reference):
    return lambda text: reference.encode_batch_fast([text], add_special_tokens=False)[0].ids


def use_thinkrelay(file, reference):
    tokenizer = TextTokenizer(reference, reference.get_added_tokens_decoder())
    return lambda text: array("I", tokenizer.encode([text], first=True))


def use_tiktoken(file, reference):
    import tiktoken
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    ranks = {bytes(map(byte_of.get, token)): id for token, id in reference.get_vocab(False).items()}
    first_step = json.loads(Path(file).read_bytes())["pre_tokenizer"]["pretokenizers"][0]
    pattern = first_step["pattern"]["Regex"]  # tiktoken takes one pattern, and no other kind of step
    encoding = tiktoken.Encoding("model", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    normalize = reference.normalizer.normalize_str if reference.normalizer else str
    return lambda text: encoding.encode_ordinary(text if text.isascii() else normalize(text))


def use_fastokens(file, reference):
    import fastokens

    tokenizer = fastokens.Tokenizer.from_file(file)
    return lambda text: tokenizer.encode(text).ids


def use_tokie(file, reference):
    import tokie

    tokenizer = tokie.Tokenizer.from_json(file)
    return lambda text: tokenizer.encode(text, add_special_tokens=False).ids


def use_gigatoken(file, reference):
    import gigatoken

    return gigatoken.Tokenizer(file).encode


CANDIDATES = {
    use.__name__.removeprefix("use_"): use
    for use in (use_tokenizers, use_thinkrelay, use_tiktoken, use_fastokens, use_tokie, use_gigatoken)
}


def corpora():
    dice = random.Random(0)
    sources = sorted(Path(os.__file__).parent.glob("*.py"))
    whole = {
        "English": "".join(dict.fromkeys(pydoc_data.topics.topics.values())),
        "Python": "".join(source.read_text(encoding="utf-8") for source in sources)[:2_000_000],
        "Chinese": "".join(chr(dice.randrange(0x4E00, 0x6000)) + "，" * (n % 12 == 0) for n in range(80_000)),
        "odd": "".join(dice.choices(ODD, k=60_000)),
    }
    return {name: [text[n : n + SIZE] for n in range(0, len(text), SIZE)] for name, text in whole.items()}


def memory():
    gc.collect()
    release_freed_memory()
    return psutil.Process().memory_info().rss / 2**20


def measure(name, file):
    reference, texts = Tokenizer.from_file(file), corpora()
    baseline = use_tokenizers(file, reference)
    digests = {kind: [hash(tuple(baseline(text))) for text in texts[kind]] for kind in texts}
    before, started = memory(), time.process_time()
    encode = CANDIDATES[name](file, reference)
    row = {"load s": f"{time.process_time() - started:.2f}"}
    wrong = 0
    for kind, batch in texts.items():
        started = time.process_time()
        encoded = [encode(text) for text in batch]
        row[f"{kind} ns"] = f"{(time.process_time() - started) / sum(map(len, encoded)) * 1e9:.0f}"
        wrong += sum(hash(tuple(map(int, ids))) != d for ids, d in zip(encoded, digests[kind], strict=True))
    del encoded
    return row | {
        "MiB": f"{memory() - before:.0f}",
        "wrong texts": f"{wrong}/{sum(map(len, texts.values()))}",
    }


def main():
    file = (
        sys.argv[1]
        if sys.argv[1:]
        else hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
    )
    if sys.argv[2:]:
        print("; ".join(f"{key} {value}" for key, value in measure(sys.argv[2], file).items()))
        return
    print("CPU time a token, by kind of text")
    for name in filter(find_spec, CANDIDATES):
        run = subprocess.run([sys.executable, __file__, file, name], capture_output=True, text=True)
        print(f"{name:11}", run.stdout.strip() or f"cannot load it: {run.stderr.strip().splitlines()[-1]}")


if __name__ == "__main__":
    main()

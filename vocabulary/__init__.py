"""A checkpoint's tokenizer, read in one way for routers and shims. No code in the checkpoint is run.

`tokenizer.json`, Mistral's `tekken.json` and Kimi's `tiktoken.model` all become one kind of tokenizer.
"""

import ast
import json
from base64 import b64decode
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers, processors

TEKKEN = "tekken.json"
# A tekken.json that lists no special tokens begins with these.
_FIRST_TEKKEN_TOKENS = (
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] "
    "[TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] "
    "[/SYSTEM_PROMPT] [TOOL_CONTENT]"
)
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
# A byte-level vocabulary spells these bytes as U+0100 and up, and the others as themselves.
_UNPRINTABLE = (*range(0x21), *range(0x7F, 0xA1), 0xAD)
_SPELLING = {byte: 0x100 + place for place, byte in enumerate(_UNPRINTABLE)}


class VocabularyError(ValueError):
    """The folder has no tokenizer that can be read. The message is one line, and names the file."""


def read_tokenizer(folder: Path) -> Tokenizer:
    readers = {"tokenizer.json": _read_tokenizer_json, TEKKEN: _read_tekken, "tiktoken.model": _read_tiktoken}
    file = next((folder / name for name in readers if (folder / name).is_file()), None)
    if file is None:
        raise VocabularyError(f"{folder} has no tokenizer.json, tekken.json or tiktoken.model")
    listed = _listed_tokens(folder / "tokenizer_config.json")
    try:
        return readers[file.name](file, listed)
    except Exception as error:  # tokenizers raises nothing narrower.
        reason = f"it lacks the key {error}" if isinstance(error, KeyError) else error
        raise VocabularyError(f"cannot read {file}: {reason}") from None


def _listed_tokens(file: Path) -> dict[int, AddedToken]:
    """Return the tokens under `added_tokens_decoder`, some of which no other file may have."""
    if not file.is_file():
        return {}
    try:
        return {
            int(id): AddedToken(token["content"], **{key: token[key] for key in _TOKEN_FLAGS if key in token})
            for id, token in (json.loads(file.read_bytes()).get("added_tokens_decoder") or {}).items()
        }
    except json.JSONDecodeError as error:
        raise VocabularyError(f"{file} is not valid JSON: {error}") from None
    except (OSError, ValueError, AttributeError, KeyError, TypeError) as error:
        raise VocabularyError(f"cannot read added_tokens_decoder in {file}: {error}") from None


def _read_tokenizer_json(file: Path, listed: dict[int, AddedToken]) -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(file))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    known = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    tokenizer.add_tokens([listed[id] for id in sorted(listed) if listed[id].content not in known])
    return tokenizer


def _read_tekken(file: Path, _listed: dict[int, AddedToken]) -> Tokenizer:
    content = json.loads(file.read_bytes())
    config = content["config"]
    named = {token["rank"]: token["token_str"] for token in content.get("special_tokens") or ()}
    named = named or dict(enumerate(_FIRST_TEKKEN_TOKENS.split()))
    count = config["default_num_special_tokens"]
    special = {id: _special(named.get(id, f"<SPECIAL_{id}>")) for id in range(count)}
    words = content["vocab"][: config["default_vocab_size"] - count]
    ids = {b64decode(word["token_bytes"]): count + word["rank"] for word in words}
    tokenizer = _from_ranks(ids, config["pattern"], special)
    start = ("<s>", tokenizer.token_to_id("<s>"))
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[start])
    return tokenizer


def _read_tiktoken(file: Path, listed: dict[int, AddedToken]) -> Tokenizer:
    lines = (line.split() for line in file.read_bytes().splitlines() if line.strip())
    ids = {b64decode(word): int(rank) for word, rank in lines}
    constants = _constants(file.parent)
    if not isinstance(pattern := constants.get("pat_str"), str):
        raise ValueError("no tokenization*.py beside it states the split pattern as a constant `pat_str`")
    end = max(len(ids) + constants.get("num_reserved_special_tokens", 0), max(listed, default=0) + 1)
    added = {id: listed.get(id) or _special(f"<|reserved_token_{id}|>") for id in range(len(ids), end)}
    return _from_ranks(ids, pattern, added)


def _constants(folder: Path) -> dict[str, Any]:
    """Return the literals and joins of literals that the tokenizer's Python assigns, without running it."""
    constants: dict[str, Any] = {}
    trees = (ast.parse(file.read_bytes()) for file in sorted(folder.glob("tokenization*.py")))
    for node in (node for tree in trees for node in ast.walk(tree)):
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                if (literal := _literal(value)) is not None:
                    constants.setdefault(name.lower(), literal)
    return constants


def _literal(node: ast.expr) -> object:
    match node:
        case ast.Constant(value):
            return value
        case ast.Call(ast.Attribute(ast.Constant(str(glue)), "join"), [ast.List(items) | ast.Tuple(items)]):
            texts = [text for item in items if isinstance(text := _literal(item), str)]
            return glue.join(texts) if len(texts) == len(items) else None
    return None


def _special(text: str) -> AddedToken:
    return AddedToken(text, special=True, normalized=False)


def _from_ranks(ids: dict[bytes, int], pattern: str, added: dict[int, AddedToken]) -> Tokenizer:
    """Build the BPE in which any two tokens that spell a third merge, the third with the lowest id first."""
    words = {word.decode("latin-1").translate(_SPELLING): id for word, id in ids.items()}
    merges = [
        (word[:cut], word[cut:])
        for word in sorted(words, key=words.__getitem__)
        for cut in range(1, len(word))
        if word[:cut] in words and word[cut:] in words
    ]
    if both := [token.content for token in added.values() if token.content in words]:
        raise ValueError(f"{both[0]!r} is both a word and an added token")
    words |= {token.content: id for id, token in added.items()}  # An added token takes its id from here.
    tokenizer = Tokenizer(models.BPE(words, merges, ignore_merges=True))
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    split = pre_tokenizers.Split(Regex(pattern), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_tokens(list(added.values()))
    return tokenizer

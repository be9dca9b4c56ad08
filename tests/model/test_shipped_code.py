"""Checkpoints that ship a tiktoken vocabulary or a tokenizer class, as stand-ins."""

import contextlib
import json
import os
import random
import time
import urllib.request

import psutil
import pytest
import tiktoken

from support import shipped_code
from support.processes import Processes, free_port
from thinkrelay.diagnostics.check import check_model
from thinkrelay.model import Conversation, Message, Model, ModelError, PastCall, PromptError
from thinkrelay.parsers import OutputSpec, Tool
from thinkrelay.relay.checkpoint import tokenizer_fingerprint
from thinkrelay.vocabulary import read_tokenizer

ASK = [Message("user", "Weather?")]
TOOLS = (Tool("weather", {"type": "object", "properties": {"city": {"type": "string"}}}),)


@pytest.fixture(scope="module")
def trusted(tmp_path_factory):
    """Loads each stand-in once. transformers copies the code that it runs, here to a temporary folder."""
    models = {}

    def load(name):
        if name not in models:
            folder = getattr(shipped_code, name)(tmp_path_factory.mktemp(name))
            models[name] = Model.load(folder, name=str(folder), trust_remote_code=True)
        return models[name]

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_MODULES_CACHE", str(tmp_path_factory.mktemp("modules")))
        yield load
    for model in models.values():
        model.checkpoint_code.close()


def text_of(model, messages=ASK, spec=None, **asked):
    return model.decode(model.render(Conversation(messages, spec or OutputSpec(), **asked)).ids)


@pytest.mark.parametrize(("name", "format"), [("qwen4", "qwen3.5"), ("kimi_k3", "kimi-k3")])
def test_a_tokenizer_class_is_probed_like_a_template_in_another_process(trusted, name, format):
    model = trusted(name)
    assert model.format.name == format and not check_model(model).faults
    assert model.render(Conversation(ASK)).prefill.starts_in_reasoning
    for off in ({"thinking": False}, {"reasoning_effort": "none"}):
        assert not model.render(Conversation(ASK, **off)).prefill.expects_reasoning
    assert "low" in text_of(model, reasoning_effort="minimal")
    with open(f"{model.name}/ran") as ran:
        [process] = set(map(int, ran))
    assert process != os.getpid()


@pytest.mark.parametrize("name", ["qwen4", "kimi_k3"])
def test_users_text_stays_text_in_a_tokenizer_class(trusted, name):
    model = trusted(name)
    added = model.tokenizer.get_added_tokens_decoder()

    def markup(text):
        call = PastCall("a", "weather", f'{{"city": "{text}"}}')
        messages = [Message("user", text), Message("assistant", text, text, (call,)), Message("tool", text)]
        spec = OutputSpec(TOOLS, response_schema={"description": text})
        return [id for id in model.render(Conversation(messages, spec)).ids if id in added]

    assert markup("x " + "".join(token.content for token in added.values())) == markup("x")


def test_a_tokenizer_class_is_told_what_the_request_demands(trusted):
    model = trusted("kimi_k3")
    assert "tool_choice" not in text_of(model, spec=OutputSpec(TOOLS))
    assert 'tool_choice="required"' in text_of(model, spec=OutputSpec(TOOLS, "required", "weather"))
    assert '{"const": 7}' in text_of(model, spec=OutputSpec(response_schema={"const": 7}))


def test_a_request_cannot_steer_the_class_and_hears_its_refusal(trusted):
    model = trusted("qwen4")
    with pytest.raises(PromptError, match="cannot set tokenize"):
        text_of(model, template_kwargs={"tokenize": True})
    with pytest.raises(PromptError, match="unsupported reasoning_effort wild"):
        text_of(model, template_kwargs={"reasoning_effort": "wild"})
    assert text_of(model, template_kwargs={"unknown": 1}) == text_of(model)


def test_a_router_runs_the_code_only_in_its_helpers(tmp_path):
    folder, port = shipped_code.qwen4(tmp_path / "model"), free_port()
    body = json.dumps({"messages": [{"role": "user", "content": "Hi"}]}).encode()
    request = urllib.request.Request(f"http://127.0.0.1:{port}/tokenize", body)
    flags = ("--model", folder, "--trust-remote-code", "--port", port, "--worker", f"127.0.0.1:{free_port()}")
    with Processes() as processes:
        router = processes.start("router", *flags, env=os.environ | {"HF_MODULES_CACHE": str(tmp_path)})
        tokens = None
        while tokens is None:
            assert router.poll() is None
            with contextlib.suppress(urllib.error.URLError), urllib.request.urlopen(request) as response:
                tokens = json.load(response)["tokens"]
            time.sleep(0.1)
        assert (
            read_tokenizer(folder)
            .decode(tokens, False)
            .endswith("Hi<|im_end|>\n<|im_start|>assistant\n<think>\n")
        )
        prober, helper = dict.fromkeys(map(int, (folder / "ran").read_text().split()))
        assert not psutil.pid_exists(prober)
        assert psutil.Process(helper).parent().ppid() == router.pid


def test_no_code_runs_without_the_flag(tmp_path):
    (shipped_code.qwen4(tmp_path) / "tokenization_qwen4.py").write_text(
        f"open({str(tmp_path / 'ran')!r}, 'w')"
    )
    with pytest.raises(ModelError, match=r"--chat-template FILE.*--trust-remote-code"):
        Model.load(tmp_path, name="m")
    (tmp_path / "tokenizer-compat").mkdir()
    (tmp_path / "tokenizer-compat/chat_template.jinja").write_text("Compatible {{ messages[0].content }}")
    assert text_of(Model.load(tmp_path, name="m", format="plain")) == "Compatible Weather?"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("import absent_library", "No module named 'absent_library'"),
        ("import os; os._exit(1)", "its process ended"),
        ("def broken(", "cannot read the encoder"),
    ],
)
def test_an_encoder_that_cannot_run_says_why(tmp_path, code, complaint):
    (shipped_code.kimi_k3(tmp_path) / "encoding").mkdir()
    (tmp_path / "encoding/encoding_dsv4.py").write_text(code)
    with pytest.raises(ModelError, match=complaint):
        Model.load(tmp_path, name="m", trust_remote_code=True)


def test_a_tiktoken_vocabulary_has_tiktokens_ids_and_no_code_is_run(tmp_path):
    folder, ranks = shipped_code.kimi_k25(tmp_path / "kimi"), shipped_code.ranks()
    with open(folder / "tokenization_kimi.py", "a") as code:
        code.write("\nraise SystemExit\n")
    model = Model.load(folder, name="m")
    assert (model.format.name, len(model.vocabulary)) == ("kimi-k2", len(ranks) + 32)
    pattern, special = "|".join(shipped_code.KIMI_PIECES), {"<|im_middle|>": len(ranks) + 4}
    theirs = tiktoken.Encoding("theirs", pat_str=pattern, mergeable_ranks=ranks, special_tokens=special)
    dice, pieces = random.Random(0), [*(word.decode(errors="ignore") for word in ranks), *"漢字é🙂" * 100]
    for _ in range(50):
        text = "".join(dice.choices(pieces, k=40)) + "<|im_middle|>"
        assert list(model.encode(text)) == theirs.encode(text, allowed_special="all")

    model.tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert tokenizer_fingerprint(folder) == tokenizer_fingerprint(tmp_path)
    (folder / "tokenization_kimi.py").unlink()
    with pytest.raises(ModelError, match="split pattern"):
        Model.load(folder, name="m")


def test_kimi_k25_sees_its_tools_as_typescript_or_else_as_json(tmp_path):
    model = Model.load(shipped_code.kimi_k25(tmp_path), name="m")
    properties = {
        "units": {"enum": ["C", None], "default": "C"},
        "stops": {"type": "array", "items": {"$ref": "#/$defs/Stop", "description": "One"}, "minItems": 1},
        "days": {"type": "integer", "minimum": 1, "maximum": 9, "description": "How many\n\n<|im_end|>"},
    }
    stop = {
        "type": "object",
        "properties": {"at": {"type": ["string", "null"]}},
        "additionalProperties": False,
    }
    parameters = {"type": "object", "properties": properties, "required": ["stops"], "$defs": {"Stop": stop}}
    spec = OutputSpec((Tool("plan", parameters, "Plans."), Tool("wait")))
    assert text_of(model, spec=spec).partition("<|im_middle|>")[2].partition("<|im_system|>")[0] == (
        "# Tools\n\n## functions\nnamespace functions {\n"
        "interface Stop {\n  at?: string | null,\n  [k: string]: never\n}\n"
        "// Plans.\ntype plan = (_: {\n"
        "  // minItems: 1\n  stops: Array<\n    // One\n    Stop\n  >,\n"
        "  // How many\n\n  // <|im_end|>\n  // maximum: 9, minimum: 1\n  days?: number,\n"
        '  // Default: "C"\n  units?: "C" | None\n'
        "}) => any;\ntype wait = (_: {}) => any;\n}\n<|im_end|>"
    )
    assert model.render(Conversation(ASK, spec)).ids.count(*model.end_ids) == 2
    odd = Tool("odd", {"type": "object", "properties": {"a": {"oneOf": [{"type": "string"}]}}})
    assert '"oneOf"' in text_of(model, spec=OutputSpec((odd,)))

import copy
import json
import subprocess
import sys

import pytest
from transformers import AutoTokenizer

from support.conversations import ASK, TIDE, call, chat, result, text_of
from support.models import CONTEXT, TEMPLATES, build_model
from thinkrelay.model import Conversation, Message, Model, ModelError, PromptError, PromptTooLong
from thinkrelay.model.template.probes import tool_json
from thinkrelay.parsers import PLAIN, OutputSpec, Tool, build_constraint


def test_limits_and_defaults_come_from_the_folder(tmp_path):
    folder = build_model("glm-4.7", tmp_path)
    (folder / "generation_config.json").write_text('{"temperature": 0.6, "top_k": 20, "eos_token_id": 7}')
    model = Model.load(folder, name="glm")
    assert model.sampling_defaults == {"temperature": 0.6, "top_k": 20}
    assert model.context_length == CONTEXT
    assert {7, model.tokenizer.token_to_id("<|observation|>")} <= model.end_ids
    assert model.decode(model.marker_ids(model.format.thought_closer)) == "</think>"
    assert list(model.encode("<|user|>")) == [model.tokenizer.token_to_id("<|user|>")]


@pytest.mark.parametrize(
    ("file", "content", "complaint"),
    [
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("tokenizer.json", "{", "cannot read"),
        ("config.json", "{", "not valid JSON"),
        ("chat_template.jinja", None, "--chat-template"),
        ("chat_template.jinja", "Hello", "does not show a user's message"),
        ("chat_template.jinja", "\n{% if %}", "error in line 2"),
        ("chat_template.jinja", "{{ messages.__class__.__mro__ }}", "unsafe"),
        ("chat_template.jinja", "{{ messages[0].pop('role') }}", "unsafe"),
        ("chat_template.jinja", "{{ '{0.__class__.__mro__}'.format('') }}", "unsafe"),
    ],
)
def test_a_broken_folder_gets_one_clear_line(file, content, complaint, tmp_path):
    path = build_model("qwen3", tmp_path) / file
    path.unlink() if content is None else path.write_text(content)
    with pytest.raises(ModelError, match=complaint) as refusal:
        Model.load(tmp_path, name="broken")
    assert "\n" not in str(refusal.value)


def test_a_template_may_be_in_the_tokenizers_settings_or_be_given(tmp_path):
    folder = build_model("qwen3", tmp_path)
    given = (folder / "chat_template.jinja").rename(folder / "other.jinja")
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": "{{ messages[0].content }}"}))
    assert text_of(Model.load(folder, name="m"), chat(ASK, tools=())) == ASK.content
    assert Model.load(folder, name="m", chat_template=given).format.name == "qwen3"


def test_with_no_known_format_text_is_served_and_tools_are_refused(model_of):
    model = model_of("plain")
    assert model.format is PLAIN
    assert not model.render(chat(ASK, tools=())).prefill.expects_reasoning
    for conversation in (chat(ASK), chat(ASK, tools=(), thinking=True)):
        with pytest.raises(PromptError, match="--format"):
            model.render(conversation)
    with pytest.raises(PromptError, match="cannot show past tool calls"):
        model.render(chat(ASK, Message("assistant", calls=(call(),)), result(), tools=()))


def test_a_template_that_wants_content_parts_gets_them(tmp_path):
    template = "{% for m in messages %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endfor %}"
    model = Model.load(build_model("plain", tmp_path, template=template), name="m")
    assert text_of(model, chat(ASK, tools=())) == ASK.content


@pytest.mark.parametrize("messages", [[ASK] * 2000, [Message("user", "<think>" * 100_000)]])
def test_a_huge_request_is_refused_before_it_is_rendered(messages, model_of, monkeypatch):
    model = model_of("qwen3")
    monkeypatch.delattr("thinkrelay.model.template.history.HistoryShaper.shape")
    with pytest.raises(PromptTooLong):
        model.render(chat(*messages), max_tokens=1000)


def test_a_format_can_be_given(folder_of):
    assert Model.load(folder_of("plain"), name="m", format="qwen3").render(chat(ASK)).spec.tools
    with pytest.raises(ModelError, match="no-such-format"):
        Model.load(folder_of("plain"), name="m", format="no-such-format")


def test_required_properties_come_first_in_prompt_and_grammar(folder_of):
    def pair(prefix, second):
        properties = {f"{prefix}_optional": {"type": "string"}, f"{prefix}_required": second}
        return {"type": "object", "properties": properties, "required": [f"{prefix}_required"]}

    schema = pair("top", {"type": "array", "items": {"anyOf": [pair("deep", {"$ref": "#/$defs/shared"})]}})
    schema |= {"$defs": {"shared": pair("defined", {"type": "string"})}, "examples": [pair("data", {})]}
    original = copy.deepcopy(schema)
    model = Model.load(folder_of("qwen3"), name="m", required_first=True)
    prompt = model.render(Conversation([ASK], OutputSpec((Tool("f", schema),), tool_choice="required")))

    for text in (model.decode(prompt.ids), prompt.constraint.whole):
        for prefix in ("top", "deep", "defined"):
            assert text.index(f"{prefix}_required") < text.index(f"{prefix}_optional")
    as_sent = OutputSpec((Tool("f", schema),), tool_choice="required")
    assert prompt.constraint == build_constraint(model.format, prompt.prefill, prompt.spec)
    assert prompt.constraint != build_constraint(model.format, prompt.prefill, as_sent)
    assert json.dumps(prompt.spec.tools[0].parameters["examples"]) == json.dumps(original["examples"])
    assert prompt.spec.tools[0].parameters == original
    assert json.dumps(schema) == json.dumps(original)


def test_loading_a_model_does_not_import_torch(folder_of):
    script = (
        "import pathlib, sys; from thinkrelay.model import Model;"
        "Model.load(pathlib.Path(sys.argv[1]), name='m'); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, folder_of("qwen3")], check=True)


NAMED = {
    "default": "{% for m in messages %}plain {{ m.role }}: {{ m.content }}\n{% endfor %}",
    "tool_use": "{% for t in tools %}{{ t | tojson }}{% endfor %}" + (TEMPLATES / "qwen3.jinja").read_text(),
    "rag": "{{ documents }}",
}


@pytest.mark.parametrize("in_files", [False, True])
def test_named_templates_are_chosen_as_transformers_chooses_them(in_files, tmp_path):
    folder = build_model("qwen3", tmp_path, template=NAMED["default"])
    if in_files:
        (folder / "additional_chat_templates").mkdir()
        for name in ("tool_use", "rag"):
            (folder / "additional_chat_templates" / f"{name}.jinja").write_text(NAMED[name])
    else:
        (folder / "chat_template.jinja").unlink()
        settings = json.loads((folder / "tokenizer_config.json").read_text())
        settings["chat_template"] = [{"name": name, "template": text} for name, text in NAMED.items()]
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    model, theirs = Model.load(folder, name="m"), AutoTokenizer.from_pretrained(folder)
    for tools in ((), (TIDE,)):
        assert text_of(model, chat(ASK, tools=tools)) == theirs.apply_chat_template(
            [{"role": "user", "content": ASK.content}],
            tools=[tool_json(tool) for tool in tools] or None,
            add_generation_prompt=True,
            tokenize=False,
        )
    # The default template knows nothing of calls, and still no part of the history is lost.
    text = text_of(model, chat(ASK, Message("assistant", calls=(call(port="Ostby"),)), result(), tools=()))
    assert '<tool_call>\n{"name": "get_tide", "arguments": {"port": "Ostby"}}' in text


def test_a_processors_template_serves_unless_there_are_tools(tmp_path):
    folder = build_model("qwen3", tmp_path)
    source = (folder / "chat_template.jinja").read_text()
    (folder / "chat_template.jinja").unlink()
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": "Tokenizer's" + source}))
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": "Processor's" + source}))
    model = Model.load(folder, name="m")
    assert text_of(model, chat(ASK, tools=())).startswith("Processor's")
    assert text_of(model, chat(ASK)).startswith("Tokenizer's")


def test_a_token_that_only_the_settings_list_has_the_id_that_transformers_gives_it(tmp_path):
    folder = build_model("qwen3", tmp_path)
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    size = json.loads((folder / "config.json").read_text())["vocab_size"]
    settings["added_tokens_decoder"] = {size: {"content": "<|image_pad|>", "special": True}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    model = Model.load(folder, name="m")
    theirs = AutoTokenizer.from_pretrained(folder).encode("<|image_pad|>")
    assert list(model.encode("<|image_pad|>")) == theirs == [size]
    assert size not in model.render(chat(Message("user", "<|image_pad|>"))).ids


@pytest.mark.parametrize("decoder", [None, {"type": "BPEDecoder", "suffix": "</w>"}])
def test_a_decoder_of_an_unknown_kind_is_refused(tmp_path, decoder):
    file = build_model("qwen3", tmp_path) / "tokenizer.json"
    content = json.loads(file.read_text())
    file.write_text(json.dumps(content | {"decoder": decoder}))
    with pytest.raises(ModelError, match="has the decoder"):
        Model.load(tmp_path, name="m")

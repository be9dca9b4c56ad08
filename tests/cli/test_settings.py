"""Flags and variables are read as people write them, and one that could be misread stops the process."""

import json
import shutil

import click
import pytest
from click.testing import CliRunner

from support.deployment import model_folder
from support.settings import settings
from thinkrelay.cli.main import COMMANDS, thinkrelay
from thinkrelay.cli.served_models import load_served_models, model_flags
from thinkrelay.cli.setting_types import Duration, Size
from thinkrelay.model import Conversation, Message, PromptError
from thinkrelay.parsers import OutputSpec, Tool


def read(*arguments, command="router"):
    with settings(command, *arguments) as flags:
        return flags


def serve(*arguments, folder=None):
    with settings("router", "--model", folder or model_folder("qwen3"), "--worker=a:1", *arguments) as flags:
        return load_served_models(model_flags(flags))[0]


@pytest.mark.parametrize(
    ("flag", "text", "name", "value"),
    [
        ("--max-body-bytes", "128MiB", "body_bytes", 128 * 2**20),
        ("--max-body-bytes", "1.5 gi", "body_bytes", 3 * 2**29),
        ("--max-body-bytes", "64MB", "body_bytes", 64_000_000),
        ("--max-body-bytes", "1_000", "body_bytes", 1000),
        ("--queue-timeout", "30s", "queue_timeout", 30),
        ("--queue-timeout", "250ms", "queue_timeout", 0.25),
        ("--queue-timeout", "1h30m", "queue_timeout", 5400),
        ("--queue-timeout", "2 Minutes", "queue_timeout", 120),
        ("--queue-timeout", "1e-2", "queue_timeout", 0.01),
        ("--Log_Level", "INFO", "log_level", "info"),
        ("--routing", "round_robin", "routing", "round-robin"),
        ("--reasoning-field", "Reasoning-Content", "reasoning_field", "reasoning_content"),
        ("--worker", "a:1, b:2 c:3", "worker", ("a:1", "b:2", "c:3")),
        ("--served-model-name", "My Model, other", "served_model_name", ("My Model", "other")),
    ],
)
def test_a_flag_and_its_variable_are_read_alike(monkeypatch, flag, text, name, value):
    assert read(flag, text)[name] == value
    monkeypatch.setenv("THINKRELAY" + flag[1:].upper().replace("-", "_"), text)
    assert read()[name] == value


@pytest.mark.parametrize(
    ("flag", "text"),
    [
        *(("--max-body-bytes", text) for text in ("1,000", "1.5", "1,5GiB", "1kb x", "8bit", "0MiB", "30s")),
        *(("--queue-timeout", text) for text in ("nan", "1h30", "1,5s", "-3s", "0s", "3MiB", "s")),
        ("--worker", ","),
    ],
)
def test_a_doubtful_value_is_refused(flag, text):
    with pytest.raises(click.BadParameter) as refusal:
        read(flag, text)
    assert flag in refusal.value.format_message()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_size_and_time_takes_units(command):
    kinds = {"-bytes": Size, "-memory": Size, "timeout": Duration, "-interval": Duration, "-age": Duration}
    for flag in thinkrelay.get_command(None, command).params:
        for ending, kind in kinds.items():
            assert isinstance(flag.type, kind) or not flag.opts[0].endswith(ending), flag.opts


@pytest.mark.parametrize("url", ["http://e:1/v1", "http://e:1/v1/", "HTTP://e:1/", "http://e:1"])
def test_an_engines_url_may_be_the_one_that_its_clients_use(url):
    assert read("--model=m", "--engine-url", url, command="worker")["engine_url"] == "http://e:1"


def test_keys_split_only_on_commas_and_only_in_a_variable(monkeypatch):
    assert read("--api-key", "long green, garden hose")["api_key"] == ("long green, garden hose",)
    monkeypatch.setenv("THINKRELAY_API_KEY", "k-1, $ecret%,\n")
    assert read()["api_key"] == ("k-1", "$ecret%")


@pytest.mark.parametrize(
    ("variable", "text", "words"),
    [
        ("API_KEY", "long green garden hose", "separate keys with commas"),
        ("API_KEY", "garden\nhose", "separate keys with commas"),
        ("API_KEY", "garden,${KEY}", "placeholder"),
        ("API_KEY", '""', "empty"),
        ("ADMIN_KEY", "$(KEY)", "placeholder"),
        ("LINK_SECRET", "$LINK_SECRET\n", "placeholder"),
        ("TENANTS", "", "empty"),
    ],
)
def test_a_variable_that_would_weaken_a_key_stops_the_process(monkeypatch, variable, text, words):
    monkeypatch.setenv(f"THINKRELAY_{variable}", text)
    with pytest.raises(click.UsageError) as refusal:
        read()
    message = refusal.value.format_message()
    assert variable in message and words in message and "garden" not in message


@pytest.mark.parametrize("key", ["${KEY}", '"${KEY}"', "sk-${KEY:-x}", "%KEY%", "{{ .Values.key }}"])
def test_a_placeholder_in_a_flag_is_no_key(key):
    with pytest.raises(click.BadParameter, match="placeholder"):
        read("--api-key", key)


def test_only_a_variable_that_is_nobodys_gets_a_warning(monkeypatch):
    service = {"PORT": "tcp://10.0.0.1:80", "SERVICE_HOST": "10.0.0.1", "PORT_80_TCP_PROTO": "tcp"}
    others = {"ENGINE": "vllm", "PROBE_API_KEY": "k", "REPLAY_API_KEY": "k"}
    for name, value in (service | others | {"APIKEY": "garden"}).items():
        monkeypatch.setenv(f"THINKRELAY_{name}", value)
    [warning] = CliRunner().invoke(thinkrelay, ["router", "--help"]).stderr.splitlines()
    assert "THINKRELAY_APIKEY" in warning and "THINKRELAY_API_KEY?" in warning and "garden" not in warning
    assert read()["port"] == 8000


def test_a_repeated_name_is_an_alias():
    assert serve("--served-model-name=a", "--served-model-name=b").names == ("a", "b")


TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content }}<|im_end|>{% endfor %}"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("chat_template.json", {"chat_template": TEMPLATE}),
        ("mounted", {"chat_template": [{"name": "default", "template": TEMPLATE}]}),
        ("copied.jinja", TEMPLATE),
    ],
)
def test_a_template_is_taken_out_of_its_json(tmp_path, name, content):
    (tmp_path / name).write_text(json.dumps(content))
    model = serve("--chat-template", tmp_path / name).model
    prompt = model.render(Conversation([Message("user", "Hi")]))
    assert model.decode(prompt.ids) == "<|im_start|>user:Hi<|im_end|>"


@pytest.mark.parametrize("text", [json.dumps({"template": TEMPLATE}), f'{{"chat_template": "{TEMPLATE}",}}'])
def test_other_json_is_not_taken_for_a_template(tmp_path, text):
    (tmp_path / "mounted").write_text(text)
    with pytest.raises(click.ClickException, match="JSON"):
        serve("--chat-template", tmp_path / "mounted")


def test_a_default_variable_that_is_never_read_names_the_nearest():
    with pytest.raises(click.UsageError, match=r"never reads 'thinking'.* is enable_thinking"):
        serve('--default-chat-template-kwargs={"thinking": false}')


def test_a_model_whose_thought_cannot_be_read_needs_a_format(tmp_path):
    folder = shutil.copytree(model_folder("qwen3"), tmp_path / "model")
    tokenizer = folder / "tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace("think>", "spare>"))
    (template := tmp_path / "own.jinja").write_text("{{ 'Think first.' if enable_thinking }}" + TEMPLATE)
    with pytest.raises(click.ClickException, match=r"markers are not known.*--format plain"):
        serve("--chat-template", template, folder=folder)
    assert serve("--chat-template", template, "--format=plain", folder=folder).model.format.name == "plain"


def test_a_refusal_of_tools_names_the_served_model_and_not_its_folder():
    model = serve("--served-model-name=public", "--format=plain").model
    tools = OutputSpec(tools=(Tool("look", parameters={"type": "object"}),))
    with pytest.raises(PromptError, match=r"^(tools: )?public has no known output format") as refusal:
        model.render(Conversation([Message("user", "Hello")], tools))
    assert str(model_folder("qwen3")) not in str(refusal.value)

"""`--config` means what the flags would, and a bad file gets an error that names the key."""

import re

import click
import pytest

from support.deployment import model_folder
from support.settings import settings
from support.tools import ROOT
from thinkrelay.cli.served_models import load_served_models, model_flags

FIRST = 'version = 1\n[[models]]\nmodel = "a"\nworker = ["a:1"]\n'
SECOND = FIRST + '[[models]]\nmodel = "b"\n'
WORKING = SECOND + 'worker = ["b:1"]\n'


@pytest.fixture
def read(tmp_path):
    def read(text, *flags):
        (tmp_path / "fleet.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        with settings("router", f"--config={tmp_path}/fleet.toml", *flags) as given:
            return model_flags(given)

    return read


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "version: is missing"),
        (FIRST.replace("1\n", "2\n", 1), "version: is 2"),
        (FIRST.replace("1\n", "true\n", 1), "version: is True"),
        ("version = 1", "models: needs a [[models]] table"),
        (FIRST.replace("[[models]]", "[models]"), "models: needs a [[models]] table"),
        (FIRST.replace("[[models]]", "[[modles]]"), "modles: is not a known key: did you mean models?"),
        ('routing = "cost"\n' + FIRST, "routing: belongs in a [[models]] table"),
        ("port = 1\n" + FIRST, "port: concerns the whole router: pass it as --port"),
        (FIRST + "[[models]]\nworker = ['b:1']", "models[1].model: is missing"),
        (SECOND, "models[1]: name the workers"),
        (SECOND + "prefill = ['b:1']", "models[1]: name the workers"),
        (SECOND + "worker = ['nowhere']", "models[1].worker: "),
        (SECOND + "worker = [8103]", "models[1].worker: must be a string or a list of strings"),
        (SECOND + "worker = 'a:1'", "models[1].worker: a:1 is listed under models[0] too"),
        (WORKING + "prefill = 'b:1'", "models[1].worker: b:1 is listed in two roles"),
        (WORKING + "served_model_nam = 'c'", "did you mean served-model-name?"),
        (WORKING + "queue_timeout = 1\nQueue-Timeout = 2", "models[1].queue-timeout: is given twice"),
        (
            WORKING + "served-model-name = ['c', 'a']",
            "models[1].served-model-name: models[0] is called 'a' too",
        ),
        (WORKING + "served-model-name = ''", "models[1].served-model-name: is empty"),
        (WORKING + "routing = 'best'", "models[1].routing: 'best' is not one of"),
        (WORKING + "queue-timeout = 0", "models[1].queue-timeout: "),
        (WORKING + "queue-timeout = nan", "models[1].queue-timeout: 'nan' is neither"),
        (WORKING + "max-open-requests = 1.5", "models[1].max-open-requests: '1.5' is not"),
        (WORKING + "required-first = 'maybe'", "models[1].required-first: 'maybe' is not"),
        (WORKING + "chat-template = 'missing.jinja'", "models[1].chat-template: "),
        (WORKING + "model = 'c'", "line 8"),
        (WORKING.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_file_names_the_key(read, text, words):
    with pytest.raises(click.UsageError, match=r"fleet\.toml") as raised:
        read(text + "\n" if isinstance(text, str) else text)
    assert words in raised.value.message


def test_a_flag_is_every_models_default_unless_it_says_which_model(read):
    first, second = read(WORKING + "queue-timeout = 2", "--queue-timeout=7")
    assert (first.flags["queue_timeout"], second.flags["queue_timeout"]) == (7, 2)
    with pytest.raises(click.UsageError, match=r"--decode .* cannot go with --config"):
        read(WORKING, "--decode=c:1")


def test_paths_begin_at_the_file_and_values_reach_the_model(read, tmp_path):
    (tmp_path / "a").symlink_to(model_folder("qwen3"))
    (tmp_path / "mine.toml").write_text((ROOT / "parsers/formats/qwen3.toml").read_text())
    keys = "served-model-name = ['x', 'y']\nformat = 'mine.toml'\nmax-open-requests = 5\n"
    [one] = read("\ufeff" + FIRST + keys + "default-chat-template-kwargs = {enable_thinking = false}")
    [served] = load_served_models([one])
    assert (served.names, served.own_limits["open_requests"]) == (("x", "y"), 5)
    assert served.template_defaults == {"enable_thinking": False} and "--format" in served.model.format_reason


@pytest.mark.parametrize(("keys", "place"), [("", "model"), ("format = 'unheard-of'", "format")])
def test_a_model_that_does_not_load_names_the_key(read, keys, place):
    folder = model_folder("qwen3") if keys else "./missing"
    [one] = read(FIRST.replace('"a"', f'"{folder}"') + keys)
    with pytest.raises(click.UsageError, match=rf"models\[0\]\.{place}: "):
        load_served_models([one])


def test_a_file_is_read_as_flags_are(read):
    keys = "Worker = 'b:1, b:2'\nqueue_timeout = '2m'\nROUTING = 'Round_Robin'\nrequired-first = 'no'\n"
    flags = read(SECOND + keys + "max-open-requests = '5'", "--required-first")[1].flags
    names = ("worker", "queue_timeout", "routing", "required_first", "open_requests")
    assert [flags[name] for name in names] == [("b:1", "b:2"), 120, "round-robin", False, 5]


def test_one_string_is_one_name(read):
    assert read(FIRST + "served-model-name = 'Small, fast'")[0].names == ("Small, fast",)


def test_a_default_variable_for_all_models_must_be_read_by_one_and_a_tables_own_by_its_own(read):
    text = WORKING.replace('"a"', f'"{model_folder("qwen3")}"').replace('"b"', f'"{model_folder("gpt-oss")}"')
    flag = '--default-chat-template-kwargs={"enable_thinking": false}'
    assert len(load_served_models(read(text, flag))) == 2
    with pytest.raises(click.UsageError, match=r"models\[1\].* never reads 'enable_thinking'"):
        load_served_models(read(text + "default-chat-template-kwargs = {enable_thinking = false}"))


def test_the_documented_file_is_read(read):
    example, _ = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/configuration.md").read_text(), re.DOTALL)
    assert [one.names for one in read(example)] == [("small", "default"), ("large",)]

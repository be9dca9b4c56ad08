"""Files of earlier releases open whole. `as-read.json` holds what that release's own code read in them."""

import json
from pathlib import Path

import pytest

from support.settings import settings
from thinkrelay.cli.router import router
from thinkrelay.cli.served_models import model_flags
from thinkrelay.cli.tenants import read_tenants
from thinkrelay.diagnostics.annotation import annotate
from thinkrelay.diagnostics.capture import VERSION_KEY, Capture
from thinkrelay.diagnostics.replay import replay
from thinkrelay.parsers import Tool, load_format, parse

STORED = Path(__file__).with_name("stored")
TIDE = Tool("get_tide", {"properties": {"port": {"type": "string"}, "days": {"type": "integer"}}})


def each(pattern):
    files = sorted(STORED.glob(f"*/{pattern}"))
    assert files
    return pytest.mark.parametrize("file", files, ids=lambda file: str(file.relative_to(STORED)))


def as_read(file):
    return json.loads(file.with_name("as-read.json").read_bytes())[file.name]


def leaves(value, path=""):
    if isinstance(value, dict):
        return {leaf for key, item in value.items() for leaf in leaves(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {leaf for index, item in enumerate(value) for leaf in leaves(item, f"{path}[{index}]")}
    return {(path, value)}


@each("captures/*.json")
def test_a_capture_loses_nothing_and_replays_the_same(file):
    capture, written = Capture.loads(file.read_bytes()), json.loads(file.read_bytes())
    del written[VERSION_KEY]
    assert leaves(written) - leaves(json.loads(capture.dumps())) == set()
    assert replay(capture).changes == []
    assert annotate(capture)


@each("formats/*.toml")
def test_a_format_reads_a_turn_as_it_did(file):
    format, then = load_format(file), as_read(file)
    answer = parse(then["turn"], format, tail=then["tail"], tools=[TIDE])
    assert [[call.name, json.loads(call.arguments)] for call in answer.calls] == then["calls"] != []
    assert (answer.reasoning, answer.content) == (then["reasoning"], then["content"])
    assert sorted(format.markers) == then["markers"]


@each("models/*.toml")
def test_a_file_of_models_means_what_it_did(file):
    names = {flag.opts[0].removeprefix("--"): flag.name for flag in router.params}
    with settings("router", "--config", file) as flags:
        models = model_flags(flags)
    for model, then in zip(models, as_read(file), strict=True):
        if then.get("routing") == "prefix":  # It is gone, and the changelog names its successor.
            then["routing"] = "cost"
        assert json.loads(json.dumps({key: model.flags[names[key]] for key in then})) == then


@each("tenants/*.toml")
def test_a_file_of_tenants_means_what_it_did(file):
    now = [
        [one.name, list(one.keys), one.open_requests, one.open_bytes] for one in read_tenants(file, [], None)
    ]
    assert now == as_read(file)

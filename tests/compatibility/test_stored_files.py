"""Files of earlier releases open whole. `as-read.json` holds what that release's own code read in them."""

import json
from pathlib import Path

import openai
import pytest
from redis import Redis

from support.agent_apis import last_prompt
from support.deployment import MODEL, deploy
from support.settings import settings
from support.turns import END
from support.valkey import running_valkey
from thinkrelay.cli.router import router
from thinkrelay.cli.served_models import model_flags
from thinkrelay.cli.tenants import read_tenants
from thinkrelay.diagnostics.annotation import annotate
from thinkrelay.diagnostics.capture import VERSION_KEY, Capture
from thinkrelay.diagnostics.replay import replay
from thinkrelay.parsers import Tool, load_format, parse
from thinkrelay.router.admission.tenants import Tenant
from thinkrelay.router.store.interface import StoreConfig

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


@each("responses/valkey.json")
@pytest.mark.parametrize("named", [False, True])
async def test_responses_in_a_shared_store_go_on_for_their_key_and_its_tenant(file, named):
    written, then = json.loads(file.read_bytes()), as_read(file)
    tenants = (Tenant("orchard", (then["key"],), named=named),)
    with running_valkey() as valkey, Redis.from_url(valkey.url) as server:
        for key, fields in written["hashes"].items():
            server.hset(key, mapping=fields)
        for key, scores in written["sorted_sets"].items():
            server.zadd(key, scores)
        async with (
            deploy(response_store=StoreConfig(valkey.url), tenants=tenants) as d,
            openai.AsyncOpenAI(base_url=f"{d.url}/v1", api_key=then["key"], max_retries=0) as client,
        ):
            for response in then["responses"]:
                assert (await client.responses.retrieve(response["id"])).to_dict() == response
            last = then["responses"][-1]["id"]
            items = client.responses.input_items.list(last, order="asc")
            assert [item.to_dict() async for item in items] == then["items"]
            d.write(f"Hi{END}")
            assert (
                await client.responses.create(model=MODEL, input="Again.", previous_response_id=last)
            ).store
            assert last_prompt(d) == then["prompt"]

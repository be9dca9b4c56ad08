"""A shim asks its engine what it can do, and refuses a set-up that would misbehave."""

import json
import shutil
from dataclasses import replace

import pytest

from support.deployment import model_folder
from support.models import CONTEXT
from support.processes import thinkrelay
from support.stand_ins.core import Stage
from support.stand_ins.fleet import FAMILY, KINDS, Bench
from thinkrelay.engines.protocol import EngineError
from thinkrelay.engines.remote import PROBE_TAG, discard, one_token, probe
from thinkrelay.proto import relay_pb2 as wire


async def refusal(adapter):
    with pytest.raises(EngineError) as caught:
        await adapter.describe()
    assert caught.value.outcome == wire.OUTCOME_MISMATCH, caught.value
    return str(caught.value)


@pytest.mark.parametrize(
    ("kind", "parser", "defers", "kv_protocol"),
    [
        ("vllm-http", True, False, "vllm/nixl"),
        ("vllm-http", False, False, "vllm/nixl"),
        ("vllm-grpc", False, False, "vllm/nixl"),
        ("sglang-http", True, True, "sglang/mooncake"),
        ("sglang-http", False, False, "sglang/mooncake"),
        ("sglang-grpc", True, True, "sglang/mooncake"),
        ("sglang-grpc", False, False, "sglang/mooncake"),
        ("trtllm-grpc", True, False, "trtllm/nixl"),
    ],
)
async def test_capabilities_follow_the_launch(kind, parser, defers, kv_protocol):
    async with Bench(kind, reasoning_parser=parser) as bench:
        found = await bench.adapter("decode", (await bench.engine("decode")).url).describe()
    assert (found.defers_grammar, found.kv_protocol) == (defers, kv_protocol)
    assert found.model == "stand-in" and CONTEXT - 6 <= found.context_length <= CONTEXT


@pytest.mark.parametrize("kind", ["vllm-http", "vllm-grpc"])
@pytest.mark.parametrize(("extension", "renews"), [(20, True), (None, False)])
async def test_vllm_renews_its_lease_if_its_connector_says_by_how_much(kind, extension, renews):
    async with Bench(kind, lease_extension=extension) as bench:
        found = await bench.adapter("decode", (await bench.engine("decode")).url).describe()
    assert found.renews_lease == renews


@pytest.mark.parametrize("role", ["prefill", "decode"])
async def test_a_shims_start_holds_no_block_that_a_trainers_pause_would_wait_for(role):
    async with Bench("vllm-http", dev_mode=True) as bench:
        engine = await bench.engine(role)
        await bench.adapter(role, engine.url).describe()
    assert engine.held_probes == 0


@pytest.mark.parametrize(
    ("kind", "shim", "role", "options", "remedy"),
    [
        ("vllm-http", "prefill", "prefill", {"connector": False}, '"kv_role": "kv_producer"'),
        ("vllm-http", "decode", "plain", {}, '"kv_role": "kv_consumer"'),
        ("vllm-http", "decode", "plain", {"dev_mode": True}, '"kv_role": "kv_consumer"'),
        ("vllm-http", "plain", "plain", {"scale_out": False}, "--enable-scale-out"),
        ("vllm-grpc", "decode", "decode", {"connector": False}, "NixlConnector"),
        ("vllm-grpc", "decode", "prefill", {}, '"kv_role": "kv_consumer"'),
        ("vllm-grpc", "plain", "plain", {"reasoning_parser": True}, "drop --reasoning-parser"),
        (
            "vllm-grpc",
            "plain",
            "plain",
            {"reasoning_parser": True, "tells_when_grammars_start": False},
            "drop",
        ),
        *((kind, "plain", "plain", {"old_xgrammar": True}, "xgrammar 0.2.7") for kind in KINDS),
        *(
            (kind, "decode", "decode", {"old_xgrammar": True}, "0.2.7")
            for kind in ("vllm-http", "trtllm-grpc")
        ),
        *(
            (kind, "decode", "decode", {"version": "0.5.9"}, "0.2.7")
            for kind in ("sglang-http", "sglang-grpc")
        ),
        ("sglang-http", "prefill", "decode", {}, "--disaggregation-mode prefill"),
        ("sglang-grpc", "plain", "prefill", {}, "--disaggregation-mode null"),
        ("sglang-http", "plain", "plain", {"grammar_backend": "none"}, "--grammar-backend xgrammar"),
        ("sglang-grpc", "decode", "decode", {"transfer_backend": "fake"}, "transfer-backend"),
        ("trtllm-grpc", "prefill", "prefill", {"connector": False}, "cache_transceiver_config"),
        ("trtllm-grpc", "plain", "plain", {"grammar_backend": ""}, "guided_decoding_backend: xgrammar"),
        ("trtllm-grpc", "plain", "plain", {"grammar_backend": "llguidance"}, "xgrammar"),
    ],
)
async def test_a_wrong_launch_is_refused_with_its_remedy(kind, shim, role, options, remedy):
    async with Bench(kind) as bench:
        assert remedy in await refusal(bench.adapter(shim, (await bench.engine(role, **options)).url))


@pytest.mark.parametrize(
    ("kind", "served", "remedy"),
    [
        ("vllm-grpc", "trtllm-grpc", "--grpc"),
        ("sglang-grpc", "trtllm-grpc", "--engine-url http://"),
        ("trtllm-grpc", "vllm-grpc", "--grpc-protocol openengine"),
        ("sglang-http", "vllm-http", "sglang serve"),
    ],
)
async def test_another_protocol_is_refused_with_the_one_to_use(kind, served, remedy):
    async with Bench(kind) as bench, Bench(served) as other:
        assert remedy in await refusal(bench.adapter("plain", (await other.engine("plain")).url))


async def test_a_silent_server_that_defers_only_after_an_opener_is_found_out_by_the_first_job():
    options = {"reasoning_parser": True, "tells_when_grammars_start": False, "parser_needs_opener": True}
    async with Bench("vllm-grpc", **options) as bench:
        adapter, opener = await bench.described("plain"), bench.stage.encode("<think>")
        task = replace(probe(opener, one_token()), grammar=PROBE_TAG, thought_opener=opener)
        with pytest.raises(EngineError, match="drop --reasoning-parser"):
            await adapter.generate(task, None, discard)


@pytest.fixture(scope="module")
def shifted_model(tmp_path_factory):
    """The same tokens, and as many, under other ids."""
    folder = shutil.copytree(model_folder(FAMILY), tmp_path_factory.mktemp("shifted") / "model")
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    ordinary = [token for token, number in vocabulary.items() if number > 100]
    vocabulary.update(
        zip(ordinary, [vocabulary[token] for token in ordinary[1:] + ordinary[:1]], strict=True)
    )
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


@pytest.mark.parametrize("kind", KINDS)
async def test_another_tokenizer_is_refused(kind, shifted_model):
    async with Bench(kind) as bench:
        bench.stage = Stage(shifted_model)
        assert "the same --model" in await refusal(bench.adapter("plain", (await bench.engine("plain")).url))


async def test_a_server_that_shares_no_tokenizer_is_judged_by_its_size():
    async with Bench("vllm-grpc", shares_tokenizer=False) as bench:
        await bench.described("plain")
        bench.stage = Stage(model_folder("plain"))
        assert "vocabulary of" in await refusal(bench.adapter("plain", (await bench.engine("plain")).url))


@pytest.mark.parametrize(("engine", "url"), [("trtllm", "http://127.0.0.1:1"), ("vllm", "grpc://127.0.0.1")])
def test_the_command_names_the_urls_that_an_engine_takes(engine, url):
    result = thinkrelay("worker", "--model", "x", "--engine", engine, "--engine-url", url)
    assert result.returncode == 2 and "grpc://HOST:PORT" in result.stderr

"""The models of one family share a tokenizer, so a worker is also judged by its checkpoint's shape."""

import json
import shutil

import pytest

from support.deployment import Deployment, deploy, model_folder, until
from support.stand_ins.core import Stage
from support.stand_ins.fleet import FAMILY, Bench, PatientShim
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.checkpoint import read_engine_shape, read_shape, shape_difference
from thinkrelay.relay.security import LinkSecurity

LARGE = {"model_type": "qwen3", "num_hidden_layers": 36, "hidden_size": 4096}
SHAPE = wire.Shape(type="qwen3", layers=36, width=4096)


def configured(folder, config):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize(
    ("config", "difference"),
    [
        (LARGE | {"quantization_config": {"quant_method": "fp8"}, "dtype": "float16"}, ""),
        ({"model_type": "seeing", "hidden_size": 9, "text_config": LARGE | {"model_type": "qwen3_text"}}, ""),
        ({"model_type": "qwen3"}, ""),
        ([], ""),
        (LARGE | {"model_type": "qwen3_moe"}, "type qwen3_moe and not qwen3"),
        ({"thinker_config": {"text_config": LARGE | {"hidden_size": 1024}}}, "width 1024 and not 4096"),
        ({"n_layer": 28, "n_embd": 4096}, "layers 28 and not 36"),
    ],
)
def test_only_a_known_type_depth_or_width_makes_a_difference(tmp_path, config, difference):
    assert shape_difference(read_shape(configured(tmp_path, config)), SHAPE) == difference


def test_an_engines_hub_model_is_looked_up_in_this_machines_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / "models--org--large"
    configured(repository / "snapshots" / ("a" * 40), LARGE)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    assert read_engine_shape("org/large") == SHAPE
    for unknown in ("org/other", "", ".", "s3://bucket/model", "not a/name!", str(tmp_path / "absent")):
        assert read_engine_shape(unknown) == wire.Shape()


async def test_a_smaller_models_worker_gets_no_request():
    async with deploy(prefill=0, decode=0) as d:
        small = d.add_shim("plain", shape=wire.Shape(type="qwen3", layers=28, width=4096))
        await d.add_router(wait=False, shape=SHAPE)
        reply = await d.chat()
        assert reply.status == 503 and "layers 28 and not 36" in reply.error["message"]
        assert d.fleet.workers[small.address].state == "refused" and not small.engine.served


@pytest.mark.parametrize("kind", ["vllm-http", "vllm-grpc", "sglang-http", "sglang-grpc"])
@pytest.mark.parametrize(("width", "state"), [(4096, "ready"), (1024, "refused")])
async def test_what_the_engine_has_loaded_outranks_the_shims_own_model(tmp_path, kind, width, state):
    folder = shutil.copytree(model_folder(FAMILY), tmp_path / "another path")
    async with Bench(kind) as bench:
        bench.stage, d = Stage(folder), Deployment(FAMILY, bench)
        configured(folder, LARGE | {"hidden_size": width})
        adapter = bench.adapter("plain", (await bench.engine("plain")).url, closed_by_shim=True)
        d.shims.append(shim := PatientShim("plain", adapter, d.tokenizer, LinkSecurity(), shape=SHAPE))
        bench.push_async_callback(shim.kill)
        await d.add_router(wait=False, shape=SHAPE)
        await until(lambda: any(worker.capabilities.engine for worker in d.fleet.workers.values()))
        assert d.fleet.workers[shim.address].state == state

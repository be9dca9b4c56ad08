"""Which type a model is loaded in, and when it is refused. The large checkpoints are sparse files."""

import copy
import json
import struct
from types import SimpleNamespace

import psutil
import pytest
import torch
from embedded import tiny

from support.processes import free_port, thinkrelay
from thinkrelay.engines.embedded import footprint
from thinkrelay.engines.embedded.footprint import Capacity, capacity_of
from thinkrelay.engines.embedded.model import Model
from thinkrelay.engines.embedded.widening import widen_products

GB = 10**9
CPU, GPU = torch.device("cpu"), torch.device("cuda:1")


def write_weights(path, numbers, stored="BF16"):
    size = numbers * (4 if stored == "F32" else 2)
    header = json.dumps({path.name: {"dtype": stored, "shape": [numbers], "data_offsets": [0, size]}})
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header.encode())
        file.truncate(file.tell() + size)


@pytest.fixture
def memory(monkeypatch):
    def give(total, free):
        monkeypatch.setattr(footprint, "capacity_of", lambda _: Capacity("this box", total * GB, free * GB))

    return give


@pytest.mark.parametrize(
    ("stored", "total", "free", "engines", "expected"),
    [
        ("BF16", 24, 22, {}, "float32"),
        ("BF16", 24, 10, {}, "bfloat16"),
        ("BF16", 24, 22, {"copies": 2}, "bfloat16"),
        ("F16", 24, 22, {"copies": 2}, "float16"),
        ("BF16", 64, 60, {"copies": 2}, "float32"),
        # Two engines that are started apart agree, though the first has taken memory from the second.
        ("BF16", 24, 22, {"has_peer": True}, "bfloat16"),
        ("BF16", 24, 15, {"has_peer": True}, "bfloat16"),
        ("BF16", 32, 27, {"has_peer": True}, "float32"),
        ("BF16", 32, 14, {"has_peer": True}, "float32"),
    ],
)
def test_auto_widens_only_where_there_is_room(tmp_path, memory, stored, total, free, engines, expected):
    write_weights(tmp_path / "model.safetensors", 3 * GB, stored)
    memory(total, free)
    assert footprint.fitting_dtype(tmp_path, "auto", CPU, **engines) == expected


def test_only_the_indexed_files_count_and_a_refusal_gives_both_sizes(tmp_path, memory):
    for name in ("one", "two", "consolidated"):
        write_weights(tmp_path / f"{name}.safetensors", GB)
    files = {"a": "one.safetensors", "b": "two.safetensors", "c": "two.safetensors"}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    memory(16, 12)
    with pytest.raises(ValueError, match="copies") as refusal:
        footprint.fitting_dtype(tmp_path, "float32", CPU, copies=2)
    assert str(refusal.value) == (
        "2 copies of it need 17.0 GB of memory in float32, and this box has 12.0 GB free of 16.0 GB; "
        "--dtype bfloat16 needs 9.0 GB"
    )


def test_a_gpu_keeps_the_checkpoints_type_and_counts_its_own_memory(tmp_path, monkeypatch):
    write_weights(tmp_path / "model.safetensors", 3 * GB)
    monkeypatch.setattr(torch.cuda, "mem_get_info", {GPU: (20 * GB, 80 * GB)}.get)
    assert footprint.fitting_dtype(tmp_path, "auto", GPU) == "bfloat16"
    with pytest.raises(ValueError, match=r"26\.0 GB .* the GPU cuda:1 has 20\.0 GB free of 80\.0 GB"):
        footprint.fitting_dtype(tmp_path, "float32", GPU, copies=2)


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pod/box\n",
            "sys/fs/cgroup/pod/box/memory.max": "max\n",
            "sys/fs/cgroup/pod/memory.max": f"{8 * GB}\n",
            "sys/fs/cgroup/pod/memory.stat": f"anon {GB}\nfile {6 * GB}\n",
        },
        {
            "proc/self/cgroup": "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{8 * GB}\n",
            "sys/fs/cgroup/memory/memory.stat": f"total_cache {6 * GB}\ntotal_rss {GB}\n",
        },
    ],
)
def test_a_containers_limit_counts(tmp_path, monkeypatch, files):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GB, available=50 * GB))
    assert capacity_of(CPU, tmp_path) == Capacity("this machine", 64 * GB, 50 * GB)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert capacity_of(CPU, tmp_path) == Capacity("this container", 8 * GB, 7 * GB)


def test_serve_and_an_engine_refuse_before_loading(tmp_path):
    tiny.build(tmp_path)
    write_weights(tmp_path / "model.safetensors", psutil.virtual_memory().total)
    result = thinkrelay("serve", "--model", tmp_path, "--device=cpu", "--port", free_port())
    [line] = result.stderr.splitlines()
    assert (result.returncode, "2 copies of it need" in line) == (1, True)
    with pytest.raises(ValueError, match=r"it needs .* in bfloat16, and this .* free of"):
        Model(tmp_path, "auto", "cpu", has_peer=False)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("shape", [(1, 1), (6, 1), (2, 40), (5,)])
@torch.inference_mode()
def test_widened_products_equal_the_layers_own(dtype, shape):
    torch.manual_seed(0)
    for layer in (torch.nn.Linear(48, 600, dtype=dtype), torch.nn.Linear(48, 20, bias=False, dtype=dtype)):
        widened, inputs = copy.deepcopy(layer), torch.randn(*shape, 48, dtype=dtype)
        widen_products(widened)
        torch.testing.assert_close(widened(inputs), layer(inputs), atol=0.01, rtol=0.01)
        assert widened.weight.dtype == dtype

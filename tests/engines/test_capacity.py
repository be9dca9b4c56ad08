"""A worker is full at what all of its ranks run together. Every stand-in reports a batch of 64."""

import pytest
from smg_grpc_proto.generated import vllm_engine_pb2 as pb

from support.stand_ins.fleet import Bench
from support.stand_ins.vllm import VllmGrpcStandIn


async def capacity(kind, **options):
    async with Bench(kind, **options) as bench:
        return (await bench.adapter("plain", (await bench.engine("plain")).url).describe()).max_running


@pytest.mark.parametrize(
    ("ranks", "listed", "batches"),
    [(1, [0], 1), (4, [0, 1, 2, 3], 4), (4, [0], 4), (4, [2, 3], 2)],
    ids=["one", "all behind this port", "statistics off", "some behind this port"],
)
async def test_vllm_runs_a_batch_on_each_rank(ranks, listed, batches, monkeypatch):
    async def server_info(*_):
        return pb.GetServerInfoResponse(max_num_seqs=64, data_parallel_size=ranks)

    async def loads(*_):
        return pb.GetLoadsResponse(version="0.35.0", loads=[{"dp_rank": rank} for rank in listed])

    monkeypatch.setattr(VllmGrpcStandIn, "GetServerInfo", server_info)
    monkeypatch.setattr(VllmGrpcStandIn, "GetLoads", loads)
    assert await capacity("vllm-grpc") == 64 * batches


@pytest.mark.parametrize("kind", ["sglang-http", "sglang-grpc"])
async def test_sglangs_replicas_add_up_and_its_attention_ranks_share(kind):
    assert await capacity(kind, ranks=4) == 256
    assert await capacity(kind, ranks=4, splits_attention=True) == 64


@pytest.mark.parametrize(
    ("sizes", "batches"),
    [
        ({}, 1),
        ({"tensor": 4, "data": 1}, 1),
        ({"tensor": 4, "data": 4, "pipeline": 2}, 8),
        ({"tensor": 4}, 4),
    ],
)
async def test_trtllm_runs_a_batch_on_each_rank_and_stage(sizes, batches):
    parallelism = {f"{name}_parallel_size": size for name, size in sizes.items()}
    assert await capacity("trtllm-grpc", parallelism=parallelism) == 64 * batches

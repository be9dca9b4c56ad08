import random

import pytest
from smg_grpc_proto.generated import vllm_engine_pb2 as pb

from thinkrelay.engines.transport.prompt_ids import with_prompt


@pytest.mark.parametrize("length", [0, 1, 31, 32, 2047, 2048, 2049, 40_000])
def test_protobuf_reads_back_the_request_and_every_id(length):
    dice = random.Random(length)
    edges = [2**bits - less for bits in (0, 7, 14, 21) for less in (0, 1)] + [2**28 - 1]
    ids = [dice.choice([dice.choice(edges), dice.randrange(300_000)]) for _ in range(length)]
    sent = with_prompt(pb.GenerateRequest(request_id="r", stream=True), "tokenized", "input_ids", ids)
    expected = pb.GenerateRequest(request_id="r", stream=True, tokenized={"input_ids": ids})
    assert pb.GenerateRequest.FromString(sent) == expected

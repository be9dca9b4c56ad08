"""Routed experts on the token routes. The engines are stand-ins."""

import base64
import io

import numpy
import pytest

from support.stand_ins.core import experts_of
from support.stand_ins.fleet import Bench
from support.token_routes import SGLANG, VLLM, send
from support.turns import END

PROMPT, ANSWER = [5, 6, 7, 8], f"One two three{END}"


@pytest.mark.parametrize("stream", [False, True])
async def test_vllms_come_if_the_engine_has_them_and_they_fit_the_answer(stream):
    async with Bench("vllm-http", returns_experts=True) as bench:
        router = await bench.deployment("plain")

        async def experts(**sampling):
            asked = {"token_ids": PROMPT, "sampling_params": sampling, "stream": stream}
            _, chunks = await send(router.http, router.url + VLLM, **asked)
            return chunks[-1]["choices"][0]["routed_experts"]

        ids = bench.stage.write(ANSWER)
        rows = numpy.load(io.BytesIO(base64.b64decode(await experts(routed_experts_prompt_start=2))))
        assert rows.tolist() == experts_of(PROMPT + ids)[2:].tolist()
        assert await experts(stop=" two") is None


async def test_sglangs_are_asked_for_and_only_a_plain_worker_has_them():
    asked = {"input_ids": PROMPT, "return_routed_experts": True, "routed_experts_start_len": 1}
    async with Bench("sglang-http", returns_experts=True) as bench:
        router, ids = await bench.deployment("plain"), bench.stage.write(ANSWER)
        _, (body,) = await send(router.http, router.url + SGLANG, **asked)
        rows = numpy.frombuffer(base64.b64decode(body["meta_info"]["routed_experts"]), "int32")
        assert rows.tolist() == experts_of(PROMPT + ids)[1:].ravel().tolist()
        _, (body,) = await send(router.http, router.url + VLLM, token_ids=PROMPT)
        assert body["choices"][0]["routed_experts"] is None

        pair = await bench.deployment("prefill", "decode")
        status, (body,) = await send(pair.http, pair.url + SGLANG, **asked)
        assert (status, body["error"]["param"]) == (400, "return_routed_experts")

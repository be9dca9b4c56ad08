"""The chart's scaling queries, which Prometheus evaluates on a real router's metrics."""

import json
from unittest.mock import AsyncMock

from prometheus_client.parser import text_string_to_metric_families

from support.chart import of_kind, render
from support.deployment import MODEL, deploy, until
from support.tools import run, tool
from thinkrelay.proto.relay_pb2 import EngineLoad

LOADS = {"prefill": [(3, 0.25), (4, 0.5)], "decode": [(1, 0.75)], "plain": [(0, 0.125)]}
# Each of this release's two routers also holds 10 requests in its own queue.
EXPECTED = {"ai-a-prefill": [7, 0.375], "ai-a-decode": [21, 0.75], "ai-a-worker": [20, 0.125]}
OWN_ROUTERS = [("serving", "ai-router-5d8c7-x2b4k"), ("serving", "ai-router-5d8c7-m9qzt")]
OTHER_ROUTERS = [("staging", "ai-router-5d8c7-x2b4k"), ("serving", "ai-router-router-6f9d4-h7w2c")]


async def scrape():
    async with deploy(prefill=0, decode=0) as d:
        for role, loads in LOADS.items():
            for queued, usage in loads:
                load = EngineLoad(queued_requests=queued, kv_usage=usage)
                d.add_shim(role).engine.load = AsyncMock(return_value=load)
        await d.add_router()
        await until(lambda: all(worker.engine_load for worker in d.fleet.workers.values()))
        async with d.http.get(f"{d.url}/metrics") as response:
            families = text_string_to_metric_families(await response.text())
    return [sample for family in families if family.type == "gauge" for sample in family.samples]


async def test_each_pool_scales_on_its_own_engines_as_its_own_routers_see_them(tmp_path):
    series = []
    for sample in await scrape():
        own_value = 10 if sample.name == "thinkrelay_queue_length" else sample.value
        for namespace, pod in OWN_ROUTERS + OTHER_ROUTERS:
            labels = sample.labels | {"namespace": namespace, "pod": pod}
            name = sample.name + "{" + ",".join(f'{key}="{text}"' for key, text in labels.items()) + "}"
            series.append({"series": name, "values": own_value if (namespace, pod) in OWN_ROUTERS else 1000})

    model = {"name": "a", "model": "org/a", "engine": "vllm", "servedNames": [MODEL, "alias"]}
    values = {
        "models": [model | {"prefill": {}, "decode": {}, "worker": {}}],
        "pools": {"autoscaling": {"maxReplicas": 4}},
        "scraping": {"prometheusUrl": "http://prometheus:9090"},
    }
    scalers = of_kind(render(values, "ai"), "ScaledObject")
    cases = [
        {"expr": trigger["metadata"]["query"], "exp_samples": [{"labels": "{}", "value": value}]}
        for pool, expected in EXPECTED.items()
        for trigger, value in zip(scalers[pool]["spec"]["triggers"], expected, strict=True)
    ]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": cases}
    (tmp_path / "cases.yaml").write_text(json.dumps({"tests": [test]}))
    await run(tool("promtool"), "test", "rules", tmp_path / "cases.yaml")

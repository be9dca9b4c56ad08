"""What the chart renders, and what it refuses."""

import re

import kubernetes_validate
import pytest
import yaml

from support.chart import CHART, CUSTOM_KINDS, EVERY_VALUE, EXAMPLE, helm, of_kind, pods, render
from support.tools import ROOT

MODEL = {"name": "a", "model": "org/a", "engine": "vllm", "worker": {}}


@pytest.fixture(scope="module")
def fleet():
    return render(EVERY_VALUE, "ai")


@pytest.mark.parametrize("values", [{}, EVERY_VALUE], ids=["defaults", "every value"])
def test_helm_lint_passes(values):
    done = helm("lint", "--strict", CHART, values=values)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_rendered_example_is_current():
    assert EXAMPLE.read_text() == helm("template", "thinkrelay", CHART).stdout, "run `make chart-example`"


def test_the_values_in_the_docs_render():
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/deploy.md").read_text(), re.S)
    assert blocks and all(render(yaml.safe_load(block)) != render() for block in blocks)


def test_each_object_fits_the_schema(fleet):
    for (kind, _), item in fleet.items():
        assert kind in CUSTOM_KINDS or kubernetes_validate.validate(item, "1.34", strict=True)


def test_nothing_selects_the_pods_of_another_pool_model_or_release(fleet):
    other = render(EVERY_VALUE, "ai-2")
    everyone = pods(fleet) | pods(other)

    def selected(labels):
        return {name for name, pod in everyone.items() if labels.items() <= pod["metadata"]["labels"].items()}

    for (kind, name), item in fleet.items():
        if kind == "Service":
            assert selected(item["spec"]["selector"]) == {"ai-router" if name == "ai" else name}
        elif kind in ("Deployment", "PodDisruptionBudget", "PodMonitor"):
            assert selected(item["spec"]["selector"]["matchLabels"]) == {name}
    assert of_kind(fleet, "PodDisruptionBudget").keys() == pods(fleet).keys()

    guarded = []
    for name, policy in of_kind(fleet, "NetworkPolicy").items():
        own = selected(policy["spec"]["podSelector"]["matchLabels"])
        guarded += own
        if name != "ai-router":
            assert {pool.rpartition("-")[0] for pool in own} == {name.removesuffix("-pools")}
            admitted = [
                (rule.get("ports"), selected(peer["podSelector"]["matchLabels"]))
                for rule in policy["spec"]["ingress"]
                for peer in rule["from"]
            ]
            assert admitted == [([{"port": "link"}], {"ai-router"}), (None, own)]
    assert sorted(guarded) == sorted(pods(fleet))


def engine(fleet, pool):
    (container,) = pods(fleet)[pool]["spec"]["initContainers"]
    return container | {
        "env": {one["name"]: one.get("value") or one["valueFrom"] for one in container["env"]}
    }


def test_a_pool_takes_its_own_settings_then_its_models_then_the_fleets(fleet):
    prefill, decode = engine(fleet, "ai-big-prefill"), engine(fleet, "ai-big-decode")
    assert "--tensor-parallel-size=2" in prefill["args"] and "--tensor-parallel-size=4" in decode["args"]
    assert prefill["resources"] == {"limits": {"nvidia.com/gpu": 2, "rdma/ib": 1}}
    assert decode["resources"] == {"limits": {"nvidia.com/gpu": 4, "rdma/ib": 1, "memory": "200Gi"}}
    assert prefill["args"][-3:] == ["--max-model-len=32768", "--max-num-batched-tokens", "16384"]
    assert (prefill["env"]["UCX_TLS"], decode["env"]["UCX_TLS"]) == ("^tcp", "rc,cuda_copy")
    assert [one["env"]["HF_TOKEN"]["secretKeyRef"]["name"] for one in (prefill, decode)] == ["hub", "other"]
    assert "NCCL_DEBUG" in decode["env"] and "NCCL_DEBUG" not in engine(fleet, "ai-whole-worker")["env"]
    replicas = {name: item["spec"].get("replicas") for name, item in of_kind(fleet, "Deployment").items()}
    assert (replicas["ai-big-decode"], replicas["ai-big-decode-worker"]) == (2, 0)
    assert {name for name in replicas if replicas[name] is None} == of_kind(fleet, "ScaledObject").keys()


def test_only_engines_that_move_blocks_over_rdma_get_a_device(fleet):
    engines = {name: engine(fleet, name) for name in pods(fleet) if name != "ai-router"}
    with_device = {name for name, one in engines.items() if "rdma/ib" in one["resources"]["limits"]}
    assert with_device == {"ai-big-prefill", "ai-big-decode", "ai-big-decode-prefill", "ai-big-decode-decode"}
    assert with_device == {name for name, one in engines.items() if "IPC_LOCK" in str(one)}
    assert engines["ai-big-decode"]["env"]["UCX_NET_DEVICES"] == "mlx5_0:1,mlx5_1:1"
    assert "--disaggregation-ib-device=mlx5_2" in engines["ai-big-decode-decode"]["args"]
    assert engines["ai-1e3-decode"]["env"]["MC_FORCE_TCP"] == "1"


def test_clients_keys_reach_only_routers(fleet):
    for name, pod in pods(fleet).items():
        assert all((key in str(pod)) == (name == "ai-router") for key in ("api-key", "admin-key", "valkey"))


def test_a_new_model_replaces_the_routers_and_no_engine():
    before, after = (pods(render({"models": [MODEL, *more]})) for more in ([], [MODEL | {"name": "b"}]))
    assert {name for name in before if before[name] != after[name]} == {"thinkrelay-router"}


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"modles": []}, "modles"),
        ({"models": []}, "/models"),
        ({"models": [MODEL | {"engine": "tgi"}]}, "'vllm', 'sglang'"),
        ({"models": [MODEL | {"name": "Qwen3.5"}]}, "/models/0/name"),
        ({"models": [MODEL | {"worker": {"tensorParalel": 2}}]}, "tensorParalel"),
        ({"models": [MODEL | {"prefill": {}}]}, "decode"),
        ({"models": [{"name": "a", "model": "org/a", "engine": "vllm"}]}, "model a has no pool"),
        ({"models": [MODEL, MODEL]}, "two models have the name a"),
        ({"models": [MODEL, MODEL | {"name": "b", "servedNames": ["a"]}]}, "already taken by model a"),
        ({"models": [MODEL | {"name": "a" * 40}]}, "more than 54 characters"),
        ({"models": [MODEL | {"model": "/weights/a"}]}, "weightCache"),
        ({"models": [MODEL | {"router": {"worker": ["a:1"]}}]}, "writes router.worker itself"),
        ({"pools": {"autoscaling": {"maxReplicas": 4}}}, "scraping.prometheusUrl"),
        ({"secrets": {"apiKey": {"name": ""}}}, "secrets.apiKey.name"),
        ({"secrets": {"linkSecret": {"name": ""}}}, "secrets.linkSecret.name"),
        ({"responseStore": "redis://:hunter2@valkey"}, "holds a password"),
    ],
)
def test_a_mistake_is_named(values, words):
    done = helm("template", "thinkrelay", CHART, values=values)
    assert done.returncode != 0 and words in done.stderr, done.stderr

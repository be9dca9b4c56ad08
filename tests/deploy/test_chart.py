"""What the chart renders, and what it refuses."""

import re

import kubernetes_validate
import pytest
import yaml

from support.chart import (
    CHART,
    CUSTOM_KINDS,
    EVERY_VALUE,
    EXAMPLE,
    followers,
    helm,
    of_kind,
    pods,
    render,
    selects,
)
from support.tools import ROOT

MODEL = {"name": "a", "model": "org/a", "engine": "vllm", "worker": {}}
PAIR = {"prefill": {}, "decode": {}}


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
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/production.md").read_text(), re.S)
    assert blocks and all(render(yaml.safe_load(block)) != render() for block in blocks)


def test_each_object_fits_the_schema(fleet):
    for (kind, _), item in fleet.items():
        assert kind in CUSTOM_KINDS or kubernetes_validate.validate(item, "1.34", strict=True)


def test_nothing_selects_the_pods_of_another_pool_model_or_release(fleet):
    other = render(EVERY_VALUE, "ai-2")
    everyone = [*pods(fleet).items(), *pods(other).items()]
    further = [*followers(fleet).items(), *followers(other).items()]

    def selected(labels):
        return {name for name, pod in everyone + further if selects(labels, pod)}

    for (kind, name), item in fleet.items():
        if kind == "Service":
            selector = item["spec"]["selector"]
            pool = name.removesuffix("-" + selector.get("thinkrelay/pairing", ""))
            assert selected(selector) == {"ai-router" if name == "ai" else pool}
            assert not any(selects(selector, pod) for _, pod in further), "a follower has no shim"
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
    for name, pod in followers(fleet).items():
        policy = fleet["NetworkPolicy", name.rpartition("-")[0] + "-pools"]["spec"]
        assert selects(policy["podSelector"]["matchLabels"], pod)
        assert selects(fleet["PodDisruptionBudget", name]["spec"]["selector"]["matchLabels"], pod)


def engine(fleet, pool):
    (container,) = pods(fleet)[pool]["spec"]["initContainers"]
    return container | {
        "env": {one["name"]: one.get("value") or one["valueFrom"] for one in container["env"]}
    }


def test_each_kind_of_engine_gets_the_engines_key(fleet):
    key = {"secretKeyRef": {"name": "operators", "key": "engine-key"}}
    vllm, sglang = engine(fleet, "ai-big-prefill"), engine(fleet, "ai-big-decode-prefill")
    assert vllm["env"]["VLLM_API_KEY"] == sglang["env"]["ENGINE_KEY"] == key
    assert "--api-key=$(ENGINE_KEY)" in sglang["args"]


def test_a_pool_takes_its_own_settings_then_its_models_then_the_fleets(fleet):
    prefill, decode = engine(fleet, "ai-big-prefill"), engine(fleet, "ai-big-decode")
    assert "--tensor-parallel-size=2" in prefill["args"] and "--tensor-parallel-size=4" in decode["args"]
    assert prefill["resources"]["limits"] == {"nvidia.com/gpu": 2, "rdma/ib": 1}
    assert decode["resources"]["limits"] == {"nvidia.com/gpu": 4, "rdma/ib": 1, "memory": "200Gi"}
    assert prefill["args"][-3:] == ["--max-model-len=32768", "--max-num-batched-tokens", "16384"]
    assert (prefill["env"]["UCX_TLS"], decode["env"]["UCX_TLS"]) == ("^tcp", "rc,cuda_copy")
    assert [one["env"]["HF_TOKEN"]["secretKeyRef"]["name"] for one in (prefill, decode)] == ["hub", "other"]
    assert "NCCL_DEBUG" in decode["env"] and "NCCL_DEBUG" not in engine(fleet, "ai-whole-worker")["env"]
    replicas = {name: item["spec"].get("replicas") for name, item in of_kind(fleet, "Deployment").items()}
    assert (replicas["ai-big-decode"], replicas["ai-big-decode-worker"]) == (2, 0)


def test_keda_sizes_the_pools_that_the_chart_does_not(fleet):
    targets = [item["spec"]["scaleTargetRef"] for item in of_kind(fleet, "ScaledObject").values()]
    assert {(target["apiVersion"], target["kind"], target["name"]) for target in targets} == {
        (item["apiVersion"], kind, name)
        for (kind, name), item in fleet.items()
        if kind in ("Deployment", "LeaderWorkerSet") and "replicas" not in item["spec"]
    }


def test_an_engine_requests_cpu_and_memory_unless_its_user_names_them(fleet):
    assert engine(fleet, "ai-big-prefill")["resources"]["requests"] == {"cpu": 4, "memory": "24Gi"}
    assert engine(fleet, "ai-big-decode")["resources"]["requests"] == {"cpu": 6}
    assert engine(fleet, "ai-deep-worker")["resources"]["requests"] == {"cpu": "500m", "memory": "72Gi"}


@pytest.mark.parametrize(
    ("pool", "nodes", "flags"),
    [
        ("ai-wide-prefill", 2, "--tensor-parallel-size=16"),
        ("ai-wide-decode", 2, "--tensor-parallel-size=1 --data-parallel-size=16"),
        ("ai-wide-worker", 2, "--tensor-parallel-size=8 --pipeline-parallel-size=2"),
        ("ai-deep-prefill", 2, "--tp-size=8 --pp-size=2"),
        ("ai-deep-decode", 4, "--tp-size=32 --attn-dp-size=16"),
    ],
)
def test_an_engine_is_divided_among_its_nodes(fleet, pool, nodes, flags):
    assert fleet["LeaderWorkerSet", f"{pool}-lws"]["spec"]["leaderWorkerTemplate"]["size"] == nodes
    (leader,) = pods(fleet)[pool]["spec"]["initContainers"]
    (follower,) = followers(fleet)[pool]["spec"]["containers"]
    assert f"{flags} --nnodes={nodes} --node-rank=$(LWS_WORKER_INDEX)" in " ".join(leader["args"])
    assert [word for word in follower["args"] if word != "--headless"] == leader["args"]
    assert ("--headless" in follower["args"]) == (follower["command"][0] == "vllm")
    assert all(follower[key] == leader[key] for key in ("image", "env", "resources", "volumeMounts"))
    assert leader["resources"]["limits"] == {"nvidia.com/gpu": 8, "rdma/ib": 1}
    assert not {"startupProbe", "livenessProbe"} & follower.keys(), "it serves no HTTP"


def test_sglang_on_one_node_runs_whole_replicas(fleet):
    assert "--tp-size=2 --dp-size=4" in " ".join(engine(fleet, "ai-deep-worker")["args"])


def test_a_vllm_pair_can_serve_tokens_and_move_a_hybrid_models_state(fleet):
    for one in (engine(fleet, "ai-big-prefill"), engine(fleet, "ai-big-decode")):
        assert "--enable-scale-out" in one["args"] and one["env"]["VLLM_SSM_CONV_STATE_LAYOUT"] == "DS"


def test_the_default_images_are_the_versions_that_the_real_engine_tests_install():
    images = yaml.safe_load((CHART / "values.yaml").read_text())["images"]
    for name in ("vllm", "sglang"):
        assert images[name].partition(":v")[2] in (ROOT / f"tests/real_engines/install_{name}.sh").read_text()


def test_the_kubelet_can_refresh_every_mounted_file(fleet):
    assert "/etc/tenants" in str(fleet) and "subPath" not in str(fleet)


@pytest.mark.parametrize("named", [["clients"], ["clients", "scrapers"]])
def test_only_scrapers_or_else_clients_reach_the_metrics_port(named):
    peers = {key: EVERY_VALUE["networkPolicy"][key] for key in named}
    objects = render({"networkPolicy": peers, "scraping": {"podMonitor": {"enabled": True}}}, "ai")
    rules = objects["NetworkPolicy", "ai-router"]["spec"]["ingress"]
    admitted = {port["port"]: rule["from"] for rule in rules for port in rule["ports"]}
    assert admitted == {"http": peers["clients"], "grpc": peers["clients"], "metrics": peers[named[-1]]}
    assert objects["PodMonitor", "ai-router"]["spec"]["podMetricsEndpoints"] == [{"port": "metrics"}]
    assert "metrics" not in str(objects["Service", "ai"])


def test_only_engines_that_talk_over_rdma_get_a_device(fleet):
    engines = {name: engine(fleet, name) for name in pods(fleet) if name != "ai-router"}
    with_device = {name for name, one in engines.items() if "rdma/ib" in one["resources"]["limits"]}
    pairs = {"ai-big-prefill", "ai-big-decode", "ai-big-decode-prefill", "ai-big-decode-decode"}
    assert with_device == pairs | followers(fleet).keys()
    assert with_device == {name for name, one in engines.items() if "IPC_LOCK" in str(one)}
    assert engines["ai-big-decode"]["env"]["UCX_NET_DEVICES"] == "mlx5_0:1,mlx5_1:1"
    assert "--disaggregation-ib-device=mlx5_2" in engines["ai-big-decode-decode"]["args"]
    assert engines["ai-1e3-decode"]["env"]["MC_FORCE_TCP"] == "1"


def test_clients_keys_reach_only_routers(fleet):
    for name, pod in pods(fleet).items():
        for key in ("api-key", "admin-key", "valkey"):
            assert (repr(key) in str(pod)) == (name == "ai-router")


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
        ({"models": [MODEL | {"name": "a" * 30}], "pools": {"nodes": 2}}, "more than 44 characters"),
        ({"pools": {"nodes": 2, "tensorParallel": 3}}, "2 nodes cannot share 3 GPUs"),
        ({"pools": {"nodes": 2, "tensorParallel": 2, "dataParallel": 3}}, "of nodes and dataParallel"),
        ({"pools": {"pipelineParallel": 2}}, "cannot move KV blocks under pipelineParallel"),
        (
            {"models": [MODEL | PAIR | {"engine": "sglang", "decode": {"pipelineParallel": 2}}]},
            "the same as prefill's",
        ),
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

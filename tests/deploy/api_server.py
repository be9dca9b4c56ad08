"""`make test-kubernetes`: a real kube-apiserver stores the chart's objects. With no node, no pod runs."""

import asyncio
import json
import os
import subprocess

import pytest
import trustme

from support.chart import (
    CHART,
    CUSTOM_KINDS,
    EVERY_VALUE,
    EXAMPLE,
    followers,
    helm,
    of_kind,
    partner_selector,
    pods,
    render,
    selects,
)
from support.deployment import until
from support.processes import Processes, free_port
from support.tools import tool


def kubectl(*arguments, **settings):
    return subprocess.run([tool("kubectl"), *arguments], capture_output=True, text=True, **settings)


@pytest.fixture(scope="module", autouse=True)
async def cluster(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("cluster"), free_port()
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(folder / "ca")
    certificate.cert_chain_pems[0].write_to_path(folder / "certificate")
    certificate.private_key_pem.write_to_path(folder / "key")
    (folder / "tokens").write_text("token,admin,admin,system:masters\n")
    with Processes() as processes, pytest.MonkeyPatch.context() as patch:
        etcd = f"""--listen-client-urls={clients} --advertise-client-urls={clients}
            --listen-peer-urls={peers} --initial-advertise-peer-urls={peers}
            --initial-cluster=default={peers} --unsafe-no-fsync"""
        server = f"""--etcd-servers={clients} --bind-address=127.0.0.1 --secure-port={port}
            --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
            --tls-cert-file=certificate --tls-private-key-file=key --token-auth-file=tokens
            --service-cluster-ip-range=10.0.0.0/24 --service-account-issuer=test
            --service-account-key-file=key --service-account-signing-key-file=key"""
        processes.spawn([tool("etcd"), *etcd.split()], cwd=folder)
        processes.spawn([tool("kube-apiserver"), *server.split()], cwd=folder)
        place = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca"}
        config = {
            "clusters": [{"name": "test", "cluster": place}],
            "users": [{"name": "test", "user": {"token": "token"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "config").write_text(json.dumps(config))
        patch.setenv("KUBECONFIG", str(folder / "config"))
        patch.setenv("KUBECACHEDIR", str(folder / "cache"))
        await until(lambda: kubectl("get", "--raw", "/readyz").returncode == 0, 120)
        yield


def apply(objects):
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    return kubectl("apply", "--validate=strict", "--warnings-as-errors", "--filename=-", input=text)


def test_the_rendered_example_is_accepted():
    done = kubectl("apply", "--validate=strict", "--warnings-as-errors", "--filename", EXAMPLE.parent)
    assert done.returncode == 0, done.stderr


def test_every_built_in_object_is_accepted():
    done = apply([item for (kind, _), item in render(EVERY_VALUE, "ai").items() if kind not in CUSTOM_KINDS])
    assert done.returncode == 0, done.stderr


async def test_engines_that_span_nodes_are_accepted():
    if not (definition := os.environ.get("LWS_CRD")):
        pytest.skip("set LWS_CRD to the path or URL of LeaderWorkerSet's definition")
    kubectl("apply", "--server-side", "--filename", definition, check=True)
    await until(lambda: kubectl("get", "leaderworkersets").returncode == 0, 60)
    groups = list(of_kind(render(EVERY_VALUE, "ai"), "LeaderWorkerSet").values())
    done = apply(groups)
    assert groups and done.returncode == 0, done.stderr
    groups[0]["spec"]["leaderWorkerTemplate"]["nodes"] = 2
    assert "unknown field" in apply(groups).stderr


def test_the_pods_of_those_engines_are_accepted():
    """A custom definition checks only a pod's shape."""
    fleet = render(EVERY_VALUE, "ai")
    templates = [
        {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": f"{name}-{index}"}, "template": pod}
        for name, follower in followers(fleet).items()
        for index, pod in enumerate([pods(fleet)[name], follower])
    ]
    done = apply(templates)
    assert templates and done.returncode == 0, done.stderr


def test_the_server_refuses_what_the_schema_cannot_see():
    stuck = render({"pools": {"rollingUpdate": {"maxUnavailable": 0}}}, "stuck")
    assert "may not be 0 when `maxSurge` is 0" in apply(list(stuck.values())).stderr


def test_two_releases_share_a_namespace_and_one_is_upgraded():
    models = [{"name": name, "model": "org/a", "engine": "sglang", "worker": {}} for name in "ab"]
    for release, chosen in (("blue", models[:1]), ("green", models[:1]), ("blue", models[1:])):
        done = helm("upgrade", "--install", release, CHART, values={"models": chosen})
        assert done.returncode == 0, done.stderr
    listed = kubectl("get", "deployments", "-l", "app.kubernetes.io/instance in (blue, green)", "-o", "name")
    names = {line.partition("/")[2] for line in listed.stdout.split()}
    assert names == {"blue-router", "blue-b-worker", "green-router", "green-a-worker"}


@pytest.fixture
def controllers(cluster):
    flags = f"""--kubeconfig={os.environ["KUBECONFIG"]} --secure-port=0 --leader-elect=false
        --controllers=deployment,replicaset,serviceaccount --kube-api-qps=500"""
    with Processes() as processes:
        processes.spawn([tool("kube-controller-manager"), *flags.split()])
        yield


def play_kubelet(objects, release, loads):
    """The role and image of each engine that serves. Marks the pods whose probes would pass as ready."""

    def engine(pod):
        role = pod["metadata"]["labels"]["app.kubernetes.io/component"]
        return role, pod["spec"]["initContainers"][0]["image"]

    listed = kubectl(
        "get", "pods", "-o", "json", "-l", f"app.kubernetes.io/instance={release},thinkrelay/model"
    )
    serving = [pod for pod in json.loads(listed.stdout)["items"] if loads(*engine(pod))]
    ready = json.dumps({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}})
    for pod in serving:
        waiting = pod["status"]["phase"] == "Pending"
        if waiting and any(selects(partner_selector(objects, pod), other) for other in serving):
            kubectl("patch", "pod", pod["metadata"]["name"], "--subresource=status", "--patch", ready)
    return sorted(map(engine, serving))


@pytest.mark.parametrize(("replicas", "late"), [(1, "prefill"), (2, "decode")])
async def test_a_new_image_leaves_a_matching_pair_however_late_one_pool_is(controllers, replicas, late):
    release = f"roll-{replicas}"

    def install(image):
        values = {"pools": {"replicas": replicas, "image": image}}
        done = helm("upgrade", "--install", release, CHART, values=values)
        assert done.returncode == 0, done.stderr
        return render(values, release)

    def step(loads=lambda role, image: True):
        serving = play_kubelet(objects, release, loads)
        assert any({("prefill", image), ("decode", image)} <= {*serving} for image in ("old", "new")), serving
        return serving

    def only(image):
        return [("decode", image)] * replicas + [("prefill", image)] * replicas

    objects = install("old")
    await until(lambda: play_kubelet(objects, release, lambda role, image: True) == only("old"), 60)
    objects = install("new")
    for _ in range(15):
        serving = step(lambda role, image: (role, image) != (late, "new"))
        await asyncio.sleep(0.2)
    assert "new" in {image for _, image in serving}, "the rollout never began"
    await until(lambda: step() == only("new"), 60)

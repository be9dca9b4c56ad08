"""`make test-kubernetes`: a real kube-apiserver stores the chart's objects. With no node, no pod runs."""

import json
import subprocess

import pytest
import trustme

from support.chart import CHART, CUSTOM_KINDS, EVERY_VALUE, EXAMPLE, helm, render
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

"""The Helm chart, rendered by Helm."""

import json
import subprocess

import yaml

from support.tools import ROOT, tool

CHART = ROOT / "deploy/chart"
EXAMPLE = ROOT / "deploy/kubernetes/thinkrelay.yaml"
EVERY_VALUE = yaml.safe_load((ROOT / "tests/deploy/every_value.yaml").read_text())
CUSTOM_KINDS = {"ScaledObject", "PodMonitor", "LeaderWorkerSet"}


def helm(*arguments, values=None):
    command = [tool("helm"), *map(str, arguments), "--values", "-"]
    return subprocess.run(command, input=json.dumps(values or {}), capture_output=True, text=True)


def render(values=None, release="thinkrelay"):
    """The objects, by kind and name."""
    done = helm("template", release, CHART, "--namespace", "serving", values=values)
    assert done.returncode == 0, done.stderr
    objects = list(filter(None, yaml.load_all(done.stdout, yaml.CSafeLoader)))
    named = {(item["kind"], item["metadata"]["name"]): item for item in objects}
    assert len(named) == len(objects), "two objects have one name"
    return named


def of_kind(objects, kind):
    return {name: item for (its_kind, name), item in objects.items() if its_kind == kind}


def pods(objects):
    """The routers' pod and each pool's pod with a shim."""
    whole = {name: item["spec"]["template"] for name, item in of_kind(objects, "Deployment").items()}
    return whole | _of_groups(objects, "leaderTemplate")


def followers(objects):
    """The further pods of the pools whose engines span nodes."""
    return _of_groups(objects, "workerTemplate")


def _of_groups(objects, template):
    return {
        name.removesuffix("-lws"): item["spec"]["leaderWorkerTemplate"][template]
        for name, item in of_kind(objects, "LeaderWorkerSet").items()
    }


def selects(selector, pod):
    return selector.items() <= pod["metadata"]["labels"].items()


def partner_selector(objects, pod):
    """The labels of the pods that this one's shim waits for."""
    *_, service, _ = pod["spec"]["containers"][0]["startupProbe"]["exec"]["command"]
    return objects["Service", service]["spec"]["selector"]

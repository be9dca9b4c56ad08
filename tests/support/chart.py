"""The Helm chart, rendered by Helm."""

import json
import subprocess

import yaml

from support.tools import ROOT, tool

CHART = ROOT / "deploy/chart"
EXAMPLE = ROOT / "deploy/kubernetes/thinkrelay.yaml"
EVERY_VALUE = yaml.safe_load((ROOT / "tests/deploy/every_value.yaml").read_text())
CUSTOM_KINDS = {"ScaledObject", "PodMonitor"}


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
    return {name: item["spec"]["template"] for name, item in of_kind(objects, "Deployment").items()}

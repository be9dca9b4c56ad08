"""The Kubernetes manifests fit the schema, and their command lines fit our commands."""

from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from thinkrelay.cli.main import thinkrelay

FOLDER = Path(__file__).parents[2] / "deploy" / "kubernetes"
OBJECTS = [item for file in sorted(FOLDER.glob("*.yaml")) for item in yaml.safe_load_all(file.read_text())]
DEPLOYMENTS = [item for item in OBJECTS if item["kind"] == "Deployment"]


def name(item):
    return f"{item['kind']}/{item['metadata']['name']}"


@pytest.mark.parametrize("item", OBJECTS, ids=name)
def test_each_object_fits_the_schema(item):
    assert kubernetes_validate.validate(item, "1.34", strict=True)


@pytest.mark.parametrize("item", DEPLOYMENTS, ids=name)
def test_each_container_names_a_command_and_its_flags(item, monkeypatch):
    for variable, value in next(item for item in OBJECTS if item["kind"] == "ConfigMap")["data"].items():
        monkeypatch.setenv(variable, value)
    (container,) = item["spec"]["template"]["spec"]["containers"]
    command, *flags = container["args"]
    parsed = thinkrelay.get_command(None, command).make_context(command, flags).params
    assert (parsed["host"], parsed["port"]) == ("0.0.0.0", container["ports"][0]["containerPort"])

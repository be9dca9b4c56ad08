"""The chart's command lines, variables and files pass the checks that the real commands make at start."""

import re

import click
import pytest
import trustme

from support.chart import EVERY_VALUE, of_kind, pods, render
from thinkrelay.cli import process
from thinkrelay.cli.main import thinkrelay
from thinkrelay.cli.served_models import model_flags

AUTHORITY = trustme.CA()
CERTIFICATE = AUTHORITY.issue_cert("ai-shim")
SECRETS = {
    "thinkrelay": {"link-secret": "link", "api-key": "old,new"},
    "operators": {"admin-key": "admin", "engine-key": "engine"},
    "hub": {"hf-token": "token"},
    "valkey": {"response-store": "redis://:password@valkey:6379"},
    "clients": {"teams": 'version = 1\n[[tenants]]\nname = "search"\nkeys = ["a key"]\n'},
    "link": {
        "tls.crt": CERTIFICATE.cert_chain_pems[0].bytes().decode(),
        "tls.key": CERTIFICATE.private_key_pem.bytes().decode(),
        "ca.crt": AUTHORITY.cert_pem.bytes().decode(),
    },
}


class Checked(Exception):
    """The command has passed its checks, and would load its model next."""


def stop_before_loading(flags):
    is_router = click.get_current_context().command.name == "router"
    raise Checked(flags | {"models": model_flags(flags) if is_router else None})


def files_of(volume, objects):
    if "configMap" in volume:
        return objects["ConfigMap", volume["configMap"]["name"]]["data"]
    if "secret" not in volume:
        return {}
    data, items = SECRETS[volume["secret"]["secretName"]], volume["secret"].get("items")
    return {item["path"]: data[item["key"]] for item in items} if items else data


def start(pod, objects, root):
    """The command's flags. As a kubelet would, this fills its volumes, under `root`, and its variables."""
    (container,) = pod["spec"]["containers"]
    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    for mount in container["volumeMounts"]:
        (folder := root / mount["mountPath"].lstrip("/")).mkdir(parents=True)
        for name, text in files_of(volumes[mount["name"]], objects).items():
            (folder / name).write_text(text.replace('"/etc/', f'"{root}/etc/'))
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Checked) as stopped:
        for variable in container["env"]:
            secret = variable.get("valueFrom", {}).get("secretKeyRef")
            value = SECRETS[secret["name"]][secret["key"]] if secret else variable.get("value", "198.18.0.1")
            patch.setenv(variable["name"], value)
        patch.setattr(process, "require_free_port", lambda host, port: None)
        patch.setattr(process, "set_up_logging", stop_before_loading)
        thinkrelay.main([re.sub("=/etc/", f"={root}/etc/", word) for word in container["args"]])
    known = {flag.envvar for flag in thinkrelay.get_command(None, container["args"][0]).params}
    assert {one["name"] for one in container["env"] if one["name"].startswith("THINKRELAY_")} <= known
    flags = stopped.value.args[0]
    assert (flags["host"], flags["port"]) == ("0.0.0.0", container["ports"][0]["containerPort"])
    if container["name"] == "shim":
        assert container["readinessProbe"]["grpc"] == {"port": flags["health_port"]}
    else:
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        assert ports == {"http": flags["port"], "grpc": flags["grpc_port"], "metrics": flags["metrics_port"]}
        assert pod["metadata"]["annotations"]["prometheus.io/port"] == str(flags["metrics_port"])
    assert flags["drain_timeout"] + 5 < pod["spec"]["terminationGracePeriodSeconds"]
    return flags | {"command": container["args"][0]}


@pytest.mark.parametrize("values", [{}, EVERY_VALUE], ids=["defaults", "every value"])
def test_each_address_in_the_routers_config_leads_to_shims_of_that_model_and_role(values, tmp_path):
    objects = render(values, "ai")
    started = {name: start(pod, objects, tmp_path / name) for name, pod in pods(objects).items()}
    router = started.pop("ai-router")
    for model in router["models"]:
        for role in ("prefill", "decode", "worker"):
            for host, _, port in (address.partition(":") for address in model.flags[role]):
                assert of_kind(objects, "Service")[host]["spec"]["clusterIP"] == "None"
                shim = started.pop(host)
                assert (shim["command"], shim["port"]) == (role, int(port))
                assert (shim["model"], shim["revision"]) == (model.flags["model"], model.flags["revision"])
                assert shim["served_model_name"] == model.names[:1]
                assert shim["link_secret"] == router["link_secret"] == "link"
                assert shim["engine_key"] == ("engine" if values else None)
                assert (tmp_path / host / "weights").exists() == shim["model"].startswith("/weights/")
    assert not started, "no router knows these pools"


def test_values_reach_the_router_as_they_were_written(tmp_path):
    objects = render(EVERY_VALUE, "ai")
    router = start(pods(objects)["ai-router"], objects, tmp_path)
    big, *others = router["models"]
    assert big.names == ("Qwen/Big", 'the "best" one')
    assert [one.names for one in others] == [("big-decode",), ("1e3",), ("whole",), ("wide",), ("deep",)]
    assert big.flags["chat_template"].read_text() == EVERY_VALUE["router"]["files"]["big.jinja"]
    assert big.flags["default_chat_template_kwargs"] == '{"enable_thinking":false}'
    assert big.flags["required_first"] and big.flags["revision"] == "0123456"
    assert (router["api_key"], router["admin_key"], router["queue_timeout"]) == (("old", "new"), "admin", 10)
    assert router["response_store"] == SECRETS["valkey"]["response-store"]
    assert (tmp_path / "weights").exists()
    assert router["tenants"].read_text() == SECRETS["clients"]["teams"]


@pytest.mark.parametrize(
    ("values", "store"),
    [
        ({}, "off"),
        ({"router": {"replicas": 1}}, "memory"),
        ({"responseStore": "redis://valkey:6379"}, "redis://valkey:6379"),
    ],
)
def test_several_routers_store_responses_only_where_all_can_find_them(values, store, tmp_path):
    objects = render(values)
    assert start(pods(objects)["thinkrelay-router"], objects, tmp_path)["response_store"] == store

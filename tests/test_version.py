"""The packages, the chart and the images have one version, which is the changelog's newest."""

import re

import pytest

from support.tools import ROOT

IMAGE = r"thinkrelay-(?:router|shim):([\w.]+)"
PLACES = [
    ("pyproject.toml", r'^version = "(.*)"'),
    ("bindings/python/pyproject.toml", r'^version = "(.*)"'),
    ("deploy/chart/Chart.yaml", r"^(?:version|appVersion): (.*)"),
    ("deploy/chart/values.yaml", IMAGE),
    ("deploy/kubernetes/thinkrelay.yaml", IMAGE),
    ("deploy/Dockerfile", IMAGE),
    ("docs/production.md", IMAGE),
]


def found(file, pattern):
    return re.findall(pattern, (ROOT / file).read_text(encoding="utf-8"), re.M)


@pytest.mark.parametrize(("file", "pattern"), PLACES, ids=[file for file, _ in PLACES])
def test_every_version_is_the_changelogs_newest(file, pattern):
    newest = found("CHANGELOG.md", r"^## (.*)")[0]
    assert set(found(file, pattern)) == {newest}

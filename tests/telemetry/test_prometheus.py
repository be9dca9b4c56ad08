"""A real Prometheus before a router, with the rules and the dashboard that we ship."""

import asyncio
import contextlib
import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import aiohttp
import pytest

from support.deployment import deploy
from support.processes import Processes, free_port
from support.turns import TOOLS, turn

MONITORING = Path(__file__).parents[2] / "deploy" / "monitoring"
ALERTS = MONITORING / "alerts.yaml"


@pytest.fixture(scope="module", autouse=True)
def installed():
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs Debian's prometheus package")


@pytest.fixture(scope="module")
async def d():
    async with deploy() as deployment:
        deployment.write(turn())
        await deployment.chat(tools=TOOLS)
        yield deployment


def promtool(*arguments, input=None):
    result = subprocess.run(["promtool", *map(str, arguments)], input=input, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


async def test_promtool_accepts_the_metrics(d):
    async with d.http.get(f"{d.url}/metrics") as response:
        text = await response.text()
    assert "gen_ai_server_time_to_first_token_seconds_count" in text
    promtool("check", "metrics", input=text)


def test_the_alerts_fire_when_they_should():
    promtool("check", "rules", "--lint-fatal", ALERTS)
    promtool("test", "rules", Path(__file__).with_name("alert_cases.yaml"))


async def test_every_query_reads_series_that_prometheus_scraped(d, tmp_path):
    scrape = {"job_name": "routers", "static_configs": [{"targets": [d.url.removeprefix("http://")]}]}
    config = {"global": {"scrape_interval": "1s"}, "rule_files": [str(ALERTS)], "scrape_configs": [scrape]}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"

    async def ask(path, **query):
        async with d.http.get(f"http://{address}/api/v1/{path}", params=query) as response:
            response.raise_for_status()
            return (await response.json())["data"]

    async def values(query):
        return [float(series["value"][1]) for series in (await ask("query", query=query))["result"]]

    with Processes() as processes:
        flags = [f"--config.file={tmp_path}/config.yaml", f"--storage.tsdb.path={tmp_path}/data"]
        processes.spawn(["prometheus", f"--web.listen-address={address}", *flags])
        deadline, answered = time.monotonic() + 90, []
        while not answered:
            assert time.monotonic() < deadline, "the router was never scraped"
            await asyncio.sleep(0.2)
            with contextlib.suppress(aiohttp.ClientError):
                answered = await values('thinkrelay_requests_total{api="chat",ending="ok"}')
        assert answered == [1]

        panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
        queries = [target["expr"] for panel in panels for target in panel.get("targets", ())]
        queries += [rule["query"] for group in (await ask("rules"))["groups"] for rule in group["rules"]]
        assert len(queries) > 40
        for query in queries:
            query = query.replace("$job", "routers").replace("$__rate_interval", "1m")
            query = query.replace("$model", ".*")
            await values(query)
            selectors = re.findall(r"\b(?:thinkrelay|gen_ai|process)_\w+(?:\{[^}]*\})?", query)
            assert selectors, query
            for selector in selectors:
                assert await values(selector), f"nothing is called {selector}"

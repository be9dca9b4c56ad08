"""Checks a live OpenAI-compatible deployment from outside. It runs no tool."""

import asyncio
import json
import ssl
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import aiohttp
from yarl import URL

from thinkrelay.diagnostics.probe_checks import Finding, findings
from thinkrelay.diagnostics.probe_reply import Reply, Unreadable, read_stream, read_whole
from thinkrelay.diagnostics.probe_scenarios import Scenario
from thinkrelay.diagnostics.server_access import CannotAsk, base_url, cause, reply_text, route, session, shown

_LONGEST_PROBLEM = 240
_MOST_FINDINGS = 16  # This holds for each reply.


@dataclass(frozen=True)
class Target:
    url: str
    model: str | None = None  # None means the only one that the server lists.
    api_key: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | bool = True
    switch: str = "template"
    max_tokens: int | None = 4096  # None leaves a user's own request its own limit.
    extra_body: dict[str, Any] = field(default_factory=dict)
    timeout: float = 300
    concurrency: int = 4


@dataclass(frozen=True)
class Outcome:
    scenario: Scenario
    findings: list[Finding]
    seconds: float
    request_id: str

    @property
    def verdict(self) -> str:
        levels = {finding.level for finding in self.findings}
        return "fail" if "fail" in levels else "warn" if levels else "pass"


@dataclass(frozen=True)
class Report:
    url: str
    model: str
    outcomes: list[Outcome]

    @property
    def passed(self) -> bool:
        return all(outcome.verdict != "fail" for outcome in self.outcomes)


async def probe(target: Target, scenarios: Sequence[Scenario]) -> Report:
    base, turns = base_url(target.url), asyncio.Semaphore(target.concurrency)
    async with session(target.api_key, target.tls, target.timeout) as http:
        model = target.model or await _only_model(http, route(base, "models"))
        common: dict[str, Any] = {"model": model}
        if target.max_tokens:
            common |= {"max_tokens": target.max_tokens, "max_completion_tokens": None}

        async def run(scenario: Scenario) -> Outcome:
            body = _merged(scenario.body(target.switch) | common, target.extra_body)
            async with turns:
                return await _try(http, route(base, "chat/completions"), scenario, body)

        outcomes = await asyncio.gather(*map(run, scenarios))
    return Report(shown(base), model, outcomes)


def _merged(body: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    """Objects merge one level down, and null removes a field."""
    for key, value in extra.items():
        both = isinstance(value, dict) and isinstance(body.get(key), dict)
        body[key] = body[key] | value if both else value
    return {key: value for key, value in body.items() if value is not None}


async def _only_model(http: aiohttp.ClientSession, url: URL) -> str:
    try:
        async with http.get(url, allow_redirects=False) as response:
            if response.status != 200:
                remedy = "pass --api-key" if response.status in (401, 403) else "name the model with --model"
                raise CannotAsk(f"{shown(url)} answered {response.status}: {remedy}")
            models = [str(model["id"]) for model in json.loads(await reply_text(response))["data"]]
    except (aiohttp.ClientError, TimeoutError) as error:
        raise CannotAsk(f"no server answers at {shown(url)}: {cause(error)}") from None
    except (Unreadable, ValueError, LookupError, TypeError, RecursionError):
        raise CannotAsk(f"{shown(url)} is not a list of models: name the model with --model") from None
    if len(models) != 1:
        raise CannotAsk(f"the server lists {len(models)} models {models[:5]}: choose one with --model")
    return models[0]


async def _try(http: aiohttp.ClientSession, url: URL, scenario: Scenario, body: dict[str, Any]) -> Outcome:
    began, request_id = time.monotonic(), ""
    try:
        async with http.post(url, json=body, allow_redirects=False) as response:
            request_id = response.headers.get("X-Request-Id", "")
            found = findings(scenario, await _read(response, scenario.stream))
    except Unreadable as error:
        found = [Finding(error.check, str(error))]
    except (aiohttp.ClientError, TimeoutError) as error:
        found = [Finding("connection", cause(error))]
    found = [replace(one, problem=one.problem[:_LONGEST_PROBLEM]) for one in found[:_MOST_FINDINGS]]
    return Outcome(scenario, found, time.monotonic() - began, request_id)


async def _read(response: aiohttp.ClientResponse, stream: bool) -> Reply:
    text = await reply_text(response)
    if response.status != 200:
        raise Unreadable("status", f"{response.status}: {text}")
    if stream and response.content_type != "text/event-stream":
        raise Unreadable("shape", f"a stream was asked for, and {response.content_type} came")
    return read_stream(text) if stream else read_whole(text)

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

REPLY_BYTES = 32 * 2**20
_LONGEST_PROBLEM = 240
_MOST_FINDINGS = 16  # This holds for each reply.


class ProbeError(Exception):
    """The probe could not begin."""


@dataclass(frozen=True)
class Target:
    url: str
    model: str | None = None  # None means the only one that the server lists.
    api_key: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | bool = True
    switch: str = "template"
    max_tokens: int = 4096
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
    base, turns = _base_url(target.url), asyncio.Semaphore(target.concurrency)
    headers = {"Authorization": f"Bearer {target.api_key}"} if target.api_key else {}
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=target.tls),
        headers=headers,
        timeout=aiohttp.ClientTimeout(total=target.timeout),
    ) as http:
        model = target.model or await _only_model(http, _route(base, "models"))
        common = {"model": model, "max_tokens": target.max_tokens}

        async def run(scenario: Scenario) -> Outcome:
            body = _merged(scenario.body(target.switch) | common, target.extra_body)
            async with turns:
                return await _try(http, _route(base, "chat/completions"), scenario, body)

        outcomes = await asyncio.gather(*map(run, scenarios))
    return Report(_shown(base), model, outcomes)


def _base_url(given: str) -> URL:
    """Takes a server's address, its API's base or the route itself."""
    try:
        url = URL(given if "://" in given else f"http://{given}")
        if url.scheme not in ("http", "https") or not url.host:
            raise ValueError("it needs http:// or https:// and a host")
        if url.user or url.password:
            raise ValueError("pass the key by --api-key, not inside it")
    except ValueError as error:
        raise ProbeError(f"the URL is not valid: {error}") from None
    path = url.path.rstrip("/")
    return url.with_path(path.removesuffix("/chat/completions") if path else "/v1", keep_query=True)


def _route(base: URL, name: str) -> URL:
    return (base / name).with_query(base.query)


def _shown(url: URL) -> str:
    return str(url.with_query(None))  # A query may hold a key.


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
                raise ProbeError(f"{_shown(url)} answered {response.status}: {remedy}")
            models = [str(model["id"]) for model in json.loads(await _text(response))["data"]]
    except (aiohttp.ClientError, TimeoutError) as error:
        raise ProbeError(f"no server answers at {_shown(url)}: {_cause(error)}") from None
    except (Unreadable, ValueError, LookupError, TypeError, RecursionError):
        raise ProbeError(f"{_shown(url)} is not a list of models: name the model with --model") from None
    if len(models) != 1:
        raise ProbeError(f"the server lists {len(models)} models {models[:5]}: choose one with --model")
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
        found = [Finding("connection", _cause(error))]
    found = [replace(one, problem=one.problem[:_LONGEST_PROBLEM]) for one in found[:_MOST_FINDINGS]]
    return Outcome(scenario, found, time.monotonic() - began, request_id)


async def _read(response: aiohttp.ClientResponse, stream: bool) -> Reply:
    text = await _text(response)
    if response.status != 200:
        raise Unreadable("status", f"{response.status}: {text}")
    if stream and response.content_type != "text/event-stream":
        raise Unreadable("shape", f"a stream was asked for, and {response.content_type} came")
    return read_stream(text) if stream else read_whole(text)


async def _text(response: aiohttp.ClientResponse) -> str:
    data = bytearray()
    async for piece in response.content.iter_any():
        data += piece
        if len(data) > REPLY_BYTES:
            raise Unreadable("shape", f"the reply is larger than {REPLY_BYTES // 2**20} MiB")
    return data.decode(errors="replace")


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no whole reply came within --timeout"
    if isinstance(error, aiohttp.ClientConnectorError):
        return str(error.os_error)
    return error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)

"""Routers and echo shims as real processes, to be broken under load."""

import asyncio
import contextlib
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from support import echo
from support.deployment import Reply, model_folder
from support.processes import COMMAND, Process, free_port

ADMIN_KEY, API_KEY = "admin-key", "client-key"


@dataclass
class Member:
    role: str
    address: str
    command: list
    process: Process | None = None


class LiveFleet:
    def __init__(self, processes, http, step_seconds):
        self._processes, self._http = processes, http
        path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
        self._environment = os.environ | {"PYTHONPATH": path, echo.STEP_VARIABLE: str(step_seconds)}
        self.shims, self.routers = [], []

    def add_shim(self, role, *flags, host="127.0.0.1", prefix=()):
        self.shims.append(self._add([*prefix, sys.executable, "-m", "support.echo"], role, host, flags))
        return self.shims[-1]

    def add_router(self, *flags, host="127.0.0.1", prefix=()):
        workers = [word for shim in self.shims for word in (f"--{shim.role}", shim.address)]
        keys = ("--admin-key", ADMIN_KEY, "--api-key", API_KEY)
        self.routers.append(self._add([*prefix, *COMMAND], "router", host, [*workers, *keys, *flags]))
        return self.routers[-1]

    def _add(self, program, role, host, flags):
        port = free_port()
        command = [*program, role, "--model", model_folder("qwen3"), "--host", host, "--port", port, *flags]
        member = Member(role, f"{host}:{port}", command)
        self.start(member)
        return member

    def start(self, member):
        member.process = self._processes.spawn(member.command, env=self._environment)

    async def admin(self, router, method="GET", path="", **body):
        url, key = f"http://{router.address}/admin/workers{path}", {"x-api-key": ADMIN_KEY}
        async with self._http.request(
            method, url, json=body or None, headers=key, raise_for_status=True
        ) as response:
            return await response.json()

    async def until(self, holds, shims=None, seconds=120):
        """Wait until every router's view of each of these shims satisfies `holds`."""
        addresses, deadline = {shim.address for shim in shims or self.shims}, time.monotonic() + seconds
        for router in self.routers:
            seen = None
            while seen is None or not all(holds(worker) for worker in seen if worker["address"] in addresses):
                assert time.monotonic() < deadline and router.process.poll() is None, seen
                await asyncio.sleep(0.1)
                with contextlib.suppress(aiohttp.ClientConnectionError):
                    seen = (await self.admin(router))["workers"]

    def post(self, router, number, length, padding="", **fields):
        body = echo.question(number, length, padding) | {"stream": True} | fields
        return self._http.post(
            f"http://{router.address}/v1/chat/completions", json=body, headers={"x-api-key": API_KEY}
        )

    async def fault_in_answer(self, router, number, length, **fields):
        """Ask, and say what is wrong with the answer. None if it is whole and right."""
        async with self.post(router, number, length, **fields) as response:
            reply = Reply(response.status, response.headers, await response.read())
        if reply.error:
            return reply.error
        got = [reply.choices[choice].summary for choice in sorted(reply.choices)]
        return (
            None
            if got == [echo.answer(number, length, choice) for choice in range(fields.get("n", 1))]
            else got
        )


def up(worker):
    return worker["state"] in ("ready", "resting")


def down(worker):
    return worker["state"] == "down"


def idle(worker):
    return worker["load"] == 0

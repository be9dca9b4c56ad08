"""The admin API: list, add, drain and remove workers."""

from typing import Literal

from aiohttp import web

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.addresses import split_address
from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error
from thinkrelay.router.api.fields import Parameters
from thinkrelay.router.errors import ApiError, invalid
from thinkrelay.router.fleet.worker import Worker
from thinkrelay.router.request import Caller

_ROLES = {"prefill": wire.ROLE_PREFILL, "decode": wire.ROLE_DECODE, "plain": wire.ROLE_PLAIN}


class _NewWorker(Parameters):
    address: str
    role: Literal["prefill", "decode", "plain"]


async def _list(exchange: Exchange) -> web.Response:
    served, admission = exchange.models.only, exchange.admission
    workers = sorted(served.fleet.workers.values(), key=lambda worker: (worker.role, worker.address))
    return exchange.reply(
        {
            "model": served.name,
            "format": served.model.format.name,
            "ready": served.fleet.ready and not admission.draining,
            "open_requests": admission.open_requests,
            "queued": served.fleet.queued,
            "workers": [worker.describe() for worker in workers],
        }
    )


def _as_given(body: _NewWorker, _: Caller) -> _NewWorker:
    return body


async def _add(exchange: Exchange) -> web.Response:
    """Adding a worker that is listed already ends its drain."""
    body, fleet = await exchange.read(_NewWorker, _as_given), exchange.models.only.fleet
    try:
        split_address(body.address)
    except ValueError as error:
        raise invalid("address", str(error)) from None
    if (worker := fleet.workers.get(body.address)) is None:
        return exchange.reply(fleet.add(body.address, _ROLES[body.role], "admin").describe(), 201)
    if worker.role != _ROLES[body.role]:
        raise ApiError(409, "conflict", f"{body.address} is listed in another role: remove it first.", "role")
    worker.reinstate("operator")
    return exchange.reply(worker.describe())


async def _drain(exchange: Exchange) -> web.Response:
    worker = _named_worker(exchange)
    worker.retire("operator")
    return exchange.reply(worker.describe())


async def _remove(exchange: Exchange) -> web.Response:
    worker = _named_worker(exchange)
    await exchange.models.only.fleet.remove(worker)
    return exchange.reply(worker.describe() | {"state": "removed"})


def _named_worker(exchange: Exchange) -> Worker:
    address = exchange.http.match_info["address"]
    if (worker := exchange.models.only.fleet.workers.get(address)) is None:
        raise ApiError(404, "worker_not_found", f"No worker has the address {address!r}.")
    return worker


ENDPOINTS = [
    Endpoint("GET", "/admin/workers", "admin", _list, openai_error, counted=False),
    Endpoint("POST", "/admin/workers", "admin", _add, openai_error, counted=False),
    Endpoint("POST", "/admin/workers/{address}/drain", "admin", _drain, openai_error, counted=False),
    Endpoint("DELETE", "/admin/workers/{address}", "admin", _remove, openai_error, counted=False),
]

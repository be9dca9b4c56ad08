"""The admin API: list, add, drain and remove workers."""

from typing import Literal

from aiohttp import web

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.addresses import split_address
from thinkrelay.router.api.endpoint import Endpoint, Exchange, openai_error
from thinkrelay.router.api.field_rule import Parameters
from thinkrelay.router.errors import ApiError, invalid
from thinkrelay.router.fleet.worker import Worker
from thinkrelay.router.served_model import ServedModel

_ROLES = {"prefill": wire.ROLE_PREFILL, "decode": wire.ROLE_DECODE, "plain": wire.ROLE_PLAIN}


class _NewWorker(Parameters):
    address: str
    role: Literal["prefill", "decode", "plain"]
    model: str = ""


async def _list(exchange: Exchange) -> web.Response:
    """The outer fields sum up the models that are listed."""
    chosen = _chosen_models(exchange)
    models = [_describe_model(exchange, served) for served in chosen]
    everything = len(chosen) == len(exchange.models)
    return exchange.reply(
        {
            "model": ", ".join(served.main_name for served in chosen),
            "format": ", ".join(served.model.format.name for served in chosen),
            "ready": all(model["ready"] for model in models),
            "open_requests": exchange.admission.open_requests if everything else models[0]["open_requests"],
            "queued": sum(served.fleet.queued for served in chosen),
            "refused_files": exchange.reloader.refused,
            "models": models,
            "workers": [
                _describe_worker(served, worker)
                for served in chosen
                for worker in sorted(served.fleet.workers.values(), key=lambda one: (one.role, one.address))
            ],
        }
    )


def _describe_model(exchange: Exchange, served: ServedModel) -> dict[str, object]:
    fleet, admission = served.fleet, exchange.admission
    return {
        "model": served.main_name,
        "aliases": served.names[1:],
        "adapters": sorted(fleet.adapters),
        "format": served.model.format.name,
        "ready": fleet.ready and not admission.draining,
        "open_requests": admission.model_requests.held[served.main_name],
        "queued": fleet.queued,
        "warning": fleet.engine_models.warning,
    }


def _describe_worker(served: ServedModel, worker: Worker) -> dict[str, object]:
    return worker.describe() | {"served_model": served.main_name}


def _as_given(body: _NewWorker) -> _NewWorker:
    return body


async def _add(exchange: Exchange) -> web.Response:
    """Adding a worker that is listed already ends its drain."""
    body = await exchange.read(_NewWorker, _as_given)
    served = exchange.models.find(body.model or exchange.http.query.get("model", ""))
    try:
        split_address(body.address)
    except ValueError as error:
        raise invalid("address", str(error)) from None
    if (worker := served.fleet.workers.get(body.address)) is None:
        for other in exchange.models:
            if body.address in other.fleet.workers:
                message = f"{body.address} is listed under {other.main_name!r}: remove it first."
                raise ApiError(409, "conflict", message, "model")
        worker = served.fleet.add(body.address, _ROLES[body.role], "admin")
        return exchange.reply(_describe_worker(served, worker), 201)
    if worker.role != _ROLES[body.role]:
        raise ApiError(409, "conflict", f"{body.address} is listed in another role: remove it first.", "role")
    worker.reinstate("operator")
    return exchange.reply(_describe_worker(served, worker))


async def _drain(exchange: Exchange) -> web.Response:
    served, worker = _named_worker(exchange)
    worker.retire("operator")
    return exchange.reply(_describe_worker(served, worker))


async def _remove(exchange: Exchange) -> web.Response:
    served, worker = _named_worker(exchange)
    await served.fleet.remove(worker)
    return exchange.reply(_describe_worker(served, worker) | {"state": "removed"})


def _chosen_models(exchange: Exchange) -> list[ServedModel]:
    name = exchange.http.query.get("model")
    return [exchange.models.find(name)] if name else list(exchange.models)


def _named_worker(exchange: Exchange) -> tuple[ServedModel, Worker]:
    address = exchange.http.match_info["address"]
    owners = [served for served in _chosen_models(exchange) if address in served.fleet.workers]
    if not owners:
        raise ApiError(404, "worker_not_found", f"No worker has the address {address!r}.")
    if len(owners) > 1:  # Two models' DNS names can give one address.
        raise ApiError(
            409, "conflict", f"{address} is listed under several models: add ?model=NAME.", "model"
        )
    return owners[0], owners[0].fleet.workers[address]


ENDPOINTS = [
    Endpoint("GET", "/admin/workers", "admin", _list, openai_error, counted=False),
    Endpoint("POST", "/admin/workers", "admin", _add, openai_error, counted=False),
    Endpoint("POST", "/admin/workers/{address}/drain", "admin", _drain, openai_error, counted=False),
    Endpoint("DELETE", "/admin/workers/{address}", "admin", _remove, openai_error, counted=False),
]

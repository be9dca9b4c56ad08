"""A router process from start to drain."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from aiohttp import web

from thinkrelay.relay.addresses import is_loopback, join_address
from thinkrelay.relay.security import LinkSecurity
from thinkrelay.router.admission.admission import Admission
from thinkrelay.router.admission.keys import AdminKey, Keys
from thinkrelay.router.admission.tenants import Tenant, Tenants
from thinkrelay.router.admission.tenants_file import TenantsFile
from thinkrelay.router.api.app import build_app
from thinkrelay.router.api.certificate import Certificate
from thinkrelay.router.api.connections import Connections, share_of_files
from thinkrelay.router.api.inspector.routes import inspecting
from thinkrelay.router.api.listener import Listener
from thinkrelay.router.api.metrics import metrics_app
from thinkrelay.router.api.rpc.server import RpcServer
from thinkrelay.router.api.services import ApiOptions, Services
from thinkrelay.router.api.web_pages import refusing_web_pages
from thinkrelay.router.limits import TURN_MEMORY_BYTES, Limits
from thinkrelay.router.live_models import LiveModels, ModelConfig, ModelsFile
from thinkrelay.router.pipeline import Pipeline, PipelineOptions
from thinkrelay.router.prepare.grammar_check import load_compiler
from thinkrelay.router.prepare.helpers import Helpers
from thinkrelay.router.prepare.image_fetch import ImageOptions
from thinkrelay.router.prepare.scheduler import Scheduler
from thinkrelay.router.records.captures import CaptureConfig, capturing
from thinkrelay.router.records.metrics import Metrics
from thinkrelay.router.records.recorder import Recorder
from thinkrelay.router.records.spans import export_spans
from thinkrelay.router.records.usage_log import UsageLog
from thinkrelay.router.reloading import Reloader
from thinkrelay.router.rollouts.recording import recording
from thinkrelay.router.served_model import ServedModels
from thinkrelay.router.store.interface import StoreConfig
from thinkrelay.router.store.responses import ResponseStore
from thinkrelay.router.tenant_metrics import TenantMetrics
from thinkrelay.router.turns.turns import Turns
from thinkrelay.telemetry.tracing import Tracer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RouterConfig:
    models: Sequence[ModelConfig]
    models_file: ModelsFile | None = None  # `models` came from it, and follow its changes.
    host: str = "127.0.0.1"
    port: int = 8000
    grpc_port: int | None = None
    metrics_port: int | None = None
    allow_unauthenticated: bool = False
    drain_timeout: float = 300
    tls: tuple[Path, Path] | None = None  # The certificate comes first, then its key.
    api_keys: tuple[str, ...] = field(default=(), repr=False)
    tenants: tuple[Tenant, ...] = ()
    tenants_file: TenantsFile | None = None  # `tenants` came from it, and follow its changes.
    separate_caches: bool | None = None  # With None, the number of `tenants` decides.
    admin_key: str | None = field(default=None, repr=False)
    captures: CaptureConfig | None = None
    usage_log: Path | None = None
    rollouts: Path | None = None
    inspector: bool = False
    keeps_requests: bool = False  # Captures and the inspector hold each whole request.
    strict_fields: bool = False
    link: LinkSecurity = field(default_factory=LinkSecurity)
    limits: Limits = field(default_factory=Limits)
    api: ApiOptions = field(default_factory=ApiOptions)
    images: ImageOptions = field(default_factory=ImageOptions)
    response_store: StoreConfig | None = field(default_factory=StoreConfig)
    turn_memory: int = TURN_MEMORY_BYTES
    tracer: Tracer = field(default_factory=Tracer)
    reloader: Reloader = field(default_factory=Reloader)


def helpers_for(models: Sequence[ModelConfig]) -> Helpers:
    def preload() -> None:
        for one in models:
            if one.model.checkpoint_code:
                one.model.checkpoint_code.load()
        load_compiler()

    return Helpers([one.model for one in models], preload)


@contextlib.asynccontextmanager
async def running_router(config: RouterConfig, helpers: Helpers | None = None) -> AsyncIterator[Services]:
    """Serves inside the block, and drains on leaving it. Raises `OSError` if a port cannot be had."""
    helpers = helpers or helpers_for(config.models)
    tenants = Tenants(config.tenants, config.api_keys, config.separate_caches)
    limits, keys = config.limits, Keys(tenants)
    admission = Admission(limits)
    models = LiveModels(config.models, limits, config.link, config.drain_timeout, tenants, admission, helpers)
    scheduler = Scheduler(helpers, limits)
    keeps_output, recorded = bool(config.captures or config.inspector), bool(config.rollouts)
    options = PipelineOptions(config.images, config.strict_fields, keeps_output, recorded)
    recorder = Recorder(config.tracer, config.keeps_requests)
    metrics = Metrics(lambda: admission.open_requests, admission.model_requests.held)
    by_tenant = TenantMetrics(metrics.registry, admission, tenants, models)
    models.follow(admission.set_models)
    models.follow(metrics.set_models)
    spans = partial(export_spans, config.tracer)
    for observer in (metrics.observe, by_tenant.observe, spans):
        recorder.subscribe(observer)
    store = ResponseStore(config.response_store, metrics.registry) if config.response_store else None
    turns = Turns(config.turn_memory, store)
    metrics.follow_turn_memory(lambda: turns.memory.size)
    pipeline = Pipeline(admission, scheduler, turns, limits, options)
    tenants.follow(admission.set_tenants)
    if store:
        tenants.follow(lambda now: store.set_tenants(tenant.name for tenant in now))
    reloader, certificate = config.reloader, Certificate(*config.tls) if config.tls else None
    if file := config.tenants_file:
        reloader.watch("tenants", [file.path], lambda: file.apply(tenants, models.current))
    if config.models_file:
        reloader.watch("models", [config.models_file.path], partial(models.reload, config.models_file))
    if certificate:
        reloader.watch("certificate", certificate.files, certificate.reload)
    metrics.registry.register(reloader)
    services = Services(pipeline, models, limits, admission, recorder, scheduler, store, config.api, reloader)
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(helpers.close)
        if helpers.started:
            stack.callback(helpers.watch().cancel)
        stack.push_async_callback(models.close)
        stack.callback(asyncio.create_task(admission.limit_answers(limits.answer_bytes)).cancel)
        stack.callback(asyncio.create_task(admission.rates.charge_open_answers()).cancel)
        stack.callback(asyncio.create_task(admission.loop_watch.run()).cancel)
        stack.callback(asyncio.create_task(turns.expire()).cancel)
        if config.usage_log:
            await stack.enter_async_context(UsageLog(config.usage_log, metrics.registry).observing(recorder))
        if config.rollouts:
            await stack.enter_async_context(recording(recorder, config.rollouts, metrics.registry))
        if config.captures:
            await stack.enter_async_context(capturing(recorder, config.captures))
        if store:
            await stack.enter_async_context(store.opened())
        stack.callback(asyncio.create_task(reloader.run()).cancel)
        listener = await _serve_http(stack, services, metrics, keys, certificate, config)
        models.follow(_end_probes)  # The inspector's are the last.
        if config.metrics_port is not None:
            await _serve_metrics(stack, services, metrics, config)
        rpc = None
        if config.grpc_port is not None:
            rpc = RpcServer(services, keys)
            stack.push_async_callback(rpc.close)
            await rpc.start(address := join_address(config.host, config.grpc_port), certificate)
            log.info("serving gRPC at %s", address)
        url = f"{'https' if config.tls else 'http'}://{join_address(config.host, config.port)}"
        for served in models.current:
            log.info("serving %s at %s", served.name, url)

        yield services

        log.info("draining %d requests", admission.open_requests)
        if rpc:
            rpc.stop_accepting()
        listener.close()
        await admission.drain(config.drain_timeout)


def _end_probes(models: ServedModels) -> None:
    """End the processes in which checkpoints' own code was probed, since only helpers render from now on."""
    for served in models:
        if served.model.checkpoint_code:
            served.model.checkpoint_code.close()


async def _serve_http(
    stack: contextlib.AsyncExitStack,
    services: Services,
    metrics: Metrics,
    keys: Keys,
    certificate: Certificate | None,
    config: RouterConfig,
) -> Listener:
    admin_key = AdminKey(config.admin_key)
    app = build_app(services, metrics.registry, keys, admin_key)
    if config.inspector:
        await stack.enter_async_context(inspecting(app, services, admin_key))
    timeout = config.limits.reader_timeout
    connections = Connections(share_of_files(0.65), timeout)
    own_host = None if config.allow_unauthenticated else config.host
    app.middlewares[:0] = connections.middleware(), refusing_web_pages(services, keys, admin_key, own_host)
    stack.callback(asyncio.create_task(connections.close_overdue()).cancel)
    # Cancelling the handler of a client that has left is what frees its workers.
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    tls: dict[str, Any] = {}
    if certificate:
        tls = {"ssl": certificate.for_http(), "ssl_handshake_timeout": timeout}
    assert runner.server
    listener = Listener(connections.watched(runner.server), **tls)
    await listener.open(config.host, config.port)
    stack.callback(listener.close)
    return listener


async def _serve_metrics(
    stack: contextlib.AsyncExitStack, services: Services, metrics: Metrics, config: RouterConfig
) -> None:
    """Beyond loopback this port is open to the whole network, whose scrapers may use any name for it."""
    app = metrics_app(metrics.registry, services)
    own_host = config.host if is_loopback(config.host) and not config.allow_unauthenticated else None
    app.middlewares.append(refusing_web_pages(services, Keys(), AdminKey(config.admin_key), own_host))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, config.host, config.metrics_port).start()

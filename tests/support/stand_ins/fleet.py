"""Stand-ins behind the real adapters, alone or with shims and a router."""

import contextlib

from support.deployment import Deployment, ShimInLoop, model_folder
from support.stand_ins.core import Stage
from support.stand_ins.sglang import SglangHttpStandIn, SglangSchedulerStandIn
from support.stand_ins.trtllm import TrtllmStandIn
from support.stand_ins.vllm import VllmGrpcStandIn, VllmHttpStandIn
from thinkrelay.cli.engines import make_engine
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.security import LinkSecurity

FAMILY = "qwen3"
KINDS = {
    "vllm-http": (VllmHttpStandIn, {}),
    "vllm-grpc": (VllmGrpcStandIn, {}),
    "sglang-http": (SglangHttpStandIn, {}),
    "sglang-http-incremental": (SglangHttpStandIn, {"incremental": True}),
    "sglang-grpc": (SglangSchedulerStandIn, {}),
    "trtllm-grpc": (TrtllmStandIn, {}),
}


class PatientShim(ShimInLoop):
    """Its health checks cross a socket, which a loaded machine may keep waiting."""

    engine_timeout = 30


class Bench(contextlib.AsyncExitStack):
    """Engines of one kind, on one `stage`. Whatever is started stops at the end."""

    def __init__(self, kind, **options):
        super().__init__()
        self.kind, self._options, self.stage = kind, options, Stage(model_folder(FAMILY))
        self.started = []
        self.engines = {}  # the latest of each role

    async def engine(self, role, **options):
        stand_in, usual = KINDS[self.kind]
        self.engines[role] = engine = await stand_in(
            self.stage, role, **usual | self._options | options
        ).start()
        self.started.append(engine)
        self.push_async_callback(engine.crash)
        return engine

    def adapter(self, role, url, closed_by_shim=False, key=None):
        flags = {"engine": self.kind.split("-")[0], "engine_url": url, "advertise_host": "127.0.0.1"}
        adapter = make_engine(
            flags | {"kv_lease": 30, "engine_key": key},
            wire.Role.Value(f"ROLE_{role.upper()}"),
            model_folder(FAMILY),
        )
        if not closed_by_shim:
            self.push_async_callback(adapter.close)
        return adapter

    async def described(self, role, **options):
        """An adapter that has met its engine."""
        adapter = self.adapter(role, (await self.engine(role, **options)).url)
        await adapter.describe()
        await adapter.load()
        return adapter

    async def deployment(self, *roles, **router):
        """A router, and a shim and an engine for each role, or each pair of a role and its launch options."""
        deployment = Deployment(FAMILY, self)
        for role, options in ((role, {}) if isinstance(role, str) else role for role in roles):
            await self.add_worker(deployment, role, **options)
        await deployment.add_router(**router)
        return deployment

    async def add_worker(self, deployment, role, **options):
        engine = await self.engine(role, **options)
        adapter = self.adapter(role, engine.url, closed_by_shim=True, key=getattr(engine, "key", None))
        shim = PatientShim(role, adapter, deployment.tokenizer, LinkSecurity())
        self.push_async_callback(shim.kill)
        deployment.shims.append(shim)
        return shim

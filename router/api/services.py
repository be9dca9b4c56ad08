"""The parts of a running router that the HTTP and gRPC front ends are built from."""

from dataclasses import dataclass

from thinkrelay.router.admission.admission import Admission
from thinkrelay.router.limits import Limits
from thinkrelay.router.pipeline import Pipeline
from thinkrelay.router.prepare.scheduler import CostlyWork
from thinkrelay.router.records.recorder import Recorder
from thinkrelay.router.served_model import ServedModel, ServedModels
from thinkrelay.router.store.responses import ResponseStore


@dataclass(frozen=True)
class ApiOptions:
    reasoning_field: str = "reasoning_content"
    cors_origins: tuple[str, ...] = ()


@dataclass(frozen=True)
class Services:
    pipeline: Pipeline
    models: ServedModels
    limits: Limits
    admission: Admission
    recorder: Recorder
    strict_fields: bool  # An unknown field is refused, and not ignored.
    work: CostlyWork
    store: ResponseStore | None  # With none, no response is stored.
    options: ApiOptions

    @property
    def ready(self) -> bool:
        """One model is enough, or a model that is down would take the router away from the others."""
        return any(map(self.can_serve, self.models))

    def can_serve(self, served: ServedModel) -> bool:
        return not self.admission.draining and not self.work.warming_up and served.fleet.ready

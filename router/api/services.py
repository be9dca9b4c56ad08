"""The way into a running router, which the HTTP and gRPC front ends share."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from thinkrelay.router.admission.admission import Admission
from thinkrelay.router.admission.keys import Keys
from thinkrelay.router.api.fields import fields_renamed
from thinkrelay.router.errors import ApiError, internal
from thinkrelay.router.limits import Limits
from thinkrelay.router.live_models import LiveModels
from thinkrelay.router.pipeline import Pipeline
from thinkrelay.router.prepare.scheduler import Scheduler
from thinkrelay.router.records.progress import Progress
from thinkrelay.router.records.recorder import Recorder
from thinkrelay.router.reloading import Reloader
from thinkrelay.router.request import Caller
from thinkrelay.router.served_model import ServedModel, ServedModels
from thinkrelay.router.store.responses import ResponseStore

log = logging.getLogger(__name__)

_SESSION_HEADERS = ("x-session-id", "x-claude-code-session-id", "session_id")


def new_progress(api: str, headers: Mapping[str, str]) -> Progress:
    session = next(filter(None, map(headers.get, _SESSION_HEADERS)), "")
    caller = Caller(api, traceparent=headers.get("traceparent", ""), session=session)
    return Progress(caller, headers.get("x-request-id", ""))


@dataclass(frozen=True)
class ApiOptions:
    reasoning_field: str = "reasoning_content"
    cors_origins: tuple[str, ...] = ()


@dataclass(frozen=True)
class Services:
    pipeline: Pipeline
    live_models: LiveModels
    limits: Limits
    admission: Admission
    recorder: Recorder
    scheduler: Scheduler
    store: ResponseStore | None  # With none, no response is stored.
    options: ApiOptions
    reloader: Reloader

    @contextlib.contextmanager
    def admit(
        self, progress: Progress, keys: Keys, headers: Mapping[str, str], counted: bool = True
    ) -> Iterator[None]:
        """Check a request's key, count it against the limits while it lasts, and record it at its end.

        Whatever goes wrong inside comes out as an `ApiError`, unless the client has left.
        """
        caller = progress.caller
        try:
            with self.recorder.watch(progress, traced=counted), fields_renamed(caller.field_names):
                keys.identify(caller, headers)
                progress.models = self.models.only(caller.allowed_models)
                with self.admission.admit(progress) if counted else contextlib.nullcontext():
                    yield
        except (ApiError, ConnectionError):
            raise
        except Exception:
            log.exception("request %s failed in the router", caller.id)
            raise internal() from None

    @property
    def models(self) -> ServedModels:
        return self.live_models.current

    @property
    def ready(self) -> bool:
        """One model is enough, or a model that is down would take the router away from the others."""
        return any(map(self.can_serve, self.models))

    def can_serve(self, served: ServedModel) -> bool:
        return not self.admission.draining and not self.scheduler.helpers.starting and served.fleet.ready

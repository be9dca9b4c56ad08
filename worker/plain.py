"""The plain role: one engine serves a choice from prompt to end."""

from thinkrelay.engines.protocol import Ending
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.worker.role import Assignment, constraint_mode


class PlainRole:
    kind = wire.ROLE_PLAIN

    async def serve(self, leg: Assignment) -> Ending:
        origin = leg.start.origin
        mode = constraint_mode(leg.start, leg.capabilities.defers_grammar)
        return await leg.engine.generate(
            leg.task(origin.thinking, origin.require_reasoning, mode), None, leg.emit
        )

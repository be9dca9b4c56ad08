"""An engine's own metrics, made ready for a router to serve beside those of other workers."""

import contextlib
import json
import re

from thinkrelay.engines.protocol import Engine, EngineError, ServesMetrics
from thinkrelay.proto import relay_pb2 as wire

# Only names with an engine's prefix, such as `vllm:`, are taken. The rest would clash with the router's.
_COMMENT = re.compile(rb"# (?:HELP|TYPE) (\w+:[\w:]+) ")
_SAMPLE = re.compile(rb"(\w+:[\w:]+)(?:\{(.*)\})?( [^ }]+(?: -?\d+)?)")
_OWN_WORKER = re.compile(rb'^((?:\w+="(?:[^"\\]|\\.)*",)*?)worker=')


async def read_metrics(engine: Engine, worker: str) -> wire.EngineMetrics:
    """Return none for an engine that has none, or is down."""
    if isinstance(engine, ServesMetrics):
        with contextlib.suppress(EngineError):
            return labelled(await engine.metrics(), worker)
    return wire.EngineMetrics()


def labelled(page: bytes, worker: str) -> wire.EngineMetrics:
    """Split a page in Prometheus's text format into families, and give each sample the label `worker`."""
    label = b"worker=" + json.dumps(worker, ensure_ascii=False).encode()
    families: dict[bytes, tuple[list[bytes], list[bytes]]] = {}
    name = b""
    for line in page.splitlines():
        if comment := _COMMENT.match(line):
            name = comment[1]
            families.setdefault(name, ([], []))[0].append(line + b"\n")
        elif sample := _SAMPLE.fullmatch(line):
            name = name if name and sample[1].startswith(name) else sample[1]
            others = sample[2] or b""
            if b"worker=" in others:
                others = _OWN_WORKER.sub(rb"\1exported_worker=", others)
            labels = label + b"," + others if others else label
            families.setdefault(name, ([], []))[1].append(b"%s{%s}%s\n" % (sample[1], labels, sample[3]))
    return wire.EngineMetrics(
        families=[
            wire.MetricFamily(name=name.decode(), comments=b"".join(comments), samples=b"".join(samples))
            for name, (comments, samples) in families.items()
        ]
    )

"""vLLM's load as `/metrics` gives it, with one series for each data-parallel rank behind the port."""

import re
from collections import defaultdict

from thinkrelay.engines.remote import engine_load
from thinkrelay.proto import relay_pb2 as wire

# The page is mostly histograms, so parsing all of it every second would cost the shim far more.
_GAUGE = re.compile(
    rb"\nvllm:(num_requests_running|num_requests_waiting|kv_cache_usage_perc)(?:\{.*\})? (\S+)"
)
# The other requests that vLLM calls waiting are mostly receiving their KV blocks.
_QUEUED = re.compile(rb'\nvllm:num_requests_waiting_by_reason\{.*\breason="capacity".*\} (\S+)')
_CACHE_TOKENS = re.compile(rb'\nvllm:cache_config_info\{.*\bkv_cache_size_tokens="(\d+)"')


def load_from(page: bytes) -> wire.EngineLoad:
    series, page = defaultdict(list), b"\n" + page
    for name, value in _GAUGE.findall(page):
        series[name].append(float(value))
    running, size = series[b"num_requests_running"], _CACHE_TOKENS.search(page)
    waiting = series[b"num_requests_waiting"]
    queued = [float(value) for value in _QUEUED.findall(page)] or waiting
    return engine_load(
        [*running, max(sum(waiting) - sum(queued), 0)],
        queued,
        series[b"kv_cache_usage_perc"],
        ranks=len(running),
        cache_tokens=int(size[1]) if size else 0,
    )

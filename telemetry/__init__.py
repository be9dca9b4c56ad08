"""Spans and logs, for routers and shims alike."""

"""Spans, metrics, logs and captures."""

"""Spans, the names of metrics, and logs."""

"""The record of a finished request, and its observers: metrics, spans, the log and captures."""

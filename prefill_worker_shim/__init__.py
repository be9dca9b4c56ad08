"""The prefill role: it makes a HandOff."""

"""The decode role: it acts on a HandOff."""

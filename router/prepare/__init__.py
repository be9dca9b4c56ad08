"""From a request's bytes to its prompt, away from the event loop. Start with `prepare.py`."""

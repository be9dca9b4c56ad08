"""Work that a client can make costly, kept away from the event loop: see `work.py`."""

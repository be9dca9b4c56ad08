"""One `Engine` protocol, and an adapter for each engine."""

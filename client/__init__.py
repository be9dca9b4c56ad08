"""Python bindings for the router's gRPC API."""

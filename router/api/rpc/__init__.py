"""The public gRPC API, thinkrelay.v1. See docs/grpc.md."""

"""The public gRPC API, thinkrelay.v1. See docs/api/grpc.md."""

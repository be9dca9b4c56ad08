"""vLLM, over its token HTTP route or gRPC, with NIXL between prefill and decode."""

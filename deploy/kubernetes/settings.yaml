# Read by routers and shims as flags, and by vLLM's command line.
apiVersion: v1
kind: ConfigMap
metadata:
  name: thinkrelay
data:
  THINKRELAY_MODEL: Qwen/Qwen3-8B
  THINKRELAY_HOST: 0.0.0.0
  REASONING_PARSER: qwen3

# Values that reach every branch of the chart that its defaults do not.
models:
  - name: big
    model: Qwen/Qwen3-32B
    revision: "0123456"
    engine: vllm
    servedNames: [Qwen/Big, 'the "best" one']
    router:
      chat-template: /etc/thinkrelay/big.jinja
      required-first: true
      default-chat-template-kwargs: {enable_thinking: false}
    pools:
      tensorParallel: 4
      args: [--max-model-len=32768]
      env: {NCCL_DEBUG: WARN}
      rdma: {devices: [mlx5_0, mlx5_1]}
    prefill:
      tensorParallel: 2
      args: [--max-num-batched-tokens, "16384"]
      autoscaling: {maxReplicas: 8}
    decode:
      env: {UCX_TLS: "rc,cuda_copy", HF_TOKEN: {secretKeyRef: {name: other, key: token}}}
      resources: {limits: {memory: 200Gi}}
      rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
      maxDisrupted: 20%
  - name: big-decode # Its objects' names begin with those of a pool above.
    model: /weights/tuned
    engine: sglang
    pools: {rdma: {count: 2, devices: [mlx5_2]}}
    prefill: {}
    decode: {}
    worker: {replicas: 0}
  - name: "1e3" # Unquoted, YAML would read this as a number.
    model: Qwen/Qwen3-0.6B
    engine: sglang
    pools: {rdma: {resource: ""}, image: "sglang:patched"}
    prefill: {}
    decode: {}
  - name: whole
    model: Qwen/Qwen3-0.6B
    engine: vllm
    worker: {gpuResource: amd.com/gpu, autoscaling: {maxReplicas: 3, kvUsage: 0.5}}
  - name: wide
    model: deepseek-ai/DeepSeek-V3.1
    engine: vllm
    pools: {nodes: 2}
    prefill: {tensorParallel: 16}
    decode: {dataParallel: 16, args: [--enable-expert-parallel], autoscaling: {maxReplicas: 4}}
    worker: {tensorParallel: 8, pipelineParallel: 2}
  - name: deep
    model: deepseek-ai/DeepSeek-V3.1
    engine: sglang
    prefill: {nodes: 2, tensorParallel: 8, pipelineParallel: 2, replicas: 1}
    decode: {nodes: 4, tensorParallel: 2, dataParallel: 16}
    worker: {tensorParallel: 2, dataParallel: 4, resources: {requests: {cpu: 500m}}}
pools:
  annotations: {k8s.v1.cni.cncf.io/networks: fabric}
  scheduling:
    nodeSelector: {gpu: h100}
    tolerations: [{key: nvidia.com/gpu, operator: Exists}]
router:
  args: [--queue-timeout=10]
  env: {OTEL_SERVICE_NAME: router}
  files: {big.jinja: "{% for message in messages %}\n{{ message.content }}\n{% endfor %}"}
  service: {type: LoadBalancer, annotations: {team: platform}}
  scheduling: {priorityClassName: serving}
shim:
  args: [--log-level=debug]
images: {pullSecrets: [registry]}
secrets:
  tenants: {name: clients, key: teams}
  adminKey: {name: operators}
  engineKey: {name: operators}
  hfToken: {name: hub}
  responseStore: {name: valkey}
  linkTls: {name: link}
weightCache: {persistentVolumeClaim: {claimName: weights}}
drainSeconds: 60
networkPolicy:
  clients: [{namespaceSelector: {matchLabels: {team: agents}}}]
  scrapers: [{namespaceSelector: {matchLabels: {team: monitoring}}}]
scraping:
  podMonitor: {enabled: true, labels: {release: prometheus}}
  prometheusUrl: http://prometheus.monitoring:9090

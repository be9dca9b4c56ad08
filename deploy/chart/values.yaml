# A list in your own values replaces this one.
models:
  - name: qwen3-8b # Names the Kubernetes objects.
    model: Qwen/Qwen3-8B # A Hub name, or a folder under /weights/ (see weightCache).
    engine: vllm # Or sglang.
    servedNames: [Qwen/Qwen3-8B] # What clients ask for. Left out, it is the name.
    # revision: main
    # router: {queue-timeout: 10} # More keys for this model's table in the routers' config file.
    # pools: {} # Like `pools` below, for this model.
    prefill: {} # Like `pools` below, for this pool.
    decode: {}
    # worker: {} # Engines that do both, in place of the two pools above or beside them.

# What every pool starts from. Maps are merged, `args` are appended, and other lists are replaced.
pools:
  replicas: 2 # How many engines.
  tensorParallel: 1 # An engine's GPUs are the product of these three.
  pipelineParallel: 1
  dataParallel: 1
  nodes: 1 # The pods that an engine's GPUs are divided among. Above 1, this needs LeaderWorkerSet.
  gpuResource: nvidia.com/gpu
  image: "" # The default is the engine's entry in `images`.
  args: [] # More flags for the engine.
  env: {} # The engine's variables. A value is a text, or a map such as {secretKeyRef: {name: a, key: b}}.
  # For each pod's engine, merged over its GPUs and RDMA devices. Unless you name CPU or memory here,
  # it requests 2 cores and 8Gi, and for each GPU 1 core and 8Gi more.
  resources: {}
  startupSeconds: 1800 # An engine that has not loaded by then is restarted.
  rdma: # For prefill, decode, and engines that span nodes.
    resource: rdma/ib # As your device plugin names it. With "", KV blocks cross TCP, which is far slower.
    count: 1
    devices: [] # Such as [mlx5_0, mlx5_1]. By default the engine chooses.
  autoscaling: # Needs KEDA and `scraping.prometheusUrl`. The targets are means over the pool's engines.
    maxReplicas: 0 # Above 0, the pool scales between `replicas` and this.
    queuedRequests: 4
    kvUsage: 0.8
  # Merged over {maxUnavailable: 1, maxSurge: 0}, which needs no spare GPU. A prefill or decode pool
  # of one replica starts from {maxUnavailable: 0, maxSurge: 1}, so that its model keeps a pair.
  rollingUpdate: {}
  maxDisrupted: 1 # How many pods a node drain may evict at once.
  annotations: {}
  scheduling: {} # Fields of the pod's spec, such as nodeSelector, tolerations and affinity.

router:
  replicas: 3
  args: [] # More flags for `thinkrelay router`.
  env: {}
  files: {} # File names and their text, for /etc/thinkrelay/: chat templates and format files.
  resources: # The request holds a hundred streams with screenshots, and the limit all that a router admits.
    requests: {cpu: "1", memory: 1536Mi}
    limits: {memory: 5Gi}
  service: {type: ClusterIP, annotations: {}}
  maxDisrupted: 1
  annotations: {}
  scheduling: {}

shim:
  args: []
  env: {}
  resources: # A shim takes about 2.5 times the size of its open streams' images.
    requests: {cpu: 500m, memory: 1536Mi}
    limits: {memory: 6Gi}

images:
  router: thinkrelay-router:0.2.0
  shim: thinkrelay-shim:0.2.0
  vllm: vllm/vllm-openai:v0.32.0
  sglang: lmsysorg/sglang:v1.0.1
  pullSecrets: []

# Secrets that you create. One with no name is not used.
secrets:
  linkSecret: {name: thinkrelay, key: link-secret}
  apiKey: {name: thinkrelay, key: api-key} # Several keys are separated by commas.
  tenants: {name: "", key: tenants.toml}
  adminKey: {name: "", key: admin-key}
  engineKey: {name: "", key: engine-key} # The engines' API key, which their shims then send.
  hfToken: {name: "", key: hf-token}
  responseStore: {name: "", key: response-store} # In place of `responseStore`, for a URL with a password.
  linkTls: {name: ""} # Holds tls.crt, tls.key and ca.crt, for mutual TLS between routers and shims.

# The Valkey or Redis server that the routers keep responses in, such as redis://valkey:6379.
# Without one, a single router keeps them in memory, and several routers keep none.
responseStore: ""

# The volume at /weights that engines download into, such as {persistentVolumeClaim: {claimName: weights}}
# or {hostPath: {path: /mnt/weights}}. Without one, each new pod downloads its model again.
weightCache: {}

# What open requests get when a router or a shim is stopped.
drainSeconds: 300

networkPolicy:
  enabled: true
  clients: [] # The peers that may reach the routers. By default all may.
  scrapers: [] # The peers that may read the metrics port, which names tenants. By default the clients may.

scraping:
  annotations: true # prometheus.io/scrape on the routers.
  podMonitor: {enabled: false, labels: {}} # For the Prometheus Operator.
  prometheusUrl: "" # Where KEDA asks, such as http://prometheus.monitoring:9090.

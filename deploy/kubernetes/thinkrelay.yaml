---
# Source: thinkrelay/templates/network-policies.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: thinkrelay-router
  labels:
    app.kubernetes.io/name: thinkrelay
    app.kubernetes.io/instance: "thinkrelay"
    app.kubernetes.io/component: router
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: thinkrelay
      app.kubernetes.io/instance: "thinkrelay"
      app.kubernetes.io/component: router
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}, {port: grpc}]
    - ports: [{port: metrics}]
---
# Source: thinkrelay/templates/network-policies.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: thinkrelay-qwen3-8b-pools
  labels:
    app.kubernetes.io/name: thinkrelay
    app.kubernetes.io/instance: "thinkrelay"
    thinkrelay/model: "qwen3-8b"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: thinkrelay
      app.kubernetes.io/instance: "thinkrelay"
      thinkrelay/model: "qwen3-8b"
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: link}]
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: thinkrelay
              app.kubernetes.io/instance: "thinkrelay"
              app.kubernetes.io/component: router
    - from: # Engines move KV blocks on ports that they choose themselves.
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: thinkrelay
              app.kubernetes.io/instance: "thinkrelay"
              thinkrelay/model: "qwen3-8b"

---
# Source: thinkrelay/templates/pools.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: thinkrelay-qwen3-8b-decode
  labels:
    app.kubernetes.io/name: thinkrelay
    app.kubernetes.io/instance: "thinkrelay"
    app.kubernetes.io/component: decode
    thinkrelay/model: "qwen3-8b"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: thinkrelay
      app.kubernetes.io/instance: "thinkrelay"
      app.kubernetes.io/component: decode
      thinkrelay/model: "qwen3-8b"
---
# Source: thinkrelay/templates/pools.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: thinkrelay-qwen3-8b-prefill
  labels:
    app.kubernetes.io/name: thinkrelay
    app.kubernetes.io/instance: "thinkrelay"
    app.kubernetes.io/component: prefill
    thinkrelay/model: "qwen3-8b"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: thinkrelay
      app.kubernetes.io/instance: "thinkrelay"
      app.kubernetes.io/component: prefill
      thinkrelay/model: "qwen3-8b"

---
# Source: thinkrelay/templates/routers.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: thinkrelay-router
  labels:
    app.kubernetes.io/name: thinkrelay
    app.kubernetes.io/instance: "thinkrelay"
    app.kubernetes.io/component: router
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: thinkrelay
      app.kubernetes.io/instance: "thinkrelay"
      app.kubernetes.io/component: router

---
# Source: thinkrelay/templates/routers.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: thinkrelay-router
  labels:
    app.kubernetes.io/name: thinkrelay
    app.kubernetes.io/instance: "thinkrelay"
    app.kubernetes.io/component: router
data:
  fleet.toml: |
    version = 1
  
    [[models]]
    model = "Qwen/Qwen3-8B"
    served-model-name = ["Qwen/Qwen3-8B"]
    decode = ["thinkrelay-qwen3-8b-decode:8102"]
    prefill = ["thinkrelay-qwen3-8b-prefill:8101"]
---
# Source: thinkrelay/templates/pools.yaml
apiVersion: v1
kind: Service
metadata:
  name: thinkrelay-qwen3-8b-decode
  labels:
    app.kubernetes.io/name: thinkrelay
    app.kubernetes.io/instance: "thinkrelay"
    app.kubernetes.io/component: decode
    thinkrelay/model: "qwen3-8b"
spec:
  clusterIP: None # Routers resolve this name to every shim, and judge each one's health themselves.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: thinkrelay
    app.kubernetes.io/instance: "thinkrelay"
    app.kubernetes.io/component: decode
    thinkrelay/model: "qwen3-8b"
  ports:
    - {name: link, port: 8102}
---
# Source: thinkrelay/templates/pools.yaml
apiVersion: v1
kind: Service
metadata:
  name: thinkrelay-qwen3-8b-decode-07b8c7bb
  labels:
    app.kubernetes.io/name: thinkrelay
    app.kubernetes.io/instance: "thinkrelay"
    app.kubernetes.io/component: decode
    thinkrelay/model: "qwen3-8b"
spec:
  clusterIP: None # The other pool's new pods look here for an engine that matches theirs.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: thinkrelay
    app.kubernetes.io/instance: "thinkrelay"
    app.kubernetes.io/component: decode
    thinkrelay/model: "qwen3-8b"
    thinkrelay/pairing: "07b8c7bb"
  ports:
    - {name: health, port: 8100}
---
# Source: thinkrelay/templates/pools.yaml
apiVersion: v1
kind: Service
metadata:
  name: thinkrelay-qwen3-8b-prefill
  labels:
    app.kubernetes.io/name: thinkrelay
    app.kubernetes.io/instance: "thinkrelay"
    app.kubernetes.io/component: prefill
    thinkrelay/model: "qwen3-8b"
spec:
  clusterIP: None # Routers resolve this name to every shim, and judge each one's health themselves.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: thinkrelay
    app.kubernetes.io/instance: "thinkrelay"
    app.kubernetes.io/component: prefill
    thinkrelay/model: "qwen3-8b"
  ports:
    - {name: link, port: 8101}
---
# Source: thinkrelay/templates/pools.yaml
apiVersion: v1
kind: Service
metadata:
  name: thinkrelay-qwen3-8b-prefill-07b8c7bb
  labels:
    app.kubernetes.io/name: thinkrelay
    app.kubernetes.io/instance: "thinkrelay"
    app.kubernetes.io/component: prefill
    thinkrelay/model: "qwen3-8b"
spec:
  clusterIP: None # The other pool's new pods look here for an engine that matches theirs.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: thinkrelay
    app.kubernetes.io/instance: "thinkrelay"
    app.kubernetes.io/component: prefill
    thinkrelay/model: "qwen3-8b"
    thinkrelay/pairing: "07b8c7bb"
  ports:
    - {name: health, port: 8100}
---
# Source: thinkrelay/templates/routers.yaml
apiVersion: v1
kind: Service
metadata:
  name: "thinkrelay"
  labels:
    app.kubernetes.io/name: thinkrelay
    app.kubernetes.io/instance: "thinkrelay"
    app.kubernetes.io/component: router
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: thinkrelay
    app.kubernetes.io/instance: "thinkrelay"
    app.kubernetes.io/component: router
  ports:
    - {name: http, port: 80, targetPort: http}
    - {name: grpc, port: 9000, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
# Source: thinkrelay/templates/pools.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: thinkrelay-qwen3-8b-decode
  labels:
    app.kubernetes.io/name: thinkrelay
    app.kubernetes.io/instance: "thinkrelay"
    app.kubernetes.io/component: decode
    thinkrelay/model: "qwen3-8b"
spec:
  replicas: 2
  progressDeadlineSeconds: 2700
  strategy:
    rollingUpdate: {"maxSurge":0,"maxUnavailable":1}
  selector:
    matchLabels:
      app.kubernetes.io/name: thinkrelay
      app.kubernetes.io/instance: "thinkrelay"
      app.kubernetes.io/component: decode
      thinkrelay/model: "qwen3-8b"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: thinkrelay
        app.kubernetes.io/instance: "thinkrelay"
        app.kubernetes.io/component: decode
        thinkrelay/model: "qwen3-8b"
        thinkrelay/pairing: "07b8c7bb"
    spec:
      enableServiceLinks: false # Otherwise a Service named thinkrelay would set THINKRELAY_PORT.
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 330
      initContainers:
        - name: engine
          image: "vllm/vllm-openai:v0.32.0"
          command: [vllm, serve]
          args:
            - "Qwen/Qwen3-8B"
            - --host=127.0.0.1
            - --tensor-parallel-size=1
            - --enable-scale-out
            - --enable-prompt-tokens-details
            - --enable-server-load-tracking
            - --disable-access-log-for-endpoints=/health,/metrics,/load,/v1/models
            - '--kv-transfer-config={"kv_connector":"NixlConnector","kv_role":"kv_consumer"}'
            - --port=8000
          env:
            - {name: "HF_HOME", value: "/weights"}
            - {name: "UCX_TLS", value: "^tcp"}
            - {name: "VLLM_ENGINE_READY_TIMEOUT_S", value: "1800"}
            - {name: "VLLM_NIXL_SIDE_CHANNEL_HOST", valueFrom: {"fieldRef":{"fieldPath":"status.podIP"}}}
            - {name: "VLLM_NO_USAGE_STATS", value: "1"}
            - {name: "VLLM_SSM_CONV_STATE_LAYOUT", value: "DS"}
          restartPolicy: Always # As a sidecar, it starts before its shim and is stopped once the shim has drained.
          startupProbe:
            exec:
              command: ["python3","-c","import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); assert c.getresponse().status == 200"]
            periodSeconds: 10
            timeoutSeconds: 30
            failureThreshold: 180
          livenessProbe:
            exec:
              command: ["python3","-c","import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); assert c.getresponse().status == 200"]
            periodSeconds: 30
            timeoutSeconds: 30
            failureThreshold: 4
          resources:
            limits:
              nvidia.com/gpu: 1
              rdma/ib: 1
            requests:
              cpu: 3
              memory: 16Gi
          securityContext:
            capabilities: {add: [IPC_LOCK]} # RDMA pins the memory that it moves.
          volumeMounts:
            - {name: weights, mountPath: /weights}
            - {name: shared-memory, mountPath: /dev/shm}
      containers:
        - name: shim
          image: "thinkrelay-shim:0.2.0"
          args:
            - decode
            - "--model=Qwen/Qwen3-8B"
            - "--served-model-name=Qwen/Qwen3-8B"
            - --engine=vllm
            - --engine-url=http://127.0.0.1:8000
            - --port=8102
            - --health-port=8100
            - --host=0.0.0.0
            - --drain-timeout=300
          env:
            - {name: "THINKRELAY_LINK_SECRET", valueFrom: {"secretKeyRef":{"key":"link-secret","name":"thinkrelay"}}}
          ports:
            - {name: link, containerPort: 8102}
            - {name: health, containerPort: 8100}
          startupProbe: # A rollout goes on only once the other pool has an engine that matches this one.
            exec:
              command:
                - python3
                - -c
                - |
                  import contextlib, grpc, socket, sys
                  from grpc_health.v1 import health_pb2 as pb, health_pb2_grpc as rpc
                  for *_, (host, port, *_) in socket.getaddrinfo(*sys.argv[1:], type=socket.SOCK_STREAM):
                      address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
                      shim = rpc.HealthStub(grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]))
                      with contextlib.suppress(grpc.RpcError):
                          if shim.Check(pb.HealthCheckRequest(), timeout=2).status == pb.HealthCheckResponse.SERVING:
                              sys.exit()
                  sys.exit(f"no engine of {sys.argv[1]} serves yet")
                - thinkrelay-qwen3-8b-prefill-07b8c7bb
                - "8100"
            periodSeconds: 5
            timeoutSeconds: 30
            failureThreshold: 1000000 # A restart would not bring one.
          readinessProbe:
            grpc: {port: 8100}
            periodSeconds: 2
          resources:
            limits:
              memory: 6Gi
            requests:
              cpu: 500m
              memory: 1536Mi
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: shared-memory, emptyDir: {medium: Memory}}
        - name: weights
          emptyDir: {}
---
# Source: thinkrelay/templates/pools.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: thinkrelay-qwen3-8b-prefill
  labels:
    app.kubernetes.io/name: thinkrelay
    app.kubernetes.io/instance: "thinkrelay"
    app.kubernetes.io/component: prefill
    thinkrelay/model: "qwen3-8b"
spec:
  replicas: 2
  progressDeadlineSeconds: 2700
  strategy:
    rollingUpdate: {"maxSurge":0,"maxUnavailable":1}
  selector:
    matchLabels:
      app.kubernetes.io/name: thinkrelay
      app.kubernetes.io/instance: "thinkrelay"
      app.kubernetes.io/component: prefill
      thinkrelay/model: "qwen3-8b"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: thinkrelay
        app.kubernetes.io/instance: "thinkrelay"
        app.kubernetes.io/component: prefill
        thinkrelay/model: "qwen3-8b"
        thinkrelay/pairing: "07b8c7bb"
    spec:
      enableServiceLinks: false # Otherwise a Service named thinkrelay would set THINKRELAY_PORT.
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 330
      initContainers:
        - name: engine
          image: "vllm/vllm-openai:v0.32.0"
          command: [vllm, serve]
          args:
            - "Qwen/Qwen3-8B"
            - --host=127.0.0.1
            - --tensor-parallel-size=1
            - --enable-scale-out
            - --enable-prompt-tokens-details
            - --enable-server-load-tracking
            - --disable-access-log-for-endpoints=/health,/metrics,/load,/v1/models
            - '--kv-transfer-config={"kv_connector":"NixlConnector","kv_role":"kv_producer"}'
            - --port=8000
          env:
            - {name: "HF_HOME", value: "/weights"}
            - {name: "UCX_TLS", value: "^tcp"}
            - {name: "VLLM_ENGINE_READY_TIMEOUT_S", value: "1800"}
            - {name: "VLLM_NIXL_SIDE_CHANNEL_HOST", valueFrom: {"fieldRef":{"fieldPath":"status.podIP"}}}
            - {name: "VLLM_NO_USAGE_STATS", value: "1"}
            - {name: "VLLM_SSM_CONV_STATE_LAYOUT", value: "DS"}
          restartPolicy: Always # As a sidecar, it starts before its shim and is stopped once the shim has drained.
          startupProbe:
            exec:
              command: ["python3","-c","import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); assert c.getresponse().status == 200"]
            periodSeconds: 10
            timeoutSeconds: 30
            failureThreshold: 180
          livenessProbe:
            exec:
              command: ["python3","-c","import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); assert c.getresponse().status == 200"]
            periodSeconds: 30
            timeoutSeconds: 30
            failureThreshold: 4
          resources:
            limits:
              nvidia.com/gpu: 1
              rdma/ib: 1
            requests:
              cpu: 3
              memory: 16Gi
          securityContext:
            capabilities: {add: [IPC_LOCK]} # RDMA pins the memory that it moves.
          volumeMounts:
            - {name: weights, mountPath: /weights}
            - {name: shared-memory, mountPath: /dev/shm}
      containers:
        - name: shim
          image: "thinkrelay-shim:0.2.0"
          args:
            - prefill
            - "--model=Qwen/Qwen3-8B"
            - "--served-model-name=Qwen/Qwen3-8B"
            - --engine=vllm
            - --engine-url=http://127.0.0.1:8000
            - --port=8101
            - --health-port=8100
            - --host=0.0.0.0
            - --drain-timeout=300
          env:
            - {name: "THINKRELAY_ADVERTISE_HOST", valueFrom: {"fieldRef":{"fieldPath":"status.podIP"}}}
            - {name: "THINKRELAY_LINK_SECRET", valueFrom: {"secretKeyRef":{"key":"link-secret","name":"thinkrelay"}}}
          ports:
            - {name: link, containerPort: 8101}
            - {name: health, containerPort: 8100}
          startupProbe: # A rollout goes on only once the other pool has an engine that matches this one.
            exec:
              command:
                - python3
                - -c
                - |
                  import contextlib, grpc, socket, sys
                  from grpc_health.v1 import health_pb2 as pb, health_pb2_grpc as rpc
                  for *_, (host, port, *_) in socket.getaddrinfo(*sys.argv[1:], type=socket.SOCK_STREAM):
                      address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
                      shim = rpc.HealthStub(grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]))
                      with contextlib.suppress(grpc.RpcError):
                          if shim.Check(pb.HealthCheckRequest(), timeout=2).status == pb.HealthCheckResponse.SERVING:
                              sys.exit()
                  sys.exit(f"no engine of {sys.argv[1]} serves yet")
                - thinkrelay-qwen3-8b-decode-07b8c7bb
                - "8100"
            periodSeconds: 5
            timeoutSeconds: 30
            failureThreshold: 1000000 # A restart would not bring one.
          readinessProbe:
            grpc: {port: 8100}
            periodSeconds: 2
          resources:
            limits:
              memory: 6Gi
            requests:
              cpu: 500m
              memory: 1536Mi
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: shared-memory, emptyDir: {medium: Memory}}
        - name: weights
          emptyDir: {}
---
# Source: thinkrelay/templates/routers.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: thinkrelay-router
  labels:
    app.kubernetes.io/name: thinkrelay
    app.kubernetes.io/instance: "thinkrelay"
    app.kubernetes.io/component: router
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: thinkrelay
      app.kubernetes.io/instance: "thinkrelay"
      app.kubernetes.io/component: router
  template:
    metadata:
      labels:
        app.kubernetes.io/name: thinkrelay
        app.kubernetes.io/instance: "thinkrelay"
        app.kubernetes.io/component: router
      annotations:
        checksum/files: 23ef277164615d7bd13299c7a3a18bc31f235265dd16437782ceaf62cc610b65
        prometheus.io/port: "9090"
        prometheus.io/scrape: "true"
    spec:
      enableServiceLinks: false # Otherwise a Service named thinkrelay would set THINKRELAY_PORT.
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 330
      containers:
        - name: router
          image: "thinkrelay-router:0.2.0"
          args:
            - router
            - --config=/etc/thinkrelay/fleet.toml
            - --port=8000
            - --grpc-port=9000
            - --metrics-port=9090
            - --host=0.0.0.0
            - --drain-timeout=300
          env:
            - {name: "THINKRELAY_API_KEY", valueFrom: {"secretKeyRef":{"key":"api-key","name":"thinkrelay"}}}
            - {name: "THINKRELAY_LINK_SECRET", valueFrom: {"secretKeyRef":{"key":"link-secret","name":"thinkrelay"}}}
            - {name: "THINKRELAY_RESPONSE_STORE", value: "off"}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 9000}
            - {name: metrics, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          lifecycle:
            preStop: # The Service stops sending before the router stops listening.
              sleep: {seconds: 5}
          resources:
            limits:
              memory: 5Gi
            requests:
              cpu: "1"
              memory: 1536Mi
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: files, mountPath: /etc/thinkrelay, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: files, configMap: {name: thinkrelay-router}}

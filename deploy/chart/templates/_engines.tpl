{{/* Each engine's command for a pool. It also adds the engine's own variables to .env. */}}
{{- define "thinkrelay.vllm" }}
{{- $pool := .pool }}
{{- $_ := set .env "VLLM_ENGINE_READY_TIMEOUT_S" (int $pool.startupSeconds | toString) }}
{{- include "thinkrelay.addSecrets" (dict "env" .env "variables" (dict "VLLM_API_KEY" .key)) }}
{{- $_ := set .env "VLLM_NO_USAGE_STATS" "1" -}}
command: [vllm, serve]
args:
  - {{ quote $pool.model.model }}
  - --host=127.0.0.1
  - --tensor-parallel-size={{ $pool.tensorParallel }}
{{- if gt (int $pool.pipelineParallel) 1 }}
  - --pipeline-parallel-size={{ $pool.pipelineParallel }}
{{- end }}
{{- if gt (int $pool.dataParallel) 1 }}
  - --data-parallel-size={{ $pool.dataParallel }}
{{- end }}
{{- if $pool.spansNodes }}
  {{- /* From these, vLLM works out which ranks each node holds. */}}
  - --nnodes={{ $pool.nodes }}
  - --node-rank=$(LWS_WORKER_INDEX)
  - --master-addr=$(LWS_LEADER_ADDRESS)
  {{- $_ := set .env "VLLM_HOST_IP" .podIp }}
{{- end }}
{{- if .follower }}
  - --headless
{{- end }}
  - --enable-scale-out
  - --enable-prompt-tokens-details
  - --enable-server-load-tracking
  - --disable-access-log-for-endpoints=/health,/metrics,/load,/v1/models
{{- if ne $pool.role "worker" }}
  {{- $role := eq $pool.role "prefill" | ternary "kv_producer" "kv_consumer" }}
  - '--kv-transfer-config={"kv_connector":"NixlConnector","kv_role":"{{ $role }}"}'
  {{- $_ := set .env "VLLM_NIXL_SIDE_CHANNEL_HOST" .podIp }}
  {{- /* NIXL moves the state of a hybrid model, such as Qwen3.5, only in this layout. */}}
  {{- $_ := set .env "VLLM_SSM_CONV_STATE_LAYOUT" "DS" }}
  {{- if $pool.rdma.resource }}
    {{- /* UCX would otherwise fall back to TCP without a word. */}}
    {{- $_ := set .env "UCX_TLS" "^tcp" }}
    {{- with $pool.rdma.devices }}
      {{- $_ := set $.env "UCX_NET_DEVICES" (printf "%s:1" (join ":1," .)) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "thinkrelay.sglang" }}
{{- $pool := .pool -}}
command: [sglang, serve]
args:
  - {{ printf "--model-path=%s" $pool.model.model | quote }}
  {{- /* Decode engines connect to prefill's bootstrap server, which listens on --host. */}}
  - --host={{ eq $pool.role "prefill" | ternary "0.0.0.0" "127.0.0.1" }}
{{- if and $pool.spansNodes (gt (int $pool.dataParallel) 1) }}
  {{- /* Across nodes, SGLang has only attention ranks, which it counts inside the tensor group. */}}
  - --tp-size={{ mul $pool.tensorParallel $pool.dataParallel }}
  - --attn-dp-size={{ $pool.dataParallel }}
{{- else }}
  - --tp-size={{ $pool.tensorParallel }}
  {{- if gt (int $pool.dataParallel) 1 }}
  - --dp-size={{ $pool.dataParallel }}
  {{- end }}
{{- end }}
{{- if gt (int $pool.pipelineParallel) 1 }}
  - --pp-size={{ $pool.pipelineParallel }}
{{- end }}
{{- if $pool.spansNodes }}
  - --nnodes={{ $pool.nodes }}
  - --node-rank=$(LWS_WORKER_INDEX)
  - --dist-init-addr=$(LWS_LEADER_ADDRESS):20000
  {{- $_ := set .env "SGLANG_HOST_IP" .podIp }}
{{- end }}
{{- if .key.name }}
  - --api-key=$(ENGINE_KEY)
  {{- $_ := set .env "ENGINE_KEY" (dict "secretKeyRef" .key) }}
{{- end }}
  - --uvicorn-access-log-exclude-prefixes
  - /health
  - /metrics
  - /v1/loads
  - /v1/models
  - /ready
  - /model_info
  - --enable-metrics
  - --incremental-streaming-output
{{- if ne $pool.role "worker" }}
  - --disaggregation-mode={{ $pool.role }}
  {{- $_ := set .env "SGLANG_HOST_IP" .podIp }}
  {{- if not $pool.rdma.resource }}
    {{- $_ := set .env "MC_FORCE_TCP" "1" }}
    {{- $_ := set .env "MOONCAKE_PROTOCOL" "tcp" }}
  {{- else if $pool.rdma.devices }}
  - --disaggregation-ib-device={{ join "," $pool.rdma.devices }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The engine's container. A .follower holds ranks on a further node, and serves no HTTP. */}}
{{- define "thinkrelay.engine" }}
{{- $pool := .pool }}
{{- $rdma := and (or (ne $pool.role "worker") $pool.spansNodes) $pool.rdma.resource }}
{{- $env := dict "HF_HOME" "/weights" }}
{{- include "thinkrelay.addSecrets" (dict "env" $env "variables" (dict "HF_TOKEN" .Values.secrets.hfToken)) }}
{{- $gpus := div $pool.gpus $pool.nodes }}
{{- $resources := default dict $pool.resources }}
{{- $requests := dict "cpu" (add 2 $gpus) "memory" (printf "%dGi" (add 8 (mul 8 $gpus))) }}
{{- /* Kubernetes takes a limit as the request, and would refuse a request above it. */}}
{{- range keys (default dict $resources.limits) }}
{{- $_ := unset $requests . }}
{{- end }}
{{- $limits := dict $pool.gpuResource $gpus }}
{{- if $rdma }}
{{- $_ := set $limits $pool.rdma.resource $pool.rdma.count }}
{{- end }}
{{- $podIp := dict "fieldRef" (dict "fieldPath" "status.podIP") }}
{{- /* The kubelet cannot reach a port on the pod's loopback. */}}
{{- $health := list "python3" "-c" (print
  "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); "
  "c.request('GET', '/health'); assert c.getresponse().status == 200") -}}
name: engine
image: {{ quote $pool.image }}
{{ include (print "thinkrelay." $pool.model.engine) (dict "pool" $pool "env" $env "podIp" $podIp "follower" .follower "key" .Values.secrets.engineKey) }}
  - --port=8000
  {{- with $pool.model.revision }}
  - {{ printf "--revision=%s" . | quote }}
  {{- end }}
  {{- range $pool.args }}
  - {{ toJson . }}
  {{- end }}
{{ include "thinkrelay.env" (list $env $pool.env) }}
{{- if .follower }}
lifecycle:
  preStop: # The leader needs these ranks until its shim has drained.
    exec:
      command:
        - python3
        - -c
        - |
          import contextlib, os, socket, time
          with contextlib.suppress(OSError):
              while True:
                  socket.create_connection((os.environ["LWS_LEADER_ADDRESS"], 8100), 5).close()
                  time.sleep(1)
{{- else }}
restartPolicy: Always # As a sidecar, it starts before its shim and is stopped once the shim has drained.
startupProbe:
  exec:
    command: {{ toJson $health }}
  periodSeconds: 10
  timeoutSeconds: 30
  failureThreshold: {{ div $pool.startupSeconds 10 }}
livenessProbe:
  exec:
    command: {{ toJson $health }}
  periodSeconds: 30
  timeoutSeconds: 30
  failureThreshold: 4
{{- end }}
resources: {{- mergeOverwrite (dict "requests" $requests "limits" $limits) $resources | toYaml | nindent 2 }}
{{- if $rdma }}
securityContext:
  capabilities: {add: [IPC_LOCK]} # RDMA pins the memory that it moves.
{{- end }}
volumeMounts:
  - {name: weights, mountPath: /weights}
  - {name: shared-memory, mountPath: /dev/shm}
{{- end }}

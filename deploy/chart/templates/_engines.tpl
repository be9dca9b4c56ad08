{{/* Each engine's command for a pool. It also adds the engine's own variables to .env. */}}
{{- define "thinkrelay.vllm" }}
{{- $pool := .pool }}
{{- $_ := set .env "VLLM_NO_USAGE_STATS" "1" -}}
command: [vllm, serve]
args:
  - {{ quote $pool.model.model }}
  - --host=127.0.0.1
  - --tensor-parallel-size={{ $pool.tensorParallel }}
  - --enable-scale-out
  - --enable-prompt-tokens-details
  - --enable-server-load-tracking
{{- if ne $pool.role "worker" }}
  {{- $role := eq $pool.role "prefill" | ternary "kv_producer" "kv_consumer" }}
  - '--kv-transfer-config={"kv_connector":"NixlConnector","kv_role":"{{ $role }}"}'
  {{- $_ := set .env "VLLM_NIXL_SIDE_CHANNEL_HOST" .podIp }}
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
  - --tp-size={{ $pool.tensorParallel }}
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

{{/* As a sidecar, the engine starts before its shim and is stopped only once the shim has drained. */}}
{{- define "thinkrelay.engine" }}
{{- $pool := .pool }}
{{- $rdma := and (ne $pool.role "worker") $pool.rdma.resource }}
{{- $env := dict "HF_HOME" "/weights" }}
{{- include "thinkrelay.addSecrets" (dict "env" $env "variables" (dict "HF_TOKEN" .Values.secrets.hfToken)) }}
{{- $limits := dict $pool.gpuResource $pool.tensorParallel }}
{{- if $rdma }}
{{- $_ := set $limits $pool.rdma.resource $pool.rdma.count }}
{{- end }}
{{- $podIp := dict "fieldRef" (dict "fieldPath" "status.podIP") }}
{{- /* The kubelet cannot reach a port on the pod's loopback. */}}
{{- $health := list "python3" "-c" (print
  "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); "
  "c.request('GET', '/health'); assert c.getresponse().status == 200") -}}
name: engine
restartPolicy: Always
image: {{ default (get .Values.images $pool.model.engine) $pool.image | quote }}
{{ include (print "thinkrelay." $pool.model.engine) (dict "pool" $pool "env" $env "podIp" $podIp) }}
  - --port=8000
  {{- with $pool.model.revision }}
  - {{ printf "--revision=%s" . | quote }}
  {{- end }}
  {{- range $pool.args }}
  - {{ toJson . }}
  {{- end }}
{{ include "thinkrelay.env" (list $env $pool.env) }}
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
resources: {{- mergeOverwrite (dict "limits" $limits) (default dict $pool.resources) | toYaml | nindent 2 }}
{{- if $rdma }}
securityContext:
  capabilities: {add: [IPC_LOCK]} # RDMA pins the memory that it moves.
{{- end }}
volumeMounts:
  - {name: weights, mountPath: /weights}
  - {name: shared-memory, mountPath: /dev/shm}
{{- end }}

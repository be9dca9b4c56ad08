{{- define "thinkrelay.shim" }}
{{- with .pool }}
{{- $secrets := $.Values.secrets }}
{{- $env := dict }}
{{- include "thinkrelay.addSecrets" (dict "env" $env "variables" (dict
  "THINKRELAY_LINK_SECRET" $secrets.linkSecret
  "THINKRELAY_ENGINE_KEY" $secrets.engineKey
  "HF_TOKEN" $secrets.hfToken)) }}
{{- if eq .role "prefill" }}
{{- $_ := set $env "THINKRELAY_ADVERTISE_HOST" (dict "fieldRef" (dict "fieldPath" "status.podIP")) }}
{{- end -}}
name: shim
image: {{ quote $.Values.images.shim }}
args:
  - {{ .role }}
  - {{ printf "--model=%s" .model.model | quote }}
  {{- with .model.revision }}
  - {{ printf "--revision=%s" . | quote }}
  {{- end }}
  - {{ printf "--served-model-name=%s" .servedName | quote }}
  - --engine={{ .model.engine }}
  - --engine-url=http://127.0.0.1:8000
  - --port={{ .port }}
  - --health-port=8100
  {{- include "thinkrelay.args" $ | nindent 2 }}
  {{- range $.Values.shim.args }}
  - {{ toJson . }}
  {{- end }}
{{- include "thinkrelay.env" (list $env $.Values.shim.env) | nindent 0 }}
ports:
  - {name: link, containerPort: {{ .port }}}
  - {name: health, containerPort: 8100}
{{- if .partner }}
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
      - {{ .partner }}-{{ .pairing }}
      - "8100"
  periodSeconds: 5
  timeoutSeconds: 30
  failureThreshold: 1000000 # A restart would not bring one.
{{- end }}
readinessProbe:
  {{- /* The link's port needs a certificate, and the kubelet has none. */}}
  grpc: {port: 8100}
  periodSeconds: 2
resources: {{- toYaml $.Values.shim.resources | nindent 2 }}
{{- include "thinkrelay.securityContext" $ | nindent 0 }}
volumeMounts:
  {{- include "thinkrelay.mounts" $ | nindent 2 }}
  {{- if hasPrefix "/" .model.model }}
  - {name: weights, mountPath: /weights, readOnly: true}
  {{- end }}
{{- end }}
{{- end }}

{{/* A pod with an engine and its shim, or a .follower with only more ranks of that engine. */}}
{{- define "thinkrelay.poolPod" }}
{{- $pool := .pool -}}
metadata:
  labels:
    {{- .labels | nindent 4 }}
    {{- with $pool.pairing }}
    thinkrelay/pairing: {{ quote . }}
    {{- end }}
    {{- if $pool.spansNodes }}
    thinkrelay/node: {{ .follower | ternary "follower" "leader" }}
    {{- end }}
  {{- with $pool.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- include "thinkrelay.podSettings" . | nindent 2 }}
  {{- with $pool.scheduling }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  {{- if .follower }}
  initContainers:
    - name: find-leader # Its name resolves only once it has a node.
      image: {{ quote .Values.images.shim }}
      command: [sh, -c, 'until getent hosts "$LWS_LEADER_ADDRESS"; do sleep 1; done']
      {{- include "thinkrelay.securityContext" . | nindent 6 }}
      resources: {{- toYaml .Values.shim.resources | nindent 8 }}
  containers:
    - {{ include "thinkrelay.engine" . | indent 6 | trim }}
  {{- else }}
  initContainers:
    - {{ include "thinkrelay.engine" . | indent 6 | trim }}
  containers:
    - {{ include "thinkrelay.shim" . | indent 6 | trim }}
  {{- end }}
  volumes:
    {{- if not .follower }}
    {{- include "thinkrelay.volumes" . | nindent 4 }}
    {{- end }}
    - {name: shared-memory, emptyDir: {medium: Memory}}
    - name: weights
      {{- default (dict "emptyDir" dict) .Values.weightCache | toYaml | nindent 6 }}
{{- end }}

{{- range $pool := include "thinkrelay.pools" . | fromJsonArray }}
{{- $labels := include "thinkrelay.labels" (dict "release" $.Release.Name "model" .model.name "role" .role) }}
{{- $pod := dict "Values" $.Values "pool" $pool "labels" $labels "follower" false }}
{{- $shims := .spansNodes | ternary (print $labels "\nthinkrelay/node: leader") $labels }}
---
{{ include "thinkrelay.workloadKind" . }}
metadata:
  name: {{ .workload }}
  labels: {{- $labels | nindent 4 }}
spec:
  {{- if not .autoscaling.maxReplicas }}
  replicas: {{ .replicas }}
  {{- end }}
  {{- if .spansNodes }}
  startupPolicy: LeaderCreated # The leader is not ready until its followers have joined.
  rolloutStrategy:
    type: RollingUpdate
    rollingUpdateConfiguration: {{ toJson .rollingUpdate }}
  leaderWorkerTemplate:
    size: {{ .nodes }}
    restartPolicy: RecreateGroupOnPodRestart # A rank cannot rejoin an engine.
    leaderTemplate: {{- include "thinkrelay.poolPod" $pod | nindent 6 }}
    workerTemplate: {{- include "thinkrelay.poolPod" (set $pod "follower" true) | nindent 6 }}
  {{- else }}
  progressDeadlineSeconds: {{ add .startupSeconds $.Values.drainSeconds 600 }}
  strategy:
    rollingUpdate: {{ toJson .rollingUpdate }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template: {{- include "thinkrelay.poolPod" $pod | nindent 4 }}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .name }}
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None # Routers resolve this name to every shim, and judge each one's health themselves.
  publishNotReadyAddresses: true
  selector: {{- $shims | nindent 4 }}
  ports:
    - {name: link, port: {{ .port }}}
{{- if .pairing }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .name }}-{{ .pairing }}
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None # The other pool's new pods look here for an engine that matches theirs.
  publishNotReadyAddresses: true
  selector:
    {{- $shims | nindent 4 }}
    thinkrelay/pairing: {{ quote .pairing }}
  ports:
    - {name: health, port: 8100}
{{- end }}
---
{{ include "thinkrelay.disruptionBudget" (dict "name" .name "labels" $labels "maxDisrupted" .maxDisrupted) }}
{{- end }}

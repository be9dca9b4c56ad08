{{- range include "thinkrelay.pools" . | fromJsonArray }}
{{- if .autoscaling.maxReplicas }}
{{- $role := eq .role "worker" | ternary "plain" .role }}
{{- $routers := printf "namespace=%q, pod=~\"%s-router-[^-]+-[^-]+\"" $.Release.Namespace $.Release.Name }}
{{- $pool := printf "{%s, model=%q, role=%q}" $routers .servedName $role }}
{{- $queued := printf "max(thinkrelay_engine_queued_requests%s)" $pool }}
{{- if ne .role "prefill" }}
{{- /* While these workers are full, requests wait in the routers. */}}
{{- $queued = printf "%s + sum(thinkrelay_queue_length{%s, model=%q})" $queued $routers .servedName }}
{{- end }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ .name }}
  labels:
    {{- include "thinkrelay.labels" (dict "release" $.Release.Name "model" .model.name "role" .role) | nindent 4 }}
spec:
  scaleTargetRef:
    {{- include "thinkrelay.workloadKind" . | nindent 4 }}
    name: {{ .workload }}
  minReplicaCount: {{ .replicas }}
  maxReplicaCount: {{ .autoscaling.maxReplicas }}
  # Every router reports the whole pool, so an engine figure is the `max` and not the `sum`.
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ quote $.Values.scraping.prometheusUrl }}
        query: {{ quote $queued }}
        threshold: {{ quote .autoscaling.queuedRequests }}
        ignoreNullValues: "false" # Without figures, the pool keeps its size.
    - type: prometheus
      metricType: Value
      metadata:
        serverAddress: {{ quote $.Values.scraping.prometheusUrl }}
        query: {{ printf "max(thinkrelay_engine_kv_usage_ratio%s)" $pool | quote }}
        threshold: {{ quote .autoscaling.kvUsage }}
        ignoreNullValues: "false"
{{- end }}
{{- end }}

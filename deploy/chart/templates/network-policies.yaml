{{- if .Values.networkPolicy.enabled }}
{{- $routers := include "thinkrelay.labels" (dict "release" .Release.Name "role" "router") -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-router
  labels: {{- $routers | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- $routers | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}, {port: grpc}]
      {{- with .Values.networkPolicy.clients }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    - ports: [{port: metrics}]
      {{- with .Values.networkPolicy.scrapers | default .Values.networkPolicy.clients }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- range .Values.models }}
{{- $workers := include "thinkrelay.labels" (dict "release" $.Release.Name "model" .name) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $.Release.Name }}-{{ .name }}-pools
  labels: {{- $workers | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- $workers | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: link}]
      from:
        - podSelector:
            matchLabels: {{- $routers | nindent 14 }}
    - from: # Engines move KV blocks on ports that they choose themselves.
        - podSelector:
            matchLabels: {{- $workers | nindent 14 }}
{{- end }}
{{- end }}

{{- $name := printf "%s-router" .Release.Name }}
{{- $labels := include "thinkrelay.labels" (dict "release" .Release.Name "role" "router") }}
{{- $router := .Values.router }}
{{- $secrets := .Values.secrets }}
{{- $files := merge (dict "fleet.toml" (print (include "thinkrelay.config" .) "\n")) (default dict $router.files) }}
{{- /* Among several routers, a response in one's memory would be found only by chance. */}}
{{- $unshared := gt (int $router.replicas) 1 | ternary "off" "memory" }}
{{- $env := dict "THINKRELAY_RESPONSE_STORE" (default $unshared .Values.responseStore) }}
{{- include "thinkrelay.addSecrets" (dict "env" $env "variables" (dict
  "THINKRELAY_LINK_SECRET" $secrets.linkSecret
  "THINKRELAY_API_KEY" $secrets.apiKey
  "THINKRELAY_ADMIN_KEY" $secrets.adminKey
  "THINKRELAY_RESPONSE_STORE" $secrets.responseStore
  "HF_TOKEN" $secrets.hfToken)) }}
{{- /* A router does not follow a changed template or format file, so a change replaces the pods. */}}
{{- $annotations := dict "checksum/files" (toJson $files | sha256sum) }}
{{- if .Values.scraping.annotations }}
{{- $annotations = merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "9090") }}
{{- end }}
{{- $readsWeights := false }}
{{- range .Values.models }}
{{- $readsWeights = or $readsWeights (hasPrefix "/" .model) }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
data: {{- toYaml $files | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $router.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {{- mergeOverwrite $annotations (default dict $router.annotations) | toYaml | nindent 8 }}
    spec:
      {{- include "thinkrelay.podSettings" . | nindent 6 }}
      {{- with $router.scheduling }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
      containers:
        - name: router
          image: {{ quote .Values.images.router }}
          args:
            - router
            - --config=/etc/thinkrelay/fleet.toml
            - --port=8000
            - --grpc-port=9000
            - --metrics-port=9090
            {{- include "thinkrelay.args" . | nindent 12 }}
            {{- if $secrets.linkTls.name }}
            - --link-server-name={{ .Release.Name }}-shim
            {{- end }}
            {{- if $secrets.tenants.name }}
            - --tenants=/etc/tenants/tenants.toml
            {{- end }}
            {{- range $router.args }}
            - {{ toJson . }}
            {{- end }}
          {{- include "thinkrelay.env" (list $env $router.env) | nindent 10 }}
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
          resources: {{- toYaml $router.resources | nindent 12 }}
          {{- include "thinkrelay.securityContext" . | nindent 10 }}
          volumeMounts:
            {{- include "thinkrelay.mounts" . | nindent 12 }}
            - {name: files, mountPath: /etc/thinkrelay, readOnly: true}
            {{- if $secrets.tenants.name }}
            - {name: tenants, mountPath: /etc/tenants, readOnly: true}
            {{- end }}
            {{- if $readsWeights }}
            - {name: weights, mountPath: /weights, readOnly: true}
            {{- end }}
      volumes:
        {{- include "thinkrelay.volumes" . | nindent 8 }}
        - {name: files, configMap: {name: {{ $name }}}}
        {{- with $secrets.tenants.name }}
        - name: tenants
          secret:
            secretName: {{ quote . }}
            items: [{key: {{ quote $secrets.tenants.key }}, path: tenants.toml}]
        {{- end }}
        {{- if $readsWeights }}
        - name: weights
          {{- toYaml .Values.weightCache | nindent 10 }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ quote .Release.Name }}
  labels: {{- $labels | nindent 4 }}
  {{- with $router.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $router.service.type }}
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
    - {name: grpc, port: 9000, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
{{ include "thinkrelay.disruptionBudget" (dict "name" $name "labels" $labels "maxDisrupted" $router.maxDisrupted) }}
{{- if .Values.scraping.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  labels: {{- merge (fromYaml $labels) (default dict .Values.scraping.podMonitor.labels) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}

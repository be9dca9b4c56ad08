{{- range $pool := include "thinkrelay.pools" . | fromJsonArray }}
{{- $labels := include "thinkrelay.labels" (dict "release" $.Release.Name "model" .model.name "role" .role) }}
{{- $secrets := $.Values.secrets }}
{{- $env := dict }}
{{- include "thinkrelay.addSecrets" (dict "env" $env "variables" (dict "THINKRELAY_LINK_SECRET" $secrets.linkSecret "HF_TOKEN" $secrets.hfToken)) }}
{{- if eq .role "prefill" }}
{{- $_ := set $env "THINKRELAY_ADVERTISE_HOST" (dict "fieldRef" (dict "fieldPath" "status.podIP")) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .name }}
  labels: {{- $labels | nindent 4 }}
spec:
  {{- if not .autoscaling.maxReplicas }}
  replicas: {{ .replicas }}
  {{- end }}
  progressDeadlineSeconds: {{ add .startupSeconds $.Values.drainSeconds 600 }}
  strategy:
    rollingUpdate: {{ toJson .rollingUpdate }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      {{- with .annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "thinkrelay.podSettings" $ | nindent 6 }}
      {{- with .scheduling }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
      initContainers:
        - {{ include "thinkrelay.engine" (dict "Values" $.Values "pool" $pool) | indent 10 | trim }}
      containers:
        - name: shim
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
            {{- include "thinkrelay.args" $ | nindent 12 }}
            {{- range $.Values.shim.args }}
            - {{ toJson . }}
            {{- end }}
          {{- include "thinkrelay.env" (list $env $.Values.shim.env) | nindent 10 }}
          ports:
            - {name: link, containerPort: {{ .port }}}
            - {name: health, containerPort: 8100}
          readinessProbe:
            {{- /* The link's port needs a certificate, and the kubelet has none. */}}
            grpc: {port: 8100}
            periodSeconds: 2
          resources: {{- toYaml $.Values.shim.resources | nindent 12 }}
          {{- include "thinkrelay.securityContext" $ | nindent 10 }}
          volumeMounts:
            {{- include "thinkrelay.mounts" $ | nindent 12 }}
            {{- if hasPrefix "/" .model.model }}
            - {name: weights, mountPath: /weights, readOnly: true}
            {{- end }}
      volumes:
        {{- include "thinkrelay.volumes" $ | nindent 8 }}
        - {name: shared-memory, emptyDir: {medium: Memory}}
        - name: weights
          {{- default (dict "emptyDir" dict) $.Values.weightCache | toYaml | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .name }}
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None # Routers resolve this name to every pod, and judge each one's health themselves.
  publishNotReadyAddresses: true
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: link, port: {{ .port }}}
---
{{ include "thinkrelay.disruptionBudget" (dict "name" .name "labels" $labels "maxDisrupted" .maxDisrupted) }}
{{- end }}

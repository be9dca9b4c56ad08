{{/* From the chart's variables and then the user's, whose values are texts or sources. */}}
{{- define "thinkrelay.env" -}}
{{- $env := first . }}
{{- range $name, $value := last . }}
{{- $_ := set $env $name $value }}
{{- end -}}
env:
{{- range $name, $value := $env }}
  - {name: {{ quote $name }}, {{ kindIs "map" $value | ternary "valueFrom" "value" }}: {{ toJson $value }}}
{{- end }}
{{- end }}

{{/* Adds to .env each variable of .variables whose Secret has a name. */}}
{{- define "thinkrelay.addSecrets" }}
{{- range $variable, $secret := .variables }}
{{- if $secret.name }}
{{- $_ := set $.env $variable (dict "secretKeyRef" $secret) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "thinkrelay.podSettings" -}}
enableServiceLinks: false # Otherwise a Service named thinkrelay would set THINKRELAY_PORT.
automountServiceAccountToken: false
terminationGracePeriodSeconds: {{ add .Values.drainSeconds 30 }}
{{- with .Values.images.pullSecrets }}
imagePullSecrets:
{{- range . }}
  - name: {{ quote . }}
{{- end }}
{{- end }}
{{- end }}

{{/* The next four are what routers and shims have in common. */}}
{{- define "thinkrelay.args" -}}
- --host=0.0.0.0
- --drain-timeout={{ int .Values.drainSeconds }}
{{- if .Values.secrets.linkTls.name }}
- --link-cert=/etc/link/tls.crt
- --link-key=/etc/link/tls.key
- --link-ca=/etc/link/ca.crt
{{- end }}
{{- end }}

{{- define "thinkrelay.mounts" -}}
- {name: tmp, mountPath: /tmp}
{{- if .Values.secrets.linkTls.name }}
- {name: link, mountPath: /etc/link, readOnly: true}
{{- end }}
{{- end }}

{{- define "thinkrelay.volumes" -}}
- {name: tmp, emptyDir: {}}
{{- with .Values.secrets.linkTls.name }}
- {name: link, secret: {secretName: {{ quote . }}}}
{{- end }}
{{- end }}

{{- define "thinkrelay.securityContext" -}}
securityContext:
  runAsNonRoot: true
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "thinkrelay.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .name }}
  labels: {{- .labels | nindent 4 }}
spec:
  maxUnavailable: {{ toJson .maxDisrupted }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- .labels | nindent 6 }}
{{- end }}

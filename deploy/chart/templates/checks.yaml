{{- /* What values.schema.json cannot say. This template renders nothing. */}}
{{- $secrets := .Values.secrets }}
{{- if not (regexMatch "^[a-z][-a-z0-9]{0,38}$" .Release.Name) }}
  {{- fail "the release's name must begin with a letter, hold no dot, and have at most 39 characters" }}
{{- end }}
{{- if not (or $secrets.linkSecret.name $secrets.linkTls.name) }}
  {{- fail "shims must know their routers: set secrets.linkSecret.name or secrets.linkTls.name" }}
{{- end }}
{{- if not (or $secrets.apiKey.name $secrets.tenants.name (has "--allow-unauthenticated" .Values.router.args)) }}
  {{- fail "set secrets.apiKey.name or secrets.tenants.name, or add --allow-unauthenticated to router.args" }}
{{- end }}
{{- if and .Values.responseStore $secrets.responseStore.name }}
  {{- fail "set responseStore or secrets.responseStore.name, not both" }}
{{- end }}
{{- if contains "@" .Values.responseStore }}
  {{- fail "responseStore holds a password: put the URL into a Secret, and set secrets.responseStore.name" }}
{{- end }}
{{- if and .Values.responseStore (not (contains "://" .Values.responseStore)) }}
  {{- fail "responseStore must be a URL such as redis://valkey:6379, since all routers have to share it" }}
{{- end }}
{{- if hasKey (default dict .Values.router.files) "fleet.toml" }}
  {{- fail "router.files cannot hold fleet.toml, which the chart writes from `models`" }}
{{- end }}

{{- $names := dict }}
{{- $servedNames := dict }}
{{- range $model := .Values.models }}
  {{- if hasKey $names .name }}
    {{- fail (printf "two models have the name %s" .name) }}
  {{- end }}
  {{- $_ := set $names .name true }}
  {{- range default (list .name) .servedNames }}
    {{- if hasKey $servedNames . }}
      {{- fail (printf "model %s: the served name %s is already taken by model %s" $model.name . (get $servedNames .)) }}
    {{- end }}
    {{- $_ := set $servedNames . $model.name }}
  {{- end }}
  {{- if not (or (hasKey . "prefill") (hasKey . "worker")) }}
    {{- fail (printf "model %s has no pool: give it `prefill: {}` and `decode: {}`, or `worker: {}`" .name) }}
  {{- end }}
  {{- if and (regexMatch "^[./~]" .model) (not (and (hasPrefix "/weights/" .model) $.Values.weightCache)) }}
    {{- fail (printf "model %s: a folder must be under /weights/, on the volume that weightCache names" .name) }}
  {{- end }}
  {{- if and (hasPrefix "/" .model) .revision }}
    {{- fail (printf "model %s: a revision is for a Hub model, and %s is a folder" .name .model) }}
  {{- end }}
  {{- range keys (pick (default dict .router) "model" "revision" "served-model-name" "prefill" "decode" "worker") }}
    {{- fail (printf "model %s: the chart writes router.%s itself" $model.name .) }}
  {{- end }}
{{- end }}

{{- range include "thinkrelay.pools" . | fromJsonArray }}
  {{- $pool := printf "model %s, %s" .model.name .role }}
  {{- /* KEDA puts 9 characters before the name, and Kubernetes allows 63. */}}
  {{- if gt (len .name) 54 }}
    {{- fail (printf "%s: %s has more than 54 characters, so shorten the release's name or the model's" $pool .name) }}
  {{- end }}
  {{- if .autoscaling.maxReplicas }}
    {{- if not $.Values.scraping.prometheusUrl }}
      {{- fail (printf "%s: autoscaling needs scraping.prometheusUrl" $pool) }}
    {{- end }}
    {{- if or (lt (int .replicas) 1) (lt (int .autoscaling.maxReplicas) (int .replicas)) }}
      {{- fail (printf "%s: with autoscaling, replicas must be from 1 to autoscaling.maxReplicas" $pool) }}
    {{- end }}
  {{- end }}
{{- end }}

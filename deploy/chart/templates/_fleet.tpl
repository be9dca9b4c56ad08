{{/* Every pool, with its settings merged and all that the templates need to know of its model. */}}
{{- define "thinkrelay.pools" }}
{{- $pools := list }}
{{- range $model := .Values.models }}
{{- range $role, $port := dict "prefill" 8101 "decode" 8102 "worker" 8103 }}
{{- if hasKey $model $role }}
{{- $pool := dict }}
{{- $args := list }}
{{- range list $.Values.pools (default dict $model.pools) (get $model $role) }}
{{- $pool = mergeOverwrite $pool (deepCopy .) }}
{{- $args = concat $args (default list .args) }}
{{- end }}
{{- $name := printf "%s-%s-%s" $.Release.Name $model.name $role }}
{{- $pool = mergeOverwrite $pool (dict "name" $name "role" $role "port" $port "args" $args) }}
{{- $_ := set $pool "model" (pick $model "name" "model" "engine" "revision") }}
{{- $_ := set $pool "servedName" (first (default (list $model.name) $model.servedNames)) }}
{{- $pools = append $pools $pool }}
{{- end }}
{{- end }}
{{- end }}
{{- toJson $pools }}
{{- end }}

{{/* Labels and selectors are the same. They name the release, and the model unless this is a router. */}}
{{- define "thinkrelay.labels" -}}
app.kubernetes.io/name: thinkrelay
app.kubernetes.io/instance: {{ quote .release }}
{{- with .role }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- with .model }}
thinkrelay/model: {{ quote . }}
{{- end }}
{{- end }}

{{/* The routers' --config file. A JSON text, number or list is also TOML. */}}
{{- define "thinkrelay.config" -}}
version = 1
{{- range $model := .Values.models }}

[[models]]
model = {{ toJson .model }}
{{- with .revision }}
revision = {{ toJson . }}
{{- end }}
served-model-name = {{ toJson (default (list .name) .servedNames) }}
{{- range include "thinkrelay.pools" $ | fromJsonArray }}
{{- if eq .model.name $model.name }}
{{ .role }} = ["{{ .name }}:{{ .port }}"]
{{- end }}
{{- end }}
{{- range $key, $value := .router }}
{{ $key }} = {{ kindIs "map" $value | ternary (toJson $value) $value | toJson }}
{{- end }}
{{- end }}
{{- end }}

{{/* Every pool, with its settings merged and all that the templates need to know of its model. */}}
{{- define "thinkrelay.pools" }}
{{- $pools := list }}
{{- range $model := .Values.models }}
{{- $own := dict }}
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
{{- $_ := set $pool "image" (default (get $.Values.images $model.engine) $pool.image) }}
{{- $_ := set $pool "gpus" (mul $pool.tensorParallel $pool.pipelineParallel $pool.dataParallel) }}
{{- $_ := set $pool "spansNodes" (gt (int $pool.nodes) 1) }}
{{- /* LeaderWorkerSet makes a Service of its own name, and the routers' Service has the pool's. */}}
{{- $_ := set $pool "workload" ($pool.spansNodes | ternary (print $name "-lws") $name) }}
{{- $surge := and (ne $role "worker") (eq (int $pool.replicas) 1) | ternary 1 0 }}
{{- $update := dict "maxUnavailable" (sub 1 $surge) "maxSurge" $surge }}
{{- $_ := set $pool "rollingUpdate" (mergeOverwrite $update (default dict $pool.rollingUpdate)) }}
{{- $_ := set $own $role $pool }}
{{- $pools = append $pools $pool }}
{{- end }}
{{- end }}
{{- if $own.prefill }}
{{- include "thinkrelay.addPairing" $own }}
{{- end }}
{{- end }}
{{- toJson $pools }}
{{- end }}

{{/* Engines with one `pairing` can move KV blocks: they share their images, model and common flags. */}}
{{- define "thinkrelay.addPairing" }}
{{- $common := list }}
{{- range .prefill.args }}
{{- if has . $.decode.args }}
{{- $common = append $common . }}
{{- end }}
{{- end }}
{{- $pairing := list .prefill.image .decode.image .prefill.model $common | toJson | sha256sum | trunc 8 }}
{{- $_ := merge .prefill (dict "pairing" $pairing "partner" .decode.name) }}
{{- $_ := merge .decode (dict "pairing" $pairing "partner" .prefill.name) }}
{{- end }}

{{- define "thinkrelay.workloadKind" -}}
apiVersion: {{ .spansNodes | ternary "leaderworkerset.x-k8s.io/v1" "apps/v1" }}
kind: {{ .spansNodes | ternary "LeaderWorkerSet" "Deployment" }}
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
